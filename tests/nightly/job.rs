//! `ci/nightly.sh` against a bare repository and the stand-in.

use std::fs;
use std::process::Command;

use crate::stand_in::StandIn;
use crate::suite::{PROBE, SMALL};
use crate::support::{Folder, Ran, sim};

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
        self.folder.write("delay", delay);
        self.folder.git("add delay ci");
        self.folder.git("commit --quiet --allow-empty -m work");
        self.folder.git("describe --tags --always")
    }

    fn script(&self, arguments: &[&str]) -> Command {
        let mut command = self
            .stand_in
            .aim(self.folder.command(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/nightly.sh"), arguments));
        command.env("SERVEMARK_COMMENT", "acme/server#7").env("GITHUB_EVENT_NAME", "schedule");
        command
    }

    fn runs_on_branch(&self) -> usize {
        self.folder.git("-C origin.git ls-tree -r --name-only servemark-data").matches("run.json").count()
    }
}

#[test]
fn twelve_nights_are_quiet_until_the_eighth_and_then_name_it_until_it_is_accepted() {
    let project = Project::new("");
    let mut versions = Vec::new();
    for night in 1..=12 {
        versions.push(project.commit(if night >= 8 { "150" } else { "0" }));
        // As on a new machine: all that a night knows comes from the branch.
        let _ = fs::remove_dir_all(project.folder.path().join(".git/servemark"));
        Ran::of(project.script(&[])).exits(i32::from(night >= 8));
        let state = project.stand_in.state();
        assert_eq!(state.comments.len(), if night < 8 { 1 } else { 2 }, "only a new alarm notifies");
        let body = state.comments[0]["body"].as_str().unwrap();
        assert!(body.contains(&versions[night - 1]) && state.messages.len() == night);
        if night >= 8 {
            let blame = format!("{} was the first to be slower than {}", versions[7], versions[6]);
            assert!(body.contains(&blame) && body.contains("interleaved pairs"), "{body}");
        }
    }
    Ran::of(project.script(&["accept", &versions[7], "a safer sampler"])).exits(0);
    project.commit("150");
    Ran::of(project.script(&[])).exits(0);
    assert_eq!(project.folder.git("-C origin.git rev-list --count servemark-data"), "14");
    assert!(
        fs::read_to_string(project.folder.path().join("servemark-site/index.html"))
            .unwrap()
            .contains("; accepted.")
    );
    assert_eq!(project.folder.git("status --porcelain --untracked-files=no"), "");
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
