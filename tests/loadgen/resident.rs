//! `loadgen ab --resident`: both servers stay up, and take the load in alternating slices.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::mock::Mock;
use crate::{Folder, SMALL_COMPARISON, assert_metric, server};

fn ab(base: &str, candidate: &str, flags: &str) -> String {
    let sides = format!("--base-cmd '{base}' --candidate-cmd '{candidate}'");
    format!("loadgen ab --resident {sides} {SMALL_COMPARISON} --max-concurrency 1 {flags}")
}

#[test]
fn a_loss_is_found_on_fresh_starts_and_the_stored_runs_say_the_same() {
    let folder = Folder::new();
    let live =
        folder.run(&ab(&server("100"), &server("250"), "--base-label old --label new")).exits(1).json();
    assert_eq!(folder.run("report diff old new --format json").exits(1).json(), live);
    let runs: Vec<_> = folder.runs().into_iter().map(|stored| stored.run).collect();
    assert_eq!(runs.iter().map(|run| &run.server.start_id).collect::<BTreeSet<_>>().len(), runs.len());
    for run in runs.iter().filter(|run| run.label == "old") {
        assert_eq!(run.slices.len(), 3);
        // The candidate's 1.25 seconds lie between these slices, and are no part of the run.
        assert_metric(run, "duration", 0.5..=1.5);
    }
}

#[test]
fn the_sides_take_turns_in_balanced_order_with_the_same_prompts() {
    let order = Arc::new(Mutex::new(String::new()));
    let [base, candidate] = ['A', 'B'].map(|name| {
        let order = order.clone();
        Mock::start(move |request| request.is_load().then(|| order.lock().unwrap().push(name)).and(None))
    });
    let urls = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    let load = "--output-len 3 --num-prompts 12 --max-concurrency 2 --no-salt";
    Folder::new().run(&format!("loadgen ab --resident {urls} {load} --max-pairs 1 --no-reply-check"));
    // Each slice has four requests, and all but the first follow a lead-in of two.
    assert_eq!(*order.lock().unwrap(), ["AAAA", "BBBB", "BBBBBB", "AAAAAA", "AAAAAA", "BBBBBB"].concat());
    let prompts = |mock: &Mock| mock.load().iter().map(|request| request.prompt()).collect::<BTreeSet<_>>();
    assert_eq!((prompts(&base).len(), prompts(&base)), (12, prompts(&candidate)));
}

#[test]
#[cfg(target_os = "linux")]
fn a_side_that_burns_the_cpu_while_idle_ends_the_comparison() {
    // Each core gets a loop, so that a busy machine still leaves them a tenth of it.
    let burner = format!("for core in $(seq $(nproc)); do while :; do :; done & done; {}", server("400"));
    let folder = Folder::new();
    let ran = folder.run(&ab(&server("400"), &burner, "--num-prompts 40"));
    ran.exits(2).says("candidate uses").says("of a core while it is idle");
    assert!(folder.runs().iter().all(|stored| stored.run.cut_short.is_some()));
}

#[test]
fn what_cannot_run_twice_at_once_is_refused() {
    let folder = Folder::new();
    folder.run(&ab("serve", "serve", "--port 8123")).exits(2).says("leave out --port");
    let bisect = "loadgen bisect --resident --versions a,b --build-cmd 'install {version}' --server-cmd 'serve {port}'";
    folder.run(bisect).exits(2).says("build each in {dir}");
}
