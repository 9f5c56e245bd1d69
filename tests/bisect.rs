//! `loadgen bisect` on simulated versions, of which a known one is the first slow one.

mod report_support;

use std::fs;
use std::process::Stdio;

use report_support::{Desk, Ended, sim, wait_until};
use serde_json::{Value, json};

/// Each version is a file that holds its delay. One that holds a word does not start.
fn versions(delays: &[&str]) -> (Desk, String) {
    let desk = Desk::new();
    let names: Vec<_> = (1..=delays.len()).map(|number| format!("v{number}")).collect();
    names.iter().zip(delays).for_each(|(name, delay)| desk.write(name, delay));
    (desk, names.join(","))
}

fn findings(answer: &Value) -> Vec<String> {
    let steps = answer["steps"].as_array().unwrap().iter();
    steps.map(|step| format!("{} {}", step["version"], step["finding"]).replace('"', "")).collect()
}

#[test]
fn the_planted_version_is_named_past_a_broken_one_and_an_interruption() {
    let (desk, list) = versions(&["0", "0", "0", "broken", "0", "60", "60", "60"]);
    let server = format!("echo {{version}} >> started; {}", sim("$(cat {version})"));
    let bisect = || desk.loadgen(&["bisect", "--versions", &list, "--server-cmd", &server]);
    let started = || fs::read_to_string(desk.path().join("started")).unwrap_or_default();

    let mut first = bisect().stderr(Stdio::null()).spawn().unwrap();
    wait_until("the first step is over", || started().contains("v4"));
    first.kill().and_then(|()| first.wait()).unwrap();
    desk.write("started", "");

    let answer = Ended::of(bisect()).exits(0).says("Resuming").json();
    assert_eq!(
        [&answer["first_bad"], &answer["last_good"], &answer["confirmed"]],
        [&json!("v6"), &json!("v5"), &json!(true)]
    );
    assert_eq!(findings(&answer), ["v8 bad", "v4 skipped", "v5 good", "v6 bad"]);
    assert!(!started().contains("v8"), "a finished step was taken again");
}

#[test]
fn a_broken_neighbour_leaves_two_suspects_and_no_culprit() {
    let (desk, list) = versions(&["0", "broken", "60"]);
    let command = desk.loadgen(&["bisect", "--versions", &list, "--server-cmd", &sim("$(cat {version})")]);
    let answer = Ended::of(command).exits(1).json();
    assert_eq!([&answer["first_bad"], &answer["suspects"]], [&Value::Null, &json!(["v2", "v3"])]);
}

#[test]
fn a_range_with_no_loss_blames_nobody() {
    let (desk, list) = versions(&["0", "0", "0"]);
    let command = desk.loadgen(&["bisect", "--versions", &list, "--server-cmd", &sim("$(cat {version})")]);
    assert_eq!(Ended::of(command).exits(1).says("NOT FOUND").json()["first_bad"], Value::Null);
}

#[test]
fn a_build_that_replaces_the_last_is_made_again_at_each_change_of_version() {
    let (desk, list) = versions(&["0", "60"]);
    let flags = ["--build-cmd", "cp {version} installed", "--server-cmd", &sim("$(cat installed)")];
    let command = desk.loadgen(&[&["bisect", "--versions", &list], &flags[..]].concat());
    assert_eq!(Ended::of(command).exits(0).json()["first_bad"], "v2");
}

#[test]
fn a_range_of_commits_is_searched_without_touching_the_working_tree() {
    let desk = Desk::new();
    let git = |arguments: &[&str]| {
        let identity =
            ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
        Ended::of(desk.command("git", &[&identity, arguments].concat())).exits(0).stdout
    };
    git(&["init", "--quiet"]);
    desk.write(".gitignore", "runs\n");
    let commits = ["0", "0", "60", "60"].map(|delay| {
        desk.write("delay", delay);
        git(&["add", "."]);
        git(&["commit", "--quiet", "--allow-empty", "--message", "Set the delay"]);
        git(&["rev-parse", "HEAD"]).trim().to_owned()
    });
    desk.write("delay", "work in progress");
    let state = || {
        [
            git(&["status", "--porcelain", "--branch"]),
            git(&["diff"]),
            git(&["worktree", "list"]),
            git(&["reflog"]),
        ]
    };
    let before = state();

    let flags = ["--build-cmd", "cp delay built", "--server-cmd", &sim("$(cat {dir}/built)")];
    let bisect = |range| Ended::of(desk.loadgen(&[&["bisect", "--git", range], &flags[..]].concat()));
    assert_eq!(bisect("HEAD~3..HEAD").exits(0).json()["first_bad"], commits[2]);
    assert_eq!(state(), before);
    bisect("HEAD..HEAD~3").exits(2).says("does not come before");
}
