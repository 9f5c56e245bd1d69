//! Several clients that share one plan, and `report merge`.

use std::time::Duration;

use jiff::Timestamp;
use runs::{Cut, Record, Status, StoredRun};

use crate::mock::{Mock, bench};
use crate::{Folder, assert_says};

const LOAD: &str = "--num-prompts 31 --request-rate 60 --random-range-ratio 0.1 --random-output-len 20";

/// Runs shards 0 to `count - 1` side by side, each with `flags`.
fn together(folder: &Folder, mock: &Mock, count: usize, flags: &str) {
    let start = Timestamp::now() + Duration::from_secs(4);
    let line = |index| format!("{} {LOAD} --shard {index}/{count} --start-at {start} {flags}", bench(mock));
    std::thread::scope(|scope| {
        (0..count).map(line).for_each(|line| drop(scope.spawn(move || folder.ok(&line))))
    });
}

fn merged(folder: &Folder) -> StoredRun {
    folder.runs().into_iter().rfind(|one| !one.run.merged_from.is_empty()).unwrap()
}

#[test]
fn the_shards_send_what_one_client_would_and_merge_into_its_run() {
    let (folder, alone, shared) = (Folder::new(), Mock::start(|_| None), Mock::start(|_| None));
    folder.ok(&format!("{} {LOAD} --no-salt --label one", bench(&alone)));
    together(&folder, &shared, 3, "--no-salt --label three --metric-percentiles 42");
    let bodies = |mock: &Mock| {
        let mut bodies: Vec<_> = mock.load().iter().map(|request| request.body.to_string()).collect();
        bodies.sort();
        bodies
    };
    assert_eq!((bodies(&shared).len(), bodies(&shared)), (31, bodies(&alone)));

    assert_says(&folder.run("report diff one three").stderr, "join its shards with `report merge`");
    let summary = folder.ok("report merge three").stdout;
    assert_eq!(folder.ok("report show three").stdout, summary);
    let (stored, merged) = (folder.runs(), merged(&folder));
    let (single, shards) = (&stored[0], stored.iter().filter(|one| one.run.shard.is_some()));
    let asked = |one: &StoredRun| -> Vec<_> {
        one.records().unwrap().iter().map(|r| (r.index, r.intended, r.max_tokens, r.tokens)).collect()
    };
    assert_eq!(asked(&merged), asked(single));
    assert_eq!(
        (&merged.run.scenario, &merged.run.workload.plan_hash),
        (&single.run.scenario, &single.run.workload.plan_hash)
    );

    let mut pooled: Vec<_> = shards.clone().flat_map(|one| one.records().unwrap()).collect();
    pooled.sort_by_key(Record::place);
    assert_eq!(merged.records().unwrap(), pooled);
    let mut ttfts: Vec<_> = pooled.iter().map(|record| record.ttft().unwrap()).collect();
    ttfts.sort();
    assert_eq!(merged.run.metric("median_ttft_ms"), Some(runs::sample::ms(ttfts[15])));
    assert!(merged.run.metric("p42_ttft_ms").is_some());
    for key in ["ttft", "tpot", "itl", "e2el"] {
        let mut sum = hdrhistogram::Histogram::<u64>::new(3).unwrap();
        shards.clone().for_each(|one| sum.add(one.run.histograms.get(key).unwrap()).unwrap());
        assert_eq!(merged.run.histograms.get(key), Some(sum));
    }

    assert_says(&folder.ok("report merge three").stderr, "Already merged");
    let diff = folder.run("report diff one three --format json").stdout;
    let diff: serde_json::Value = serde_json::from_str(&diff).unwrap();
    assert_eq!(diff["scenarios"][0]["candidate_runs"], serde_json::json!([merged.run.id]));
    assert!(!diff["warnings"].to_string().contains("Left out"), "{diff}");
}

#[test]
fn shards_that_start_together_share_a_salt_and_divide_the_cap_and_the_warm_ups() {
    let (folder, mock) =
        (Folder::new(), Mock::start(|request| request.is_load().then(|| request.stream(60))));
    together(&folder, &mock, 2, "--max-concurrency 3 --request-rate inf --num-warmups 5 --label v");
    let mut shards = folder.runs();
    shards.sort_by_key(|one| one.run.shard.unwrap().index());
    let peaks: Vec<_> = shards.iter().map(|one| one.run.metric("max_concurrent_requests").unwrap()).collect();
    assert_eq!((peaks, mock.load().len()), (vec![2.0, 1.0], 31 + 5));
    assert_eq!(shards[0].run.workload.salt.unwrap(), shards[1].run.workload.salt.unwrap());
}

#[test]
fn a_missing_repeated_late_or_foreign_shard_is_named_and_makes_no_baseline() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let shard = |flags: &str| {
        folder.ok(&format!("{} --request-rate 10 --label v --shard {flags}", bench(&mock)));
        folder.last_run().id
    };
    let refused = |names: &str, words: &str| {
        let ran = folder.run(&format!("report merge {names}"));
        assert_eq!(ran.code, 2, "{}", ran.stderr);
        assert_says(&ran.stderr, words);
    };
    let first = shard("0/2");
    refused("v", "missing: shard 1/2.");
    assert_eq!(
        (merged(&folder).run.status, merged(&folder).run.cut_short),
        (Status::Partial, Some(Cut::Shards))
    );

    let (second, again, reseeded, third) = (shard("1/2"), shard("1/2"), shard("1/2 --seed 1"), shard("1/3"));
    refused(&format!("{first} {second}"), &format!("late: shard 1/2 ({second}) started"));
    refused(
        &format!("{first} {second} {again}"),
        &format!("repeated: shard 1/2 ({second}) ran again as {again}"),
    );
    refused(&format!("{first} {first}"), "is named twice");
    refused(
        &format!("{first} {reseeded}"),
        &format!("foreign: shard 1/2 ({reseeded}) differs from shard 0/2 ({first}) in its --seed (1, not 0)"),
    );
    refused(&format!("{first} {third}"), "in its number of shards (3, not 2)");
    refused("nothing", "names no shard");
    assert!(folder.runs().iter().all(|one| one.flaw().is_some()));

    // Lateness that is allowed keeps the intended times, and shows as lag.
    assert_says(
        &folder.ok(&format!("report merge {first} {second} --late-after 600")).stdout,
        "counts as send lag",
    );
    let whole = folder.runs().into_iter().find(|one| one.flaw().is_none()).unwrap().records().unwrap();
    assert_eq!(whole[3].intended, Duration::from_millis(300));
    assert!(whole[3].send_lag() > Duration::from_millis(100));
}

#[test]
fn shards_with_equal_flags_but_other_prompts_are_foreign() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let flags = format!("--base-url {} --dataset-name custom --dataset-path p.txt --output-len 3", mock.url);
    for (index, prompts) in ["red\ngreen\n", "red\nblue\n"].into_iter().enumerate() {
        folder.write("p.txt", prompts);
        folder.ok(&format!("loadgen serve-bench {flags} --label v --shard {index}/2"));
    }
    assert_says(&folder.run("report merge v").stderr, "in its scenario: dataset contents");
}

#[test]
fn a_shard_that_runs_again_after_the_merge_is_repeated() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let start = Timestamp::now();
    let shard =
        |index| folder.ok(&format!("{} --label v --shard {index}/2 --start-at {start}", bench(&mock)));
    shard(0);
    shard(1);
    folder.ok("report merge v --late-after 600");
    shard(1);
    assert_says(&folder.run("report merge v --late-after 600").stderr, "repeated: shard 1/2");
    assert_eq!(folder.runs().len(), 4);
}

#[test]
fn shards_of_unlike_servers_are_foreign_and_other_addresses_are_noted() {
    let folder = Folder::new();
    let shard = |index, block_size| {
        let info = move || crate::mock::json(200, serde_json::json!({"block_size": block_size}));
        let mock = Mock::start(move |request| (request.path == "/server_info").then(info));
        folder.ok(&format!("{} --shard {index}/2", bench(&mock)));
        folder.last_run().id
    };
    let (first, alike, unlike) = (shard(0, 16), shard(1, 16), shard(1, 32));
    let merge = |second| folder.run(&format!("report merge {first} {second} --late-after 600"));
    assert_says(&merge(unlike).stderr, "whose settings differ");
    assert_says(&merge(alike).stdout, "the shards sent to different addresses");
}

#[test]
fn stores_from_several_machines_merge_into_another() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    for (variables, store) in
        [("SLURM_PROCID=0 SLURM_NTASKS=2", "a"), ("JOB_COMPLETION_INDEX=1 SERVEMARK_SHARDS=2", "b")]
    {
        folder.ok(&format!("{variables} {} --shard auto --store {store}", bench(&mock)));
    }
    folder.ok("report merge a b/unlabelled --label joined --late-after 600");
    assert_eq!(
        (folder.last_run().label, folder.last_run().metric("completed")),
        ("joined".into(), Some(4.0))
    );
}

#[test]
fn sharding_is_never_unasked_and_is_refused_where_it_cannot_work() {
    let (folder, mock) = (Folder::new(), Mock::start(|_| None));
    let bench = bench(&mock);
    folder.ok(&format!("SLURM_PROCID=1 SLURM_NTASKS=2 {bench}"));
    assert_eq!((folder.last_run().shard, mock.load().len()), (None, 4));
    for (line, words) in [
        ("loadgen serve-bench --shard 0/2".into(), "give its address with --base-url"),
        ("loadgen serve-bench --shard 0/2 --model m".into(), "give its address with --base-url"),
        (format!("{bench} --shard 2/2"), "shards count from 0"),
        (format!("{bench} --shard auto"), "write I/N"),
        (format!("{bench} --shard 0/5"), "raise --num-prompts"),
        (format!("{bench} --shard 0/2 --max-concurrency 1"), "raise it to 2"),
        (format!("{bench} --shard 0/2 --repeats 2"), "are for one run"),
        (format!("{bench} --start-at 2026-01-01T12:00"), "with its zone"),
        (format!("{bench} --start-at 99999999999"), "over a week away"),
        (format!("loadgen sweep --base-url {} --request-rates 1 --shard 0/2", mock.url), "are for one run"),
        (format!("loadgen latency --base-url {} --shard 0/2", mock.url), "remove --shard"),
    ] {
        let ran = folder.run(&line);
        assert_eq!(ran.code, 2, "{line}");
        assert_says(&ran.stderr, words);
    }
    assert_eq!(mock.load().len(), 4);
}

#[test]
fn a_suite_in_shards_is_one_night_which_fails_until_all_have_run() {
    let folder = Folder::new();
    let mock = Mock::start(|request| request.is_load().then(|| request.stream(300)));
    let scenarios: String =
        (3..6).map(|len| format!("[scenarios.s{len}]\nrandom_output_len = {len}\n")).collect();
    let suite =
        format!("num_prompts = 3\nrandom_input_len = 8\n[servers.mock]\nurl = '{}'\n{scenarios}", mock.url);
    folder.write("suite.toml", suite);
    let element = |index| {
        let array = format!("SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID={index} SLURM_ARRAY_TASK_COUNT=2");
        folder.ok(&format!("{array} loadgen suite suite.toml --label v --shard auto"))
    };
    element(1);
    let check = folder.run("report check");
    assert_eq!(check.code, 1);
    assert_says(&check.stdout, "Shard 0/2 of the suite has not run.");
    element(0);
    assert_says(&element(0).stderr, "Going on after");
    folder.ok("report check");
    let places: Vec<_> =
        folder.runs().into_iter().map(|one| one.run.suite.unwrap()).map(|p| p.night + &p.scenario).collect();
    assert_eq!(places, ["slurm-7s4", "slurm-7s3", "slurm-7s5"]);
    assert_says(&folder.run("loadgen suite suite.toml --label v --shard 0/2").stderr, "with --night");
}
