//! Each form of agent trace, read into the same calls and links.

use serde_json::{Value, json};
use servemark_datasets::{Drawn, Source};

use crate::draw_file;

fn read(rows: &[Value]) -> Result<Drawn, String> {
    draw_file(
        "trace.jsonl",
        rows.iter().map(|row| format!("{row}\n")).collect::<String>(),
        Source::AgentTrace,
        |_| {},
    )
}

/// For each call of a session: its reply's length, what it waits for, and its delay in milliseconds.
fn graph(drawn: &Drawn, session: usize) -> Vec<(u32, Vec<usize>, u128)> {
    let turns = drawn.conversations[session].turns.iter().enumerate();
    turns
        .map(|(index, turn)| {
            (turn.output_len, turn.links_at(index).waits_for, (turn.delay.as_micros() + 500) / 1000)
        })
        .collect()
}

/// A planner starts two agents, of which one makes two calls, and then joins them.
fn fork_and_join() -> Vec<(u32, Vec<usize>, u128)> {
    vec![(1, vec![], 0), (2, vec![0], 100), (3, vec![0], 200), (4, vec![1], 500), (5, vec![2, 3], 300)]
}

#[test]
fn spans_wait_for_what_had_ended_but_not_for_another_agents_calls() {
    let spans = [
        ("root", "", 0, 5000, 0),
        ("plan", "root", 0, 1000, 1),
        ("a", "root", 1000, 3500, 0),
        ("b", "root", 1000, 3500, 0),
        ("a1", "a", 1100, 2000, 2),
        ("b1", "b", 1200, 2200, 3),
        ("a2", "a", 2500, 3400, 4),
        ("inner", "a2", 2501, 3399, 4),
        ("join", "root", 3700, 4000, 5),
    ];
    let span = |(id, parent, start, end, tokens): (&str, &str, u64, u64, u32)| {
        let attribute = |key: &str, value: Value| json!({"key": format!("gen_ai.{key}"), "value": value});
        let attributes = [
            attribute(
                "operation.name",
                json!({"stringValue": if tokens > 0 { "chat" } else { "invoke_agent" }}),
            ),
            attribute("usage.input_tokens", json!({"intValue": "50"})),
            attribute("usage.output_tokens", json!({"intValue": tokens})),
        ];
        let nanos = |ms: u64| ((1_700_000_000_000 + ms) * 1_000_000).to_string();
        json!({"traceId": "t", "spanId": id, "parentSpanId": parent, "startTimeUnixNano": nanos(start), "endTimeUnixNano": nanos(end), "attributes": attributes})
    };
    let otlp = json!({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans.map(span)}]}]});
    assert_eq!(graph(&read(&[otlp]).unwrap(), 0), fork_and_join());
}

#[test]
fn recorded_messages_and_tools_become_openais() {
    let messages = json!([
        {"role": "user", "parts": [{"type": "text", "content": "Rain?"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "sky", "arguments": {"at": "home"}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "wet"}]},
    ]);
    let attributes = json!({"gen_ai.input.messages": messages.to_string(), "gen_ai.tool.definitions": [{"type": "function", "name": "sky"}]});
    let span = |trace, second| json!({"context": {"trace_id": trace}, "start_time": format!("2026-01-01T00:00:0{second}Z"), "end_time": "2026-01-01T00:00:09Z", "attributes": attributes});
    let drawn = read(&[span("a", 3), span("b", 1)]).unwrap();
    assert_eq!(drawn.conversations[1].recorded_at.unwrap().as_secs(), 2);
    let turn = &drawn.conversations[0].turns[0];
    let call =
        json!({"id": "c", "type": "function", "function": {"name": "sky", "arguments": r#"{"at":"home"}"#}});
    let expected = json!([{"role": "user", "content": "Rain?"}, {"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "wet", "tool_call_id": "c"}]);
    assert_eq!(
        (json!(turn.messages), &turn.fields["tools"]),
        (expected, &json!([{"type": "function", "function": {"name": "sky"}}]))
    );
}

#[test]
fn a_weka_subagents_times_may_count_from_its_own_start() {
    let call = |t: f64, took: f64, out: u32| json!({"t": t, "type": "n", "in": 128, "out": out, "hash_ids": [1, 2], "api_time": took});
    for origin in [0.0, 1.0] {
        let agent =
            |calls: Vec<Value>| json!({"t": 1.0, "type": "subagent", "duration_ms": 2500, "requests": calls});
        let requests = [
            call(0.0, 1.0, 1),
            agent(vec![call(origin + 0.1, 0.9, 2), call(origin + 1.5, 0.9, 4)]),
            agent(vec![call(origin + 0.2, 1.0, 3)]),
            call(3.7, 0.3, 5),
        ];
        let trace = json!({"id": "one", "block_size": 64, "requests": requests});
        let drawn = read(&[trace.clone(), trace]).unwrap();
        assert_eq!(graph(&drawn, 0), fork_and_join());
        let opening = |session: usize, call: usize| {
            drawn.conversations[session].turns[call].deferred.as_ref().unwrap().text[0]
        };
        assert!(opening(0, 0) == opening(0, 4) && opening(0, 0) != opening(1, 0));
    }
}

#[test]
fn rows_that_wait_for_each_other_are_one_session_in_any_order() {
    let row = |id: u32, session: &str, wait_for: Value, delay: u32| json!({"request_id": id, "session_id": session, "input_length": 30, "output_length": id, "wait_for": wait_for, "tool_wait_ms": delay, "timestamp": id});
    let rows = [
        row(5, "main", json!([3, 4]), 300),
        row(1, "main", json!([]), 0),
        row(2, "a", json!([1]), 100),
        row(4, "a", Value::Null, 500),
        row(3, "b", json!(["1"]), 200),
    ];
    assert_eq!(graph(&read(&rows).unwrap(), 0), fork_and_join());
}

#[test]
fn a_dag_joins_where_it_says_and_an_orchestrator_has_rounds() {
    let turn = |tokens: u32, spawns: Value| json!({"messages": [{"role": "user", "content": "x"}], "max_tokens": tokens, "spawns": spawns});
    let leaf = json!({"session_id": "leaf", "turns": [turn(2, json!([]))]});
    let late = json!([{"children": ["leaf"], "join_at": 2}]);
    let rows = [
        json!({"session_id": "root", "turns": [turn(1, late), turn(3, json!([])), turn(4, json!([]))]}),
        json!({"session_id": "boss", "orchestrator": true, "spawns": ["leaf", "leaf"], "rounds": 2, "think_time_ms": 50}),
        leaf,
    ];
    let drawn = read(&rows).unwrap();
    assert_eq!(graph(&drawn, 0), [(1, vec![], 0), (2, vec![0], 0), (3, vec![0], 0), (4, vec![1, 2], 0)]);
    assert_eq!(graph(&drawn, 1), [(2, vec![], 0), (2, vec![], 0), (2, vec![0, 1], 50), (2, vec![0, 1], 50)]);
}

#[test]
fn a_circle_or_an_unknown_id_is_refused() {
    let waits = |id: &str, other: &str| json!({"request_id": id, "input_length": 9, "wait_for": [other]});
    let spawns = |id: &str, other: &str| json!({"session_id": id, "turns": [{"messages": [{"role": "user"}], "spawns": [other]}]});
    for (rows, message) in [
        ([waits("a", "b"), waits("b", "a")], "in a circle"),
        ([waits("a", "b"), waits("b", "c")], "waits for \"c\""),
        ([spawns("a", "b"), spawns("b", "a")], "in a circle"),
        ([spawns("a", "b"), spawns("b", "b")], "in a circle"),
        ([spawns("a", "b"), spawns("b", "c")], "no row has the session_id \"c\""),
    ] {
        let error = read(&rows).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}
