//! Agents' sessions on the wire. The forms of their traces are tested with the datasets.

use serde_json::{Value, json};

use crate::mock::{Mock, Request, json, lines};
use crate::{Folder, assert_metric};

fn turn(text: &str, more: Value) -> Value {
    let mut turn = json!({"messages": [{"role": "user", "content": text}], "max_tokens": 3});
    turn.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    turn
}

/// The root spawns a slow and a quick helper, waits for both, and then forks.
fn run(mock: &Mock, flags: &str) -> Folder {
    let folder = Folder::new();
    let root = [
        turn("plan", json!({"spawns": ["slow", "quick"]})),
        turn("join", json!({"delay": 150, "forks": ["left", "right"]})),
    ];
    let leaves = ["slow", "quick", "left", "right"]
        .map(|id| json!({"session_id": id, "turns": [turn(id, json!({}))]}));
    folder.write("trace.jsonl", lines(&[json!({"session_id": "root", "turns": root})]) + &lines(&leaves));
    folder.ok(&format!("loadgen serve-bench --base-url {} --dataset-name agent-trace --dataset-path trace.jsonl --no-salt {flags}", mock.url));
    folder
}

fn ends_with(request: &Request, text: &str) -> bool {
    request.prompt().ends_with(text)
}

#[test]
fn a_call_leaves_after_all_that_it_waits_for_and_a_fork_has_its_parents_history() {
    let mock = Mock::start(|request| ends_with(request, "slow").then(|| request.stream(600)));
    let folder = run(&mock, "--session-header X-Session --num-prompts 2 --max-concurrency 1");
    let sent = mock.load();
    let call = |text| sent.iter().find(|request| ends_with(request, text)).unwrap();
    assert!((call("join").arrived - call("slow").arrived).as_millis() >= 750);
    assert!(call("quick").arrived.saturating_duration_since(call("slow").arrived).as_millis() < 600);
    assert_eq!(call("slow").prompt(), "slow");
    assert_eq!(call("right").prompt(), "plan  word word word join  word word word right");

    let ids: Vec<_> = sent.iter().map(|request| request.header("x-session").unwrap()).collect();
    assert_eq!(ids.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>(), [6, 6]);
    assert_metric(&folder.last_run(), "median_session_ms", 750.0..=1e4);
}

#[test]
fn a_failed_call_holds_back_those_that_wait_for_it_and_its_session_has_no_time() {
    let mock = Mock::start(|request| ends_with(request, "slow").then(|| json(500, json!({"error": "no"}))));
    let run = run(&mock, "").last_run();
    assert_eq!(
        ["completed", "failed", "median_session_ms"].map(|name| run.metric(name)),
        [Some(2.0), Some(1.0), None]
    );
}
