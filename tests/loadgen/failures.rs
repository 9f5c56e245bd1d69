//! Failures count as failures, by cause, and stay out of the latencies.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use runs::Cause;
use serde_json::json;

use crate::mock::{Answer, Mock, Step, bench, event, finish, json, word};
use crate::{Folder, assert_metric, assert_says};

#[test]
fn each_failure_has_its_cause_and_is_never_retried() {
    let count = AtomicUsize::new(0);
    let ping = [Step::Send(": ping\n\n".into()), Step::Pause(200)];
    let mock = Mock::start(move |request| {
        request.is_load().then(|| match count.fetch_add(1, SeqCst) {
            0 => json(429, json!({"error": {"message": "slow down"}})),
            1 => json(400, json!({"message": "too long"})),
            2 => json(503, json!("busy")),
            3 => Answer(200, vec![word(), event(json!({"error": {"message": "out of memory"}}))]),
            4 => Answer(200, vec![word(), finish("abort")]),
            5 => Answer(200, vec![word()]),
            6 => Answer(200, vec![word(), Step::HangUp]),
            7 => Answer(200, ping.iter().cycle().take(200).cloned().collect()),
            8 => Answer(200, vec![word(), finish("content_filter")]),
            9 => Answer(200, vec![finish("stop")]),
            _ => request.stream(100),
        })
    });
    let folder = Folder::new();
    let ran = folder.ok(&format!(
        "{} --num-prompts 11 --max-concurrency 1 --timeout 2 --save-detailed --result-filename r.json",
        bench(&mock)
    ));

    let causes: Vec<_> =
        folder.runs()[0].records().unwrap().iter().filter_map(|record| Some(record.failure()?.0)).collect();
    use Cause::*;
    assert_eq!(
        causes,
        [RateLimited, Rejected, ServerError, StreamError, Aborted, Truncated, Truncated, Timeout, Filtered]
    );
    assert_eq!(mock.load().len(), 11);
    assert_metric(&folder.last_run(), "mean_ttft_ms", 100.0..=2000.0);
    assert_says(&ran.stdout, "FAILED: 1 request (HTTP 429), such as: HTTP 429 slow down");
    assert_says(&ran.stdout, "Empty replies:");
    let result = folder.json("r.json");
    assert_eq!(
        (&result["completed"], &result["failed"], &result["total_output_tokens"]),
        (&json!(2), &json!(9), &json!(3))
    );
    assert!(result["ttfts"].as_array().unwrap()[..10].iter().all(|ttft| ttft.is_null()));
}

#[test]
fn a_run_with_no_success_exits_2_with_null_latencies() {
    let mock = Mock::start(|request| request.max_tokens().map(|_| json(500, json!({"error": "broken"}))));
    let folder = Folder::new();
    let ran = folder.run(&format!("{} --result-filename r.json", bench(&mock)));
    assert_eq!(ran.code, 2);
    assert_says(&ran.stderr, "HTTP 500 broken");
    assert_says(&ran.stderr, "no request succeeded (HTTP 500 <hidden:");
    assert_eq!(
        (folder.json("r.json").get("mean_ttft_ms"), &folder.json("r.json")["failed"]),
        (Some(&json!(null)), &json!(4))
    );
}

#[test]
fn a_server_that_dies_ends_the_run() {
    let folder = Folder::new();
    folder.ok("engine serve --device sim --port 0 > ready & until [ -s ready ]; do sleep 0.05; done
        loadgen serve-bench --base-url $(cut -d'\"' -f4 ready) --input-len 8 --output-len 1 --num-prompts 10000 --request-rate 10 2>&1 |
        { grep -m1 Sending; sleep 1; kill -9 $!; cat; }");
    let failures = folder.last_run().analysis.unwrap().failures;
    assert!(failures[0].cause == Cause::Connect && (5..100).contains(&failures[0].count), "{failures:?}");
}

#[test]
fn a_reply_is_over_at_done_though_the_server_keeps_the_stream_open() {
    let mock = Mock::start(|request| {
        let Answer(status, steps) = request.max_tokens().map(|_| request.stream(0))?;
        Some(Answer(status, [steps, vec![Step::Pause(60_000)]].concat()))
    });
    let folder = Folder::new();
    folder.ok(&format!("{} --max-concurrency 1", bench(&mock)));
    assert_metric(&folder.last_run(), "completed", 4.0..=4.0);
    assert_metric(&folder.last_run(), "duration", 0.0..=4.0);
}
