//! A server's CPU time and memory, in plain comparisons and in duets, on a server whose costs are planted.
#![cfg(target_os = "linux")]

use runs::{GrowthKind, Run};
use serde_json::Value;

use crate::mock::Mock;
use crate::{Folder, Ran, assert_metric};

const LOAD: &str = "--input-len 16 --output-len 1 --max-concurrency 1 --no-reply-check --format json";

/// The command that starts `costly.py` in `folder`.
fn server_in(folder: &Folder) -> String {
    folder.write("costly.py", include_str!("costly.py"));
    // A version manager's shim takes ten times as long to start as the interpreter itself.
    let python = folder.ok("python3 -c 'import sys; print(sys.executable)'").stdout;
    format!("{} -S costly.py {{port}}", python.trim())
}

/// Compares two servers of `costly.py`, each with its own costs.
fn ab([base, candidate]: [&str; 2], flags: &str) -> (Ran, Vec<Run>) {
    let folder = Folder::new();
    let server = server_in(&folder);
    let sides = format!("--base-cmd '{server} {base}' --candidate-cmd '{server} {candidate}'");
    let ran = folder.run(&format!("loadgen ab {sides} {LOAD} {flags}"));
    (ran, folder.runs().into_iter().map(|stored| stored.run).collect())
}

fn metric<'a>(diff: &'a Value, name: &str) -> &'a Value {
    diff["metrics"].as_array().unwrap().iter().find(|metric| metric["name"] == name).expect(name)
}

fn growth(run: &Run) -> GrowthKind {
    run.server.usage.as_ref().unwrap().growth.as_ref().unwrap().kind
}

#[test]
fn cpu_time_has_the_work_of_children_and_the_work_after_a_reply_but_no_sleep() {
    let (_, runs) = ab(["sleep_ms=60", "child_cpu_ms=40 late_cpu_ms=60"], "--num-prompts 3 --max-pairs 1");
    assert_metric(&runs[0], "server_cpu_ms_per_request", 0.0..=20.0);
    assert_metric(&runs[1], "server_cpu_ms_per_request", 90.0..=130.0);
}

#[test]
fn a_leak_is_an_alarm_that_names_its_process_and_a_cache_that_has_filled_is_none() {
    let costs = ["sleep_ms=12 cache_kb=100 cache_prompts=60", "sleep_ms=12 leak_kb=20"];
    let (ran, runs) =
        ab(costs, "--num-prompts 240 --max-pairs 1 --threshold 1000,memory_growth_kb_per_request=50");
    assert_eq!(growth(&runs[0]), GrowthKind::Level);
    assert_metric(&runs[1], "memory_growth_kb_per_request", 16.0..=25.0);
    let diff = ran.exits(1).json();
    assert!(diff["headline"].as_str().unwrap().contains("; memory leaks in python"), "{}", diff["headline"]);
}

#[test]
fn a_cache_that_is_still_filling_is_no_leak_and_a_short_run_cannot_tell() {
    let cache = "sleep_ms=30 cache_kb=200";
    let (ran, runs) = ab([cache, cache], "--num-prompts 80 --max-pairs 1 --threshold 1000");
    assert!(matches!(growth(&runs[1]), GrowthKind::CacheFilling { .. }), "{:?}", growth(&runs[1]));
    assert_eq!(runs[1].metric("memory_growth_kb_per_request"), None);
    assert_metric(&runs[1], "peak_memory_mb", 16.0..=80.0);
    ran.exits(0).says("as a cache does until it is full");

    let (_, runs) = ab(["leak_kb=20", "leak_kb=20"], "--num-prompts 10 --max-pairs 1");
    assert_eq!(growth(&runs[1]), GrowthKind::TooShort);
}

#[test]
fn a_small_leak_is_an_alarm_behind_a_cache_that_is_still_filling() {
    let costs = ["sleep_ms=20 cache_kb=200", "sleep_ms=20 cache_kb=200 leak_kb=20"];
    let (ran, runs) =
        ab(costs, "--num-prompts 80 --max-pairs 1 --threshold 1000,memory_growth_kb_per_request=50");
    assert_metric(&runs[1], "memory_growth_kb_per_request", 15.0..=26.0);
    ran.exits(1).says("memory leaks in python");
}

#[test]
fn a_duet_measures_cpu_time_that_the_latency_hides() {
    let costs = ["cpu_ms=20 sleep_ms=110", "cpu_ms=24 sleep_ms=100"];
    let (ran, runs) = ab(costs, "--duet --num-prompts 2 --max-pairs 4 --threshold 5");
    let diff = ran.exits(1).json();
    let cpu = metric(&diff, "server_cpu_ms_per_request");
    assert_eq!(cpu["verdict"], "regression", "{cpu:#}");
    assert!((12.0..=26.0).contains(&cpu["change_percent"].as_f64().unwrap()), "{cpu:#}");
    assert!(runs.iter().all(|run| run.duet.unwrap().cores == 1));
}

#[test]
fn a_duet_does_not_pass_a_server_that_sleeps_longer() {
    let (ran, _) = ab(["cpu_ms=10 sleep_ms=60", "cpu_ms=10 sleep_ms=200"], "--duet --num-prompts 2");
    let diff = ran.exits(1).json();
    assert_eq!(metric(&diff, "duet_latency_ms")["verdict"], "regression");
}

#[test]
fn a_duet_refuses_servers_whose_processes_it_cannot_see() {
    let [base, candidate] = [(); 2].map(|()| Mock::start(|_| None));
    let line = format!("loadgen ab --duet --base-url {} --candidate-url {} {LOAD}", base.url, candidate.url);
    Folder::new().run(&format!("{line} --num-prompts 2")).exits(2).says("cannot be seen here");
}

#[test]
fn explain_proves_a_flag_in_duets() {
    let folder = Folder::new();
    let [base, candidate] = ["20", "32"].map(|ms| format!("{} --cpu_ms={ms}", server_in(&folder)));
    let sides = format!("--base-cmd '{base}' --candidate-cmd '{candidate}'");
    let diff = folder.run(&format!("loadgen explain --duet {sides} {LOAD} --num-prompts 4")).exits(1).json();
    let cause = &diff["causes"][0];
    assert_eq!((&cause["name"], &cause["proven"]), (&"--cpu-ms".into(), &true.into()), "{diff:#}");
}
