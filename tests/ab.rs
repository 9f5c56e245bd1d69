//! `loadgen ab` against simulated servers, whose true difference is known.

mod report_support;

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use report_support::{Desk, Ended, sim, wait_until};
use serde_json::Value;

fn ab(desk: &Desk, base: &str, candidate: &str, more: &[&str]) -> Command {
    desk.loadgen(&[&["ab", "--base-cmd", base, "--candidate-cmd", candidate], more].concat())
}

/// A server behind a shell, with a child in its group and one that has left it. Each notes its id.
fn family() -> String {
    let noted = "echo $! >> pids";
    format!("sleep 100 & {noted}; timeout 100 sleep 100 & {noted}; {} & {noted}; wait", sim("0"))
}

fn pids(desk: &Desk) -> Vec<String> {
    fs::read_to_string(desk.path().join("pids")).unwrap_or_default().lines().map(String::from).collect()
}

fn survivors(desk: &Desk) -> Vec<String> {
    let is_alive = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    pids(desk).into_iter().filter(is_alive).collect()
}

#[test]
fn a_planted_delay_is_a_regression_and_the_stored_runs_say_the_same() {
    let desk = Desk::new();
    let flags = ["--base-label", "old", "--label", "new", "--header", "Authorization=Bearer hunter22"];
    let live = Ended::of(ab(&desk, &sim("0"), &(sim("60") + " --api-key hunter22"), &flags)).exits(1).json();
    assert_eq!((&live["verdict"], &live["simulated"]), (&"regression".into(), &true.into()));
    let again = [
        "diff",
        "old",
        "new",
        "--gate-on",
        "median_ttft_ms",
        "--threshold",
        "60",
        "--force",
        "--format",
        "json",
    ];
    assert_eq!(desk.report(&again).exits(1).json(), live);

    let mut runs: Vec<_> = desk.runs().into_iter().map(|stored| stored.run).collect();
    runs.sort_by_key(|run| run.started_at);
    let order: String = runs.iter().map(|run| if run.label == "old" { 'A' } else { 'B' }).collect();
    assert!(order.as_bytes().chunks(4).all(|block| block == b"ABBA" || block == b"BAAB"), "{order}");
    assert!(runs.len() < 24, "so clear a loss needs no twelve pairs");
    assert_eq!(runs.iter().map(|run| &run.server.start_id).collect::<BTreeSet<_>>().len(), runs.len());
    assert!(runs.iter().all(|run| run.workload.plan_hash == runs[0].workload.plan_hash));
    assert!(runs.iter().all(|run| run.workload.parameters["ignore_eos"] == true));
    assert!(!format!("{runs:?}").contains("hunter22"));
}

#[test]
fn equal_servers_are_unchanged_and_leave_no_process_behind() {
    let desk = Desk::new();
    assert_eq!(Ended::of(ab(&desk, &family(), &family(), &[])).exits(0).json()["verdict"], "unchanged");
    assert!(pids(&desk).len() >= 24);
    assert_eq!(survivors(&desk), [""; 0]);
}

#[test]
fn nothing_survives_a_kill_or_an_interruption() {
    for (signal, code) in [("KILL", None), ("INT", Some(130))] {
        let desk = Desk::new();
        let mut command = ab(&desk, &family(), &family(), &["--num-prompts", "1000"]);
        let mut loadgen = command.stderr(Stdio::null()).spawn().unwrap();
        wait_until("the server has started", || survivors(&desk).len() == 3);
        Command::new("sh").args(["-c", &format!("kill -s {signal} {}", loadgen.id())]).status().unwrap();
        assert_eq!(loadgen.wait().unwrap().code(), code);
        wait_until("all of it is gone", || survivors(&desk).is_empty());
    }
}

#[test]
fn a_server_that_does_not_start_is_an_error_that_shows_its_output() {
    let desk = Desk::new();
    let broken = "echo no such model on {port}; exit 3";
    Ended::of(ab(&desk, &sim("0"), broken, &[]))
        .exits(2)
        .says("| no such model")
        .says("cannot measure candidate");
    let silent = "sleep 100 & echo $! >> pids; wait # {port}";
    Ended::of(ab(&desk, silent, silent, &["--startup-timeout", "0.3"]))
        .exits(2)
        .says("raise --startup-timeout");
    assert_eq!((pids(&desk).len(), survivors(&desk).len()), (1, 0));
    Ended::of(ab(&desk, "serve", "serve", &[])).exits(2).says("has no {port}");
}

#[test]
fn saved_results_keep_their_tool_their_records_and_the_mark_of_a_simulation() {
    let desk = Desk::new();
    let flags =
        ["--max-pairs", "1", "--num-prompts", "9", "--save-detailed", "--result-filename", "saved.json"];
    Ended::of(ab(&desk, &sim("0"), &sim("0"), &flags)).exits(0);
    let measured = &desk.runs()[0].run;
    let diff = desk.report(&["diff", "saved.json", "saved-2.json", "--format", "json"]).json();
    assert_eq!((&diff["simulated"], &diff["scenarios"][0]["method"]), (&true.into(), &"bootstrap".into()));
    let mixed = desk.report(&["diff", &measured.label, "saved.json", "--format", "json"]).json();
    assert!(!mixed["warnings"].to_string().contains("different tools"), "{mixed}");
}

#[test]
fn a_spent_budget_ends_with_no_claim_that_nothing_changed() {
    let ended = Ended::of(ab(&Desk::new(), &sim("0"), &sim("0"), &["--budget", "1ms", "--threshold", "500"]));
    assert_eq!(ended.exits(0).says("The budget ended after 1 pair").json()["verdict"], "inconclusive");
}

#[test]
fn two_running_servers_are_compared_with_a_warning_that_each_started_once() {
    let desk = Desk::new();
    let servers = ["0", "60"].map(|delay| {
        let line = format!("exec {} --exit-with-parent", sim(delay).replace("{port}", "0"));
        let mut server =
            desk.command("sh", &["-c", &line]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        (server, serde_json::from_str::<Value>(&ready).unwrap()["url"].as_str().unwrap().to_owned())
    });
    let command = desk.loadgen(&["ab", "--base-url", &servers[0].1, "--candidate-url", &servers[1].1]);
    Ended::of(command).exits(1).says("Each server was started once");
    let port = servers[0].1.rsplit(':').next().unwrap();
    Ended::of(ab(&desk, "true", "true", &["--port", port])).exits(2).says("something already listens");
    for (mut server, _) in servers {
        server.wait().unwrap();
    }
}
