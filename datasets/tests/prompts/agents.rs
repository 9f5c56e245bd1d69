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
        let trace = |id: &str| json!({"id": id, "block_size": 64, "requests": requests});
        let drawn = read(&[trace("one"), trace("two")]).unwrap();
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

/// A span that runs between two times in milliseconds.
fn span(id: &str, parent: &str, [start, end]: [u64; 2], attributes: Value) -> Value {
    json!({"traceId": "t", "spanId": id, "parentSpanId": parent, "startTimeUnixNano": start * 1_000_000, "endTimeUnixNano": end * 1_000_000, "attributes": attributes})
}

fn usage(output: u32) -> Value {
    json!({"gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": output})
}

#[test]
fn a_call_that_names_the_one_before_as_its_parent_follows_it() {
    let chain = [
        span("a", "", [0, 500], usage(1)),
        span("b", "a", [800, 900], usage(2)),
        span("c", "b", [1000, 1100], usage(3)),
    ];
    assert_eq!(graph(&read(&chain).unwrap(), 0), [(1, vec![], 0), (2, vec![0], 300), (3, vec![1], 100)]);
}

#[test]
fn a_span_that_sums_up_several_calls_gives_way_to_them() {
    let spans = [
        span("all", "", [0, 900], usage(3)),
        span("a", "all", [0, 400], usage(1)),
        span("b", "all", [500, 900], usage(2)),
    ];
    assert_eq!(graph(&read(&spans).unwrap(), 0), [(1, vec![], 0), (2, vec![0], 100)]);
}

#[test]
fn a_reply_has_its_recorded_length_in_each_convention_and_a_cap_is_named() {
    let parts = |text: &str| json!([{"role": "user", "parts": [{"type": "text", "content": text}]}]);
    for attributes in [
        json!({"gen_ai.input.messages": parts("Rain?"), "gen_ai.output.messages": parts("not till noon"), "gen_ai.request.max_tokens": 400}),
        json!({"llm.request.type": "chat", "gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Rain?", "gen_ai.completion.0.content": "not till noon"}),
        json!({"openinference.span.kind": "LLM", "llm.input_messages.0.message.content": "Rain?", "llm.token_count.completion": 3}),
    ] {
        let embedding = json!({"llm.request.type": "embedding", "gen_ai.usage.prompt_tokens": 9});
        let drawn = read(&[span("a", "", [0, 1], attributes), span("b", "", [2, 3], embedding)]).unwrap();
        assert_eq!((crate::requests(&drawn), drawn.rows.sent), (vec![("Rain?".into(), 3)], 1));
    }
    let capped = json!({"gen_ai.usage.input_tokens": 9, "gen_ai.request.max_tokens": 400});
    let drawn = read(&[span("a", "", [0, 1], capped)]).unwrap();
    assert!(drawn.conversations[0].turns[0].output_len == 400 && drawn.notes[0].contains("max_tokens"));
}

#[test]
fn a_think_time_counts_from_the_same_agents_last_call() {
    let call = |t: f64, out: u32, think: f64| json!({"t": t, "in": 40, "out": out, "api_time": 0.1, "think_time": think});
    let subagent = json!({"t": 1.0, "duration_ms": 500, "requests": [call(0.0, 2, 0.0), call(0.4, 3, 0.3)]});
    let trace = json!({"block_size": 16, "requests": [call(0.0, 1, 0.0), subagent, call(2.0, 4, 1.9)]});
    let expected = [(1, vec![], 0), (2, vec![0], 900), (3, vec![1], 300), (4, vec![2], 500)];
    assert_eq!(graph(&read(&[trace]).unwrap(), 0), expected);
}

#[test]
fn burstgpts_sessions_keep_its_seconds_and_lose_its_failed_rows() {
    let rows = "Timestamp,Session ID,Request tokens,Response tokens\n10,a,90,14\n10,,0,0\n11,,40,10\n11,,8,0\n12,a,120,12\n";
    let drawn = draw_file("burst.csv", rows, Source::AgentTrace, |_| {}).unwrap();
    assert_eq!(graph(&drawn, 0), [(14, vec![], 0), (12, vec![], 2000)]);
    assert_eq!((drawn.conversations[1].recorded_at.unwrap().as_secs(), drawn.rows.sent), (1, 3));
}

#[test]
fn a_call_that_waited_for_a_failed_one_waits_for_what_that_one_did() {
    let row = |id: u32, tokens: u32, wait_for: Value| json!({"request_id": id, "input_length": 9, "output_length": tokens, "wait_for": wait_for});
    let rows = [row(1, 1, json!([])), row(2, 0, json!([1])), row(3, 3, json!([2]))];
    assert_eq!(graph(&read(&rows).unwrap(), 0), [(1, vec![], 0), (3, vec![0], 0)]);
}
