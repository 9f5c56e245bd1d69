//! The metrics, the store and redaction, against values worked out by hand.

use std::time::Duration;

use serde_json::json;
use servemark_runs::analysis::Analysis;
use servemark_runs::metrics::{self, Measured, Metric, Values};
use servemark_runs::{Cause, Histograms, Kind, Outcome, Record, Run, SCHEMA, Slos, Store, Tokens, redact};

fn record(index: usize, sent: u64, chunks: &[u64], input: u32) -> Record {
    let ms = Duration::from_millis;
    Record {
        index,
        sent: ms(sent),
        chunks: chunks.iter().copied().map(ms).collect(),
        closed: ms(chunks.last().copied().unwrap_or(5)),
        tokens: Tokens { input, output: chunks.len() as u32, ..Tokens::default() },
        outcome: Outcome::Completed { finish_reason: "length".into() },
        ..Record::default()
    }
}

/// Three replies, an empty one, and a failure that had begun to stream. The last ends at 2 s.
fn records() -> Vec<Record> {
    let outcome = Outcome::Failed { cause: Cause::Timeout, message: "slow".into() };
    vec![
        record(0, 0, &[10, 20, 30], 64),
        record(1, 30, &[20, 50, 80], 65),
        record(2, 1900, &[100], 300),
        record(3, 40, &[], 1),
        Record { outcome, ..record(4, 500, &[900, 901], 1000) },
    ]
}

#[track_caller]
fn assert_figures(values: &Values, expected: &[(&str, f64)]) {
    for (name, expected) in expected {
        let value = values[*name].unwrap();
        assert!((value - expected).abs() <= 1e-3 * expected, "{name} is {value}, not {expected}");
    }
}

#[test]
fn failures_and_empty_replies_stay_out_of_the_latencies() {
    let values = metrics::compute(Measured::serving(&records()), &[25.0]);
    assert_figures(
        &values,
        &[("completed", 4.0), ("failed", 1.0), ("failure_rate", 20.0), ("empty_replies", 1.0)],
    );
    assert_figures(
        &values,
        &[("duration", 2.0), ("output_throughput", 3.5), ("total_token_throughput", 218.5)],
    );
    // numpy's mean, std and percentiles of [10, 20, 100].
    let ttft =
        [("mean_ttft_ms", 43.333), ("std_ttft_ms", 40.277), ("p25_ttft_ms", 15.0), ("p99_ttft_ms", 98.4)];
    assert_figures(&values, &ttft);
    assert_figures(&values, &[("median_tpot_ms", 20.0), ("mean_itl_ms", 20.0), ("p99_itl_ms", 30.0)]);
    assert_eq!((values["request_goodput"], values["mean_ttfat_ms"]), (None, None));
    assert!(values.keys().all(|name| Metric::named(name).is_some_and(|metric| metric.name == *name)));
}

#[test]
fn peak_concurrency_is_exact_for_requests_within_one_second() {
    let back_to_back: Vec<_> = (0..10).map(|n| record(n, 30 * n as u64, &[30], 1)).collect();
    assert_eq!(metrics::compute(Measured::serving(&back_to_back), &[])["max_concurrent_requests"], Some(1.0));
    assert_eq!(metrics::compute(Measured::serving(&records()), &[])["max_concurrent_requests"], Some(2.0));
}

#[test]
fn goodput_counts_replies_within_every_limit() {
    let slos = Some(Slos { ttft_ms: Some(100.0), tpot_ms: Some(10.0), e2el_ms: None });
    let values = metrics::compute(Measured { slos, ..Measured::serving(&records()) }, &[]);
    assert_figures(&values, &[("request_goodput", 1.0), ("slo_attainment", 40.0)]);
}

#[test]
fn a_batch_lasts_from_its_first_send_to_its_last_token() {
    let records =
        [record(0, 0, &[30], 1), record(1, 1, &[39], 1), record(2, 40, &[60], 1), record(3, 41, &[20], 1)];
    let values =
        metrics::compute(Measured { kind: Kind::Latency, batch_size: 2, ..Measured::serving(&records) }, &[]);
    assert_figures(&values, &[("avg_latency", 0.05)]);
}

#[test]
fn ttft_is_broken_down_by_prompt_length() {
    let bands = Analysis::of(&records()).ttft_by_prompt_length;
    let bands: Vec<_> = bands.iter().map(|band| (band.max_tokens, band.median_ttft_ms)).collect();
    assert_eq!(bands, [(64, 10.0), (65, 20.0), (300, 100.0)]);
}

fn run(label: &str, id: &str) -> Run {
    let records = records();
    Run {
        schema: SCHEMA,
        id: id.into(),
        label: label.into(),
        metrics: metrics::compute(Measured::serving(&records), &[]),
        analysis: Some(Analysis::of(&records)),
        histograms: Histograms::of(&records),
        allow_listed: true,
        ..Run::default()
    }
}

#[test]
fn a_run_comes_back_whole_and_stays_inside_the_store_whatever_its_label() {
    for label in ["v0.4.1", "../../up", "..", "a/b ü", "v1.partial", "5%2F"] {
        let root = tempfile::tempdir().unwrap();
        let (store, run) = (Store::new(root.path()), run(label, "0a1b2c3d"));
        let folder = store.save(&run, &records()).unwrap().canonicalize().unwrap();
        assert_eq!(folder.ancestors().nth(2).unwrap(), root.path().canonicalize().unwrap());
        let stored = store.list().unwrap().runs.pop().unwrap();
        assert_eq!((stored.records().unwrap(), stored.run), (records(), run));
    }
}

#[test]
fn a_damaged_or_newer_run_is_named_and_the_others_still_list() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::new(root.path());
    store.save(&run("good", "1"), &[]).unwrap();
    store.save(&Run { schema: SCHEMA + 1, ..run("newer", "2") }, &[]).unwrap();
    std::fs::write(store.save(&run("damaged", "3"), &[]).unwrap().join("run.json"), "{").unwrap();
    let listing = store.list().unwrap();
    assert_eq!((listing.runs.len(), listing.skipped.len()), (1, 2));
    assert!(["is damaged", "upgrade servemark"].iter().all(|words| listing.skipped.concat().contains(words)));
}

#[test]
fn secrets_are_redacted_and_their_neighbours_are_not() {
    for (before, after) in [
        (
            "serve --api-key abc --max-num-batched-tokens 512",
            "serve --api-key <redacted> --max-num-batched-tokens 512",
        ),
        ("HF_TOKEN=abc --tokenizer=gpt2", "HF_TOKEN=<redacted> --tokenizer=gpt2"),
        ("Args(api_key='abc', eos_token='</s>')", "Args(api_key='<redacted>', eos_token='</s>')"),
        ("{'api_key': ['abc'], 'port': 1}", "{'api_key': ['<redacted>'], 'port': 1}"),
        ("Authorization: Bearer abc", "Authorization: Bearer <redacted>"),
        ("https://me:abc@host/v1?key=abc&v=1", "https://<redacted>@host/v1?key=<redacted>&v=1"),
    ] {
        assert_eq!(redact::for_terminal(before), after);
    }
    let settings =
        json!({"admin_api_key": "abc", "api_key": null, "argv": ["--hf-token", "abc", "x"], "max_tokens": 5});
    let expected = json!({"admin_api_key": "<redacted>", "api_key": null, "argv": ["--hf-token", "<redacted>", "x"], "max_tokens": 5});
    assert_eq!(redact::json_without_keys("", &settings), expected);
}
