//! `ci/nightly.sh` against a bare repository and the stand-in.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::stand_in::StandIn;
use crate::suite::{PROBE, SMALL};
use crate::support::{Folder, Ran, assert_says, sim};

const SITE: &str = "https://example.com/perf";

struct Project {
    folder: Folder,
    stand_in: StandIn,
}

impl Project {
    /// A checkout whose server is as slow as the file `delay` of its commit says. `before` runs ahead of it.
    fn new(before: &str) -> Self {
        let project = Self { folder: Folder::new(), stand_in: StandIn::start() };
        let server = sim("$(git show {version}:delay) --sim-jitter 3");
        project.folder.write(
            "ci/nightly.toml",
            format!("{SMALL}[servers.sim]\ncommand = \"{before}{server}\"\n{PROBE}"),
        );
        project.folder.git("init --quiet --bare origin.git");
        project.folder.git("init --quiet");
        project.folder.git("remote add origin origin.git");
        project
    }

    /// Makes a commit, and returns its label.
    fn commit(&self, delay: &str) -> String {
        self.commit_as("Test", "work", delay)
    }

    fn commit_as(&self, author: &str, subject: &str, delay: &str) -> String {
        self.folder.write("delay", delay);
        self.folder.git("add delay ci");
        self.folder.git(&format!("commit --quiet --allow-empty --author '{author} <>' -m '{subject}'"));
        self.folder.git("describe --tags --always")
    }

    fn script(&self, arguments: &[&str]) -> Command {
        let mut command = self
            .stand_in
            .aim(self.folder.command(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/nightly.sh"), arguments));
        command
            .env("SERVEMARK_COMMENT", "acme/server#7")
            .env("GITHUB_EVENT_NAME", "schedule")
            .env("SERVEMARK_SITE_URL", SITE);
        command
    }

    fn runs_on_branch(&self) -> usize {
        self.folder.git("-C origin.git ls-tree -r --name-only servemark-data").matches("run.json").count()
    }
}

/// A suite in which a run takes under a second, and whose planted losses are far past its threshold.
fn quick_suite(more: &str) -> String {
    let server = "engine serve --device sim --port {port} --sim-step-ms 60 --sim-request-ms $(git show {version}:delay)";
    format!(
        "input_len = 16\noutput_len = 1\nthreshold = 40\ngate_on = ['median_ttft_ms']\n{more}\n\
         [servers.sim]\ncommand = '{server}'\n[scenarios.chat]\nnum_prompts = 3\nmax_concurrency = 1\n"
    )
}

#[test]
fn twenty_nights_give_one_alert_for_each_loss_with_its_commit_and_one_notice_for_each_change() {
    let project = Project::new("");
    project.folder.write("ci/nightly.toml", quick_suite(""));
    // The night, the place among its three commits, the author, the subject, and the delay that it leaves.
    let planted = [
        (4, 1, "Ada", "Copy the prompt twice", "100"),
        (7, 0, "Ben", "Check every token", "300"),
        (12, 2, "Ada", "Revert the second copy", "200"),
        (16, 2, "Cy", "Check every token again", "500"),
    ];
    let (mut delay, mut notices) = ("0", 0);
    for night in 1..=20 {
        for place in 0..3 {
            let own = planted.iter().find(|commit| (commit.0, commit.1) == (night, place));
            delay = own.map_or(delay, |commit| commit.4);
            project.commit_as(
                own.map_or("Dee", |commit| commit.2),
                own.map_or("Tidy up", |commit| commit.3),
                delay,
            );
        }
        // As on a new machine: all that a night knows comes from the branch.
        let _ = fs::remove_dir_all(project.folder.path().join(".git/servemark"));
        Ran::of(project.script(&[])).exits(i32::from((4..=10).contains(&night) || night >= 16));
        let answer: &[&str] = match night {
            9 => &["accept", "A-2", "a safer sampler"],
            10 => &["acknowledge", "A-1", "a fix is in review"],
            _ => &[],
        };
        if !answer.is_empty() {
            Ran::of(project.script(answer)).exits(0).says(answer[2]);
        }
        notices += usize::from([4, 7, 9, 10, 12, 16].contains(&night));
        let state = project.stand_in.state();
        assert_eq!(
            [state.comments.len() - 1, state.messages.len(), state.calls.len()],
            [notices; 3],
            "night {night}"
        );
        assert!(night < 2 || state.comments[0]["body"].as_str().unwrap().contains("| Median TTFT (ms) |"));
    }
    let state = project.stand_in.state();
    let told: Vec<_> = state
        .calls
        .iter()
        .map(|call| format!("{} {}", call["alert"]["id"], call["state"]).replace('"', ""))
        .collect();
    assert_eq!(
        told,
        ["A-1 open", "A-2 open", "A-2 accepted", "A-1 acknowledged", "A-1 recovered", "A-3 open"]
    );
    for (call, (.., author, subject, _)) in [0, 1, 5].into_iter().zip([0, 1, 3].map(|place| planted[place])) {
        let (alert, commit) = (
            &state.calls[call]["alert"],
            project.folder.git(&format!("log --format=%H --grep='^{subject}$'")),
        );
        assert_eq!((&alert["commit"], &alert["proof"]), (&commit.into(), &"confirmed".into()));
        assert_says(&state.messages[call].to_string(), &format!("\\\"{subject}\\\" by {author}"));
    }
    for (message, call) in state.messages.iter().map(ToString::to_string).zip(&state.calls) {
        let page = format!("alert-{}.html", call["alert"]["id"].as_str().unwrap());
        assert!(
            message.contains(&format!("<{SITE}/{page}|page>"))
                && !message.contains(['…'])
                && !message.contains("Cut short")
        );
        assert_says(&project.folder.read(&format!("servemark-site/{page}")), "<svg");
    }
    let files = project.folder.git("-C origin.git ls-tree -r --name-only servemark-data");
    let trials: BTreeSet<_> = files
        .lines()
        .filter_map(|file| file.split('/').nth(1))
        .filter(|label| label.ends_with("-base"))
        .collect();
    assert_eq!(trials.len(), 3, "each loss is confirmed once");
    assert_eq!(project.folder.git("status --porcelain --untracked-files=no"), "");
}

#[test]
fn a_search_that_outlasts_its_budget_lists_the_commits_and_goes_on_the_next_night() {
    let project = Project::new("");
    project.folder.write("ci/nightly.toml", quick_suite("bisect_budget = 0.001"));
    let first = project.commit("0");
    Ran::of(project.script(&[])).exits(0);
    for (subject, delay) in [("Log more", "200"), ("Rename", "200"), ("Reword", "200"), ("Reflow", "200")] {
        project.commit_as("Ada", subject, delay);
    }
    let table = || project.stand_in.state().comments[0]["body"].as_str().unwrap().to_owned();
    Ran::of(project.script(&[])).exits(1);
    assert_says(&table(), "One of 2 commits (the search goes on the next night)");
    assert!(table().contains("Rename") && !table().contains("Reword"));
    Ran::of(project.script(&[])).exits(1);
    assert!(table().contains("\"Log more\" by Ada") && !table().contains("Rename"), "{}", table());

    let found = project
        .folder
        .ok(&format!("loadgen bisect --suite ci/nightly.toml --only chat --git {first}..HEAD --format json"))
        .json();
    assert_eq!(found["first_bad"], project.folder.git("rev-parse HEAD~3"));
    project
        .folder
        .run("loadgen bisect --suite ci/nightly.toml --only rag --git HEAD~1..HEAD")
        .exits(2)
        .says("the suite has chat:sim");
}

#[test]
fn a_suite_that_asks_for_it_gives_a_new_alert_its_cause_once() {
    let project = Project::new("");
    project.folder.write("ci/nightly.toml", quick_suite("explain = true"));
    project.commit("0");
    Ran::of(project.script(&[])).exits(0);
    project.commit("300");
    Ran::of(project.script(&[])).exits(1).says("Seeking the cause");
    assert_says(
        &project.stand_in.state().messages[0].to_string(),
        "Cause: the flag --sim-request-ms (0 → 300) explains",
    );
    assert_eq!(project.stand_in.state().calls[0]["alert"]["causes"][0]["proven"], true);
    assert_says(&project.folder.read("servemark-site/alert-A-1.html"), "flag --sim-request-ms");
    Ran::of(project.script(&[])).exits(1).says("No alert needs a cause");
}

#[test]
fn a_night_that_only_looked_slow_does_not_get_its_commit_blamed() {
    let project = Project::new("");
    let folder = &project.folder;
    folder.write(
        "ci/nightly.toml",
        quick_suite("").replace("{version}:delay)", "{version}:delay)$SLOW_MACHINE"),
    );
    let night = |label: String, machine: &str| {
        folder.ok(&format!("SLOW_MACHINE={machine} loadgen suite ci/nightly.toml --label {label}"));
    };
    night(project.commit("50"), "");
    folder.ok("report check");
    // One more digit makes the delay ten times as long.
    night(project.commit_as("Ada", "Tidy up", "50"), "0");
    night(project.commit_as("Ben", "Check every token", "500"), "");
    folder.run("loadgen suite ci/nightly.toml --confirm").exits(1);
    folder.ok("loadgen suite ci/nightly.toml --bisect");
    let alert = folder.ok("report alerts --format json").json()["alerts"][0].take();
    assert_eq!(alert["commit"], folder.git("rev-parse HEAD"), "{alert:#}");
}

#[test]
fn runs_outlive_a_failed_post_and_a_refused_push_but_those_not_to_be_pushed_are_not_kept() {
    let project = Project::new("");
    project.commit("0");
    project.stand_in.state().faults.push_back((401, String::new(), "{}".into()));
    Ran::of(project.script(&[])).exits(2).says("cannot post to GitHub");
    assert_eq!(project.runs_on_branch(), 1);

    project.folder.git("-C origin.git config receive.maxInputSize 1");
    Ran::of(project.script(&[])).exits(2).says("cannot push");
    let mut not_kept = project.script(&[]);
    not_kept.env_remove("GITHUB_EVENT_NAME").env("SERVEMARK_AGAINST", "HEAD");
    Ran::of(not_kept).exits(0);
    project.folder.git("-C origin.git config --unset receive.maxInputSize");
    Ran::of(project.script(&[])).exits(0);
    assert_eq!(project.runs_on_branch(), 3);

    project.folder.git("remote set-url origin nowhere.git");
    Ran::of(project.script(&[])).exits(2).says("cannot read the branch");
}

#[test]
fn a_pull_request_is_blamed_for_its_own_loss_and_not_for_one_on_main_since_last_night() {
    let project = Project::new("");
    project.commit("0");
    Ran::of(project.script(&[])).exits(0);
    project.commit("400");
    project.folder.git("push --quiet origin HEAD:refs/heads/main");
    let pull_request = |delay| {
        project.commit(delay);
        let mut job = project.script(&[]);
        job.env("SERVEMARK_PUSH", "false").env("GITHUB_BASE_REF", "main");
        Ran::of(job)
    };
    pull_request("400").exits(0).says("merge base");
    pull_request("1000").exits(1).says("REGRESSION");
    assert!(project.stand_in.state().comments[0]["body"].as_str().unwrap().contains("REGRESSION"));
    assert!(project.folder.read("servemark-site/index.html").contains("REGRESSION"));
    assert_eq!(project.runs_on_branch(), 1);
}

#[test]
fn old_records_leave_the_branch_and_their_runs_stay() {
    let project = Project::new("");
    project.commit("0");
    Ran::of(project.script(&[])).exits(0);
    let mut pruning = project.script(&[]);
    pruning.env("SERVEMARK_KEEP_RECORDS", "0");
    Ran::of(pruning).exits(0);
    let files = project.folder.git("-C origin.git ls-tree -r --name-only servemark-data");
    assert_eq!((project.runs_on_branch(), files.contains("requests.jsonl")), (2, false));
}

#[test]
fn a_job_that_pushed_in_the_meantime_is_not_overwritten() {
    let project = Project::new("git push --quiet origin HEAD:refs/heads/servemark-data; ");
    project.commit("0");
    Ran::of(project.script(&[])).exits(0);
    assert_eq!(
        (project.runs_on_branch(), project.folder.git("-C origin.git show servemark-data:delay")),
        (1, "0".into())
    );
}

#[test]
fn an_event_in_the_default_branchs_name_keeps_only_a_commit_of_that_branch() {
    let project = Project::new("");
    let folder = &project.folder;
    project.commit("0");
    folder.git("push --quiet origin HEAD:refs/heads/trunk");
    folder.git("-C origin.git symbolic-ref HEAD refs/heads/trunk");
    let on_comment = || {
        let mut job = project.script(&[]);
        job.env("GITHUB_EVENT_NAME", "issue_comment").env("SERVEMARK_PUSH", "auto");
        // As after actions/checkout, no local branch has this name.
        job.env("SERVEMARK_AGAINST", "trunk").env("GITHUB_OUTPUT", folder.file("outputs"));
        Ran::of(job)
    };
    on_comment().exits(0);
    project.commit("400");
    on_comment().exits(1).says("merge base");
    assert_eq!(project.runs_on_branch(), 1);
    assert_eq!(folder.read("outputs"), "pushes=true\npushes=false\n");
}

#[test]
fn an_answer_that_is_given_while_a_night_is_measured_outlasts_that_night() {
    let project = Project::new("sh ./meanwhile.sh >&2; ");
    let folder = &project.folder;
    folder.write("meanwhile.sh", "");
    for (delay, exit) in [("0", 0), ("300", 1)] {
        project.commit(delay);
        let night = Ran::of(project.script(&[])).exits(exit);
        assert_eq!(night.stdout.contains("run nightly.sh acknowledge A-1 REASON"), exit == 1);
    }
    // The third night finds the alert recovered, and so changes its file too.
    folder.git("clone --quiet origin.git other");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/ci/nightly.sh");
    folder.write("meanwhile.sh", format!("cd other && env -i PATH=\"$PATH\" '{script}' accept A-1 meant"));
    project.commit("0");
    Ran::of(project.script(&[])).exits(0);
    assert_says(&folder.git("-C origin.git show servemark-data:runs/.alerts/A-1.json"), "\"meant\"");
}
