//! `loadgen ab` with its default gate, against simulated servers whose true difference is known.

use std::collections::BTreeSet;
use std::process::Stdio;

use crate::mock::Mock;
use crate::{Folder, SMALL_COMPARISON, server, wait_until};

fn ab(base: &str, candidate: &str, flags: &str) -> String {
    format!("exec loadgen ab --base-cmd '{base}' --candidate-cmd '{candidate}' {SMALL_COMPARISON} {flags}")
}

/// A server behind a shell, with a child in its process group and one that has left it. Each notes its id.
fn family() -> String {
    let noted = "echo $! >> pids";
    format!("sleep 100 & {noted}; timeout 100 sleep 100 & {noted}; {} & {noted}; wait", server("400"))
}

fn survivors(folder: &Folder) -> usize {
    let is_alive = |pid: &&str| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    folder.read("pids").lines().filter(is_alive).count()
}

#[test]
fn a_planted_delay_is_a_regression_and_the_stored_runs_say_the_same() {
    let folder = Folder::new();
    let flags = "--base-label old --label new --header 'Authorization=Bearer hunter22'";
    let live = folder.run(&ab(&server("400"), &server("600 --api-key hunter22"), flags)).exits(1).json();
    assert_eq!((&live["verdict"], &live["simulated"]), (&"regression".into(), &true.into()));
    assert_eq!(folder.run("report diff old new --format json").exits(1).json(), live);

    let runs: Vec<_> = folder.runs().into_iter().map(|stored| stored.run).collect();
    let order: String = runs.iter().map(|run| if run.label == "old" { 'A' } else { 'B' }).collect();
    assert!(
        order.as_bytes().chunks(4).all(|block| b"ABBA".starts_with(block) || b"BAAB".starts_with(block)),
        "{order}"
    );
    assert!(runs.len() < 24, "so clear a regression needs no twelve pairs");
    assert_eq!(runs.iter().map(|run| &run.server.start_id).collect::<BTreeSet<_>>().len(), runs.len());
    assert!(runs.iter().all(|run| run.workload.plan_hash == runs[0].workload.plan_hash));
    assert!(runs.iter().all(|run| run.workload.parameters["ignore_eos"] == true));
    assert!(!format!("{runs:?}").contains("hunter22"));
}

#[test]
fn equal_servers_are_unchanged_and_leave_no_process_behind() {
    let folder = Folder::new();
    assert_eq!(folder.ok(&ab(&family(), &family(), "")).json()["verdict"], "unchanged");
    assert_eq!((folder.read("pids").lines().count(), survivors(&folder)), (3 * folder.runs().len(), 0));
}

#[test]
fn nothing_survives_a_kill_or_an_interruption() {
    for (signal, code) in [("KILL", None), ("INT", Some(130))] {
        let folder = Folder::new();
        let line = ab(&family(), &family(), "--num-prompts 1000 --max-concurrency 1");
        let mut loadgen = folder.shell(&line).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the server has started", || survivors(&folder) == 3);
        folder.ok(&format!("kill -s {signal} {}", loadgen.id()));
        assert_eq!(loadgen.wait().unwrap().code(), code);
        wait_until("all of it is gone", || survivors(&folder) == 0);
    }
}

#[test]
fn a_server_that_does_not_start_is_an_error_that_shows_its_output() {
    let folder = Folder::new();
    let broken = ab(&server("0"), "echo no such model on {port}; exit 3", "");
    folder.run(&broken).exits(2).says("| no such model").says("cannot measure candidate");
    let silent = "sleep 100 & echo $! >> pids; wait # {port}";
    folder.run(&ab(silent, silent, "--startup-timeout 2")).exits(2).says("raise --startup-timeout");
    assert_eq!((folder.read("pids").lines().count(), survivors(&folder)), (1, 0));
    folder.run(&ab("serve", "serve", "")).exits(2).says("has no {port}");
}

#[test]
fn saved_results_keep_their_tool_their_records_and_the_mark_of_a_simulation() {
    let folder = Folder::new();
    let flags = "--max-pairs 1 --num-prompts 9 --save-detailed --result-filename saved.json --base-label old";
    folder.ok(&ab(&server("400"), &server("400"), flags));
    let diff = folder.run("report diff saved.json saved-2.json --format json").json();
    assert_eq!((&diff["simulated"], &diff["scenarios"][0]["method"]), (&true.into(), &"bootstrap".into()));
    let mixed = folder.run("report diff old saved.json --format json").json();
    assert!(!mixed["warnings"].to_string().contains("different tools"), "{mixed}");
}

#[test]
fn a_spent_budget_ends_with_no_claim_that_nothing_changed() {
    let ran = Folder::new().run(&ab(&server("400"), &server("400"), "--budget 1ms")).exits(2);
    assert_eq!(ran.says("The budget ended after 1 pair").json()["verdict"], "inconclusive");
}

#[test]
fn two_running_servers_are_compared_with_a_warning_that_each_started_once() {
    let folder = Folder::new();
    let servers =
        [400, 600].map(|delay| folder.engine(&format!("--sim-step-ms 0.1 --sim-request-ms {delay}")));
    let [base, candidate] = [servers[0].port, servers[1].port];
    let urls = format!("--base-url 127.0.0.1:{base} --candidate-url 127.0.0.1:{candidate}");
    folder
        .run(&format!("loadgen ab {urls} {SMALL_COMPARISON}"))
        .exits(1)
        .says("Each server was started once");
    folder.run(&ab("true", "true", &format!("--port {base}"))).exits(2).says("something already listens");
}

#[test]
fn a_latency_comparison_warms_up_as_the_latency_benchmark_does() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    let load = format!("--base-url {} --num-prompts 3", mock.url);
    folder.ok(&format!("loadgen latency {load}"));
    let ran = folder
        .run(&format!("loadgen ab {load} --candidate-url {} --benchmark latency --max-pairs 1", mock.url));
    ran.says("one server was compared with itself");
    let warmups: Vec<_> = folder.runs().iter().map(|stored| stored.run.workload.num_warmups).collect();
    assert_eq!(warmups, [Some(30); 3]);
}
