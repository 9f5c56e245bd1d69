//! `loadgen bisect` with its default gate, on simulated versions of which a known one is the first slow one.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::{Folder, SMALL_COMPARISON, server, wait_until};

const FAST: &str = "400";
const SLOW: &str = "600";

/// Writes a file for each version that holds its delay, and returns the start of a command that searches them. A
/// version whose file holds a word does not start.
fn versions(delays: &[&str]) -> (Folder, String) {
    let folder = Folder::new();
    let names: Vec<_> = (1..=delays.len()).map(|number| format!("v{number}")).collect();
    names.iter().zip(delays).for_each(|(name, delay)| folder.write(name, delay));
    let serve = format!("echo {{version}} >> started; {}", server("$(cat {version})"));
    (
        folder,
        format!(
            "exec loadgen bisect {SMALL_COMPARISON} --versions {} --server-cmd '{serve}'",
            names.join(",")
        ),
    )
}

#[test]
fn the_planted_version_is_named_past_a_broken_one_and_an_interruption() {
    let (folder, bisect) = versions(&[FAST, FAST, FAST, "broken", FAST, SLOW, SLOW, SLOW]);
    let mut first = folder.shell(&bisect).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the first step is over", || folder.read("started").contains("v4"));
    first.kill().and_then(|()| first.wait()).unwrap();
    folder.write("started", "");

    let answer = folder.ok(&bisect).says("Resuming").json();
    assert_eq!(
        json!([answer["first_bad"], answer["last_good"], answer["confirmed"]]),
        json!(["v6", "v5", true])
    );
    let steps = answer["steps"].as_array().unwrap().iter();
    let findings: Vec<_> =
        steps.map(|step| format!("{} {}", step["version"], step["finding"]).replace('"', "")).collect();
    assert_eq!(findings, ["v8 bad", "v4 skipped", "v5 good", "v6 bad"]);
    assert!(!folder.read("started").contains("v8"), "a finished step was taken again");
}

#[test]
fn a_broken_neighbour_leaves_two_suspects_and_no_culprit() {
    let (folder, bisect) = versions(&[FAST, "broken", SLOW]);
    let answer = folder.run(&bisect).exits(1).json();
    assert_eq!([&answer["first_bad"], &answer["suspects"]], [&Value::Null, &json!(["v2", "v3"])]);
}

#[test]
fn a_range_with_no_loss_blames_nobody() {
    let (folder, bisect) = versions(&[FAST, FAST, FAST]);
    assert_eq!(folder.run(&bisect).exits(1).says("NOT FOUND").json()["first_bad"], Value::Null);
}

#[test]
fn a_newest_version_that_does_not_start_is_named_and_a_closed_stdout_keeps_the_exit_code() {
    let (folder, bisect) = versions(&[FAST, FAST, "broken"]);
    let bisect = format!("{bisect} --max-pairs 1");
    folder.run(&bisect).exits(2).says("v3 did not start, so a regression there would go unseen");
    assert_eq!(folder.code_with_stdout_closed(&bisect), 2);
}

#[test]
fn a_build_that_replaces_the_last_is_made_again_at_each_change_of_version() {
    let (folder, bisect) = versions(&[FAST, SLOW]);
    let flags =
        format!("--build-cmd 'cp {{version}} installed' --server-cmd '{}'", server("$(cat installed)"));
    assert_eq!(folder.ok(&format!("{bisect} {flags}")).json()["first_bad"], "v2");
}

#[test]
fn a_range_of_commits_is_searched_without_touching_the_working_tree() {
    let folder = Folder::new();
    folder.git("init --quiet");
    folder.write(".gitignore", "runs\n");
    let commits = [FAST, FAST, SLOW, SLOW].map(|delay| {
        folder.write("delay", delay);
        folder.git("add .");
        folder.git("commit --quiet --allow-empty --message 'Set the delay'");
        folder.git("rev-parse HEAD")
    });
    folder.write("delay", "work in progress");
    let state =
        || ["status --porcelain --branch", "diff", "worktree list", "reflog"].map(|asked| folder.git(asked));
    let before = state();

    let flags = format!("--build-cmd 'cp delay built' --server-cmd '{}'", server("$(cat {dir}/built)"));
    let bisect = |range| folder.run(&format!("loadgen bisect {SMALL_COMPARISON} {flags} --git {range}"));
    assert_eq!(bisect("HEAD~3..HEAD").exits(0).json()["first_bad"], commits[2]);
    assert_eq!(state(), before);
    bisect("HEAD..HEAD~3").exits(2).says("does not come before");
}
