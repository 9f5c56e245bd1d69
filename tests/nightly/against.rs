//! `loadgen suite --against`, in a repository whose server is as slow as its file `delay` says.

use crate::suite::{PROBE, SMALL};
use crate::support::{Folder, sim};

/// A repository with one commit on `main`, and a suite whose server has these keys.
fn repository(server: &str) -> Folder {
    let folder = Folder::new();
    folder.write("suite.toml", format!("{SMALL}[servers.sim]\n{server}\n{PROBE}"));
    folder.git("init --quiet --initial-branch main");
    commit(&folder, "100");
    folder
}

fn commit(folder: &Folder, delay: &str) {
    folder.write("delay", delay);
    folder.git("add delay");
    folder.git("commit --quiet --allow-empty --message 'Set the delay'");
}

#[test]
fn a_branch_is_measured_against_its_merge_base_and_stays_out_of_the_history() {
    let folder = repository(&format!("command = \"{}\"", sim("$(cat delay)")));
    folder.ok("loadgen suite suite.toml --label night");
    let history = folder.ok("report history --format json").stdout;
    folder.git("branch work");
    commit(&folder, "900");
    folder.git("switch --quiet work");
    commit(&folder, "400");

    let ran = folder.run("loadgen suite suite.toml --against main --label work --format json").exits(1);
    assert_eq!(ran.json()["verdict"], "regression", "main's own loss must not hide the branch's");
    folder.run("report diff work-base work").exits(1);
    assert_eq!(folder.ok("report history --format json").stdout, history);
    assert!(!folder.ok("report check").stdout.contains("work"));
}

#[test]
fn what_would_compare_one_server_with_itself_is_refused() {
    let against = |folder: &Folder| folder.run("loadgen suite suite.toml --against main").exits(2);
    let refusals = [
        ("engine = \"--device sim\"".into(), "cannot start two commits"),
        (format!("command = \"{}\"", sim("0")), "names no file of this repository"),
    ];
    for (server, reason) in refusals {
        let folder = repository(&server);
        against(&folder).says("HEAD has no commit that \"main\" lacks");
        folder.git("switch --quiet --create work");
        commit(&folder, "100");
        against(&folder).says(reason);
        folder.run("loadgen suite suite.toml --label v1 --threshold 2").exits(2).says("--against");
    }
}

#[test]
fn each_commit_is_started_as_its_own_suite_file_says() {
    let server = |flags: &str| format!("command = \"{} {flags}\"", sim("$(cat delay)"));
    let folder = repository(&server(""));
    folder.git("add suite.toml");
    commit(&folder, "100");
    folder.git("switch --quiet --create work");
    let slower = folder.read("suite.toml").replace(&server(""), &server("--sim-step-ms 500"));
    folder.write("suite.toml", slower);
    folder.git("commit --quiet --all --message 'Change a flag'");
    folder.run("loadgen suite suite.toml --against main").exits(1).says("REGRESSION");
}

#[test]
fn a_branch_does_not_pass_by_removing_a_scenario() {
    let folder = repository(&format!("command = \"{}\"", sim("$(cat delay)")));
    let without = folder.read("suite.toml");
    folder.write("suite.toml", format!("{without}[scenarios.heavy]\nnum_prompts = 9\n"));
    folder.git("add suite.toml");
    commit(&folder, "100");
    folder.git("switch --quiet --create work");
    folder.write("suite.toml", without);
    folder.git("commit --quiet --all --message 'Remove a scenario'");
    folder.run("loadgen suite suite.toml --against main").exits(2).says("heavy");
}
