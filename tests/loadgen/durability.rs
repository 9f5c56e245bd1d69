//! Whatever ends a run, what it measured can be read, and is no baseline.

use std::fs;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runs::{Cut, Status, Store};

use crate::mock::{self, Mock, bench};
use crate::{Folder, assert_metric, assert_says};

fn start(folder: &Folder, line: &str) -> Child {
    folder.shell(&format!("exec {line}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Waits until the only run of the label `v` has this many records on the disk.
fn wait_for_records(folder: &Folder, count: usize) {
    let written = || {
        let run = fs::read_dir(folder.file("runs/v")).ok()?.next()?.ok()?;
        Some(fs::read_to_string(run.path().join("requests.jsonl")).ok()?.matches('\n').count())
    };
    let since = Instant::now();
    while written() < Some(count) {
        assert!(since.elapsed() < Duration::from_secs(60), "no records reached the disk");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn assert_partial(folder: &Folder, cut: Cut, words: &str) {
    assert_eq!((folder.last_run().status, folder.last_run().cut_short), (Status::Partial, Some(cut)));
    let summary = folder.ok("report show v").stdout;
    assert_says(&summary, &format!("PARTIAL: {words}"));
    assert!(!summary.contains("Steady state"), "{summary}");
    assert_says(&folder.ok("report list").stdout, "partial");
    assert_says(&folder.run("report diff v v").stderr, "v has no usable run");
}

#[test]
fn after_kill_9_the_requests_that_had_ended_are_there() {
    let served = AtomicUsize::new(0);
    let stalls = move |request: &mock::Request| {
        (request.is_load() && served.fetch_add(1, SeqCst) >= 7).then(|| request.stream(60_000))
    };
    let (folder, mock) = (Folder::new(), Mock::start(stalls));
    let mut child = start(&folder, &format!("{} --num-prompts 10 --label v", bench(&mock)));
    wait_for_records(&folder, 7);
    assert!(folder.runs().is_empty(), "a run under way is not listed");
    child.kill().and_then(|()| child.wait()).unwrap();

    assert_partial(&folder, Cut::Unfinished, "the client was killed");
    folder.ok("report show v --json > run.json");
    assert_eq!(folder.json("run.json")["metrics"]["completed"], 7.0);
    assert_eq!(folder.ok("report export --requests").stdout.lines().count(), 1 + 7);
}

#[test]
fn on_a_full_disk_the_run_is_shown_and_what_fitted_is_kept() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let limited = format!("trap '' XFSZ; ulimit -f 16; TMPDIR=. {}", bench(&mock));
    let ran = folder.run(&format!("{limited} --num-prompts 200 --max-concurrency 2 --label v"));
    assert_eq!(ran.code, 2);
    assert_says(&ran.stderr, "make room");
    assert!(ran.stdout.lines().any(|line| line.starts_with("Successful requests") && line.ends_with(" 200")));
    assert_partial(&folder, Cut::Unfinished, "the client was killed, or its disk was full");
    assert!((10..200).contains(&folder.runs()[0].records().unwrap().len()));
}

#[test]
fn a_server_that_dies_leaves_a_partial_run() {
    let folder = Folder::new();
    let engine = folder.engine("");
    let load = "--input-len 8 --output-len 4 --request-rate 10 --num-prompts 60 --label v";
    let mut client = start(&folder, &format!("loadgen serve-bench --port {} {load}", engine.port));
    wait_for_records(&folder, 3);
    drop(engine);
    assert_eq!(client.wait().unwrap().code(), Some(2));
    assert_partial(&folder, Cut::ServerLost, "the server went down");
    assert_metric(&folder.last_run(), "completed", 3.0..=59.0);
}

#[test]
fn a_candidates_crash_counts_against_it_until_it_is_excluded() {
    let folder = Folder::new();
    // Beside this TTFT, a busy machine does not make the client the bottleneck.
    let healthy = Mock::start(|request| request.is_load().then(|| request.stream(500)));
    let served = AtomicUsize::new(0);
    let dying = Mock::start(move |request| {
        let count = served.fetch_add(usize::from(request.is_load()), SeqCst);
        (count >= 2).then(|| mock::json(500, "dead".into()))
    });
    let measure = |mock, label| folder.run(&format!("{} --num-prompts 40 --label {label}", bench(mock))).code;
    assert_eq!([measure(&healthy, "old"), measure(&healthy, "new"), measure(&dying, "new")], [0, 0, 2]);

    let diff = |sides| folder.run(&format!("report diff {sides} --gate-on failure_rate"));
    let blamed = diff("old new");
    assert_eq!(blamed.code, 1, "{}{}", blamed.stdout, blamed.stderr);
    assert_says(&blamed.stdout, "The server went down in 0 runs of old and 1 of new");
    assert_says(&diff("new old").stdout, "Left out 1 run of new");
    folder.ok(&format!("report exclude {} --reason 'a power cut'", folder.last_run().id));
    diff("old new").exits(0);
}

#[test]
fn failures_make_a_run_partial_only_if_the_server_stays_unwell() {
    for (health, code, cut) in [(200, 0, None), (500, 2, Some(Cut::ServerLost))] {
        let served = AtomicUsize::new(0);
        let mock = Mock::start(move |request| match request.path.as_str() {
            "/health" if served.load(SeqCst) > 0 => Some(mock::json(health, "".into())),
            _ => (request.is_load() && served.fetch_add(1, SeqCst) >= 2)
                .then(|| mock::json(500, "dead".into())),
        });
        let folder = Folder::new();
        assert_eq!((folder.run(&bench(&mock)).code, folder.last_run().cut_short), (code, cut));
    }
}

#[test]
fn eight_writers_and_a_hundred_kills_leave_every_finished_run_whole() {
    const PROMPTS: usize = 20;
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let line = format!("{} --num-prompts {PROMPTS} --request-rate 70 --label v", bench(&mock));
    let (kills, finished, is_over) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let write = |seed| {
        let (mut random, began) = (ChaCha8Rng::seed_from_u64(seed), Instant::now());
        folder.ok(&line);
        finished.fetch_add(1, SeqCst);
        let mut lifetime = began.elapsed();
        while kills.load(SeqCst) < 100 {
            let (mut child, moment) =
                (start(&folder, &line), lifetime.mul_f64(random.random_range(0.0..1.1)));
            std::thread::sleep(moment);
            let code = child.kill().and_then(|()| child.wait()).unwrap().code();
            assert!(matches!(code, None | Some(0)), "exit {code:?}");
            if code.is_some() {
                lifetime = moment;
            }
            if code.is_some() { &finished } else { &kills }.fetch_add(1, SeqCst);
        }
    };
    let whole_runs = || {
        let listing = Store::new(folder.file("runs")).list().unwrap();
        assert_eq!(listing.skipped, [""; 0]);
        let whole = listing.runs.iter().filter(|one| {
            let records = one.records().unwrap();
            assert!(
                one.flaw() == Some("partial") || records.iter().map(|record| record.index).eq(0..PROMPTS)
            );
            one.flaw().is_none()
        });
        whole.count()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                whole_runs();
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let writers: Vec<_> = (0..8).map(|seed| scope.spawn(move || write(seed))).collect();
        let ends: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_over.store(true, SeqCst);
        assert!(ends.iter().all(Result::is_ok));
    });
    assert!(whole_runs() >= finished.load(SeqCst));
    assert!(whole_runs() < folder.runs().len(), "no kill fell within a run");
    assert_eq!(folder.ok("report list").stderr, "");
}

#[test]
fn a_run_with_damaged_or_lost_records_is_named_and_the_comparison_does_not_pass() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    folder.ok(&format!("{0} --label base --repeats 3 && {0} --label new", bench(&mock)));
    let stored = folder.runs();
    let records = |run: usize| stored[run].folder.join("requests.jsonl");
    let text = fs::read_to_string(records(0)).unwrap();
    fs::write(records(0), &text[..text.len() - 9]).unwrap();
    fs::write(records(1), text.split_inclusive('\n').next().unwrap()).unwrap();

    let diff = folder.run("report diff base new --threshold 1e9").exits(2);
    assert_says(&diff.stdout, &format!("{}/requests.jsonl is damaged", stored[0].run.id));
    assert_says(&diff.stdout, "has 1 records, not 4");
    let export = folder.ok("report export --requests");
    assert_eq!((export.stdout.lines().count(), export.stderr.matches("skipped a run").count()), (1 + 8, 2));
    assert_says(&folder.run(&format!("report diff {} new", stored[0].run.id)).stderr, "is damaged");
}
