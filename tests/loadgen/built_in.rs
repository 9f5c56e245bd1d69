//! The main job against the built-in engine's `sim` device, whose costs are known.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use runs::Status;

use crate::{Folder, Ran, assert_metric, assert_says};

#[test]
fn ttft_and_tpot_are_the_costs_that_were_set() {
    let folder = Folder::new();
    let ran = folder
        .ok("loadgen serve-bench --engine-args '--device sim --sim-step-ms 400 --sim-token-us 4000' \
        --input-len 150 --output-len 4 --num-prompts 3 --max-concurrency 1");
    // TTFT is a step and 150 tokens, and TPOT a step and one token. Each bound tells them from one step more.
    assert_metric(&folder.last_run(), "median_ttft_ms", 1000.0..=1350.0);
    assert_metric(&folder.last_run(), "median_tpot_ms", 300.0..=530.0);
    assert_says(&ran.stdout, "SIMULATED");
}

#[test]
fn the_overload_notice_appears_only_past_capacity() {
    // Four sequences at once, each for 0.4 s, make 10 req/s.
    let bench = "loadgen serve-bench --engine-args '--device sim --sim-step-ms 200 --sim-token-us 0 --max-num-seqs 4' --input-len 8 --output-len 2";
    let folder = Folder::new();
    assert!(
        !folder
            .ok(&format!("{bench} --request-rate 3 --burstiness inf --num-prompts 20"))
            .stdout
            .contains("OVERLOADED")
    );
    let over = folder.ok(&format!("{bench} --request-rate 25 --num-prompts 60")).stdout;
    assert_says(&over, "OVERLOADED: the offered rate is above what the server sustains");
    assert_says(&over, "try --request-rate");
}

#[test]
fn the_default_dataset_runs_and_two_labels_can_be_listed_shown_and_compared() {
    let folder = Folder::new();
    for (label, delay) in [("v0.4.1", 0), ("v0.4.2", 400)] {
        let engine = format!("--device sim --sim-step-ms 1 --sim-token-us 1 --sim-request-ms {delay}");
        let ran = folder.ok(&format!(
            "loadgen serve-bench --request-rate 16 --num-prompts 20 --label {label} --engine-args '{engine}'"
        ));
        assert_says(&ran.stdout, "real ShareGPT lengths (built-in table)");
        assert_eq!(folder.ok(&format!("report show {label}")).stdout, ran.stdout);
    }
    assert_metric(&folder.last_run(), "completed", 20.0..=20.0);
    assert_eq!(folder.ok("report list").stdout.lines().count(), 3);
    // On a busy machine either run may be marked as the client's fault.
    let diff = folder.run("report diff v0.4.1 v0.4.2 --force");
    assert_eq!(diff.code, 1, "{}{}", diff.stdout, diff.stderr);
    assert_says(&diff.stdout, "sim_request_ms");
}

/// Sends `signal` to a run's process group, as a terminal does, once its first requests have ended.
/// Returns when its engine has gone.
fn signalled(folder: &Folder, signal: &str) -> Ran {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let line = format!(
        "exec loadgen serve-bench --engine-args '--device sim --port {port}' --input-len 8 --output-len 20 --request-rate 20"
    );
    let mut child =
        folder.shell(&line).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().starts_with("Sending")));
    std::thread::sleep(Duration::from_secs(2));
    assert!(TcpStream::connect(("127.0.0.1", port)).is_ok());
    folder.ok(&format!("kill -{signal} -{}", child.id()));
    let (ran, since) = (child.wait_with_output().unwrap().into(), Instant::now());
    while TcpStream::connect(("127.0.0.1", port)).is_ok() {
        assert!(since.elapsed() < Duration::from_secs(20), "the engine outlived its parent");
        std::thread::sleep(Duration::from_millis(20));
    }
    ran
}

#[test]
fn ctrl_c_stores_a_partial_run_with_no_failures_and_ends_the_engine() {
    let folder = Folder::new();
    let ran = signalled(&folder, "INT");
    assert_eq!((ran.code, folder.last_run().status), (130, Status::Partial));
    assert_says(&ran.stdout, "PARTIAL");
    let open = folder.runs()[0].records().unwrap().iter().filter(|record| !record.completed()).count();
    assert_eq!(ran.stdout.contains(&format!("it cut off {open} open request")), open > 0);
    assert_metric(&folder.last_run(), "completed", 1.0..=999.0);
    assert_metric(&folder.last_run(), "failed", 0.0..=0.0);
}

#[test]
fn kill_9_ends_the_engine_too() {
    assert_eq!(signalled(&Folder::new(), "KILL").code, 137);
}
