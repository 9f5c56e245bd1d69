//! Each API, streamed and whole, against a scripted server whose times and counts are known.

use serde_json::{Value, json};

use crate::mock::{Answer, Mock, Request, Step, bench, event, json};
use crate::{Folder, assert_metric, server};

fn serving(path: &'static str, answer: fn(&Request) -> Answer) -> Mock {
    Mock::start(move |request| (request.path == path).then(|| answer(request)))
}

/// The totals of the newest run, which had four requests.
fn totals(folder: &Folder) -> [Option<f64>; 3] {
    let run = folder.last_run();
    ["completed", "total_input_tokens", "total_output_tokens"].map(|name| run.metric(name))
}

pub fn responses(request: &Request) -> Answer {
    let usage = json!({"input_tokens": 21, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 1}});
    let output = json!([{"type": "message", "content": [{"type": "output_text", "text": "so it is"}]}]);
    let whole = json!({"status": "incomplete", "error": null, "usage": usage, "output": output});
    if request.body["stream"] != true {
        return json(200, whole);
    }
    let delta =
        |kind: &str, text: &str| event(json!({"type": format!("response.{kind}.delta"), "delta": text}));
    let steps = [
        event(json!({"type": "response.created", "response": {"status": "in_progress"}})),
        Step::Pause(200),
        delta("reasoning_text", "hm"),
        Step::Pause(200),
        delta("output_text", "it"),
        delta("function_call_arguments", "{}"),
        event(json!({"type": "response.incomplete", "response": whole})),
    ];
    Answer(200, steps.into())
}

pub fn anthropic(request: &Request) -> Answer {
    let usage = json!({"input_tokens": 20, "cache_read_input_tokens": 1, "output_tokens": 3});
    if request.body["stream"] != true {
        let content = json!([{"type": "text", "text": "so it is"}]);
        return json(200, json!({"content": content, "stop_reason": "max_tokens", "usage": usage}));
    }
    let delta = |delta: Value| event(json!({"type": "content_block_delta", "delta": delta}));
    let steps = [
        event(json!({"type": "message_start", "message": {"usage": usage}})),
        event(json!({"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}})),
        event(json!({"type": "ping"})),
        Step::Pause(200),
        delta(json!({"type": "thinking_delta", "thinking": "hm"})),
        Step::Pause(200),
        delta(json!({"type": "text_delta", "text": "it"})),
        delta(json!({"type": "input_json_delta", "partial_json": "{}"})),
        event(
            json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 3}}),
        ),
        event(json!({"type": "message_stop"})),
    ];
    Answer(200, steps.into())
}

#[test]
fn responses_and_messages_count_reasoning_and_tool_calls_as_output() {
    let mocks = [
        ("openai-responses", serving("/v1/responses", responses)),
        ("anthropic", serving("/v1/messages", anthropic)),
    ];
    for (backend, mock) in mocks {
        let folder = Folder::new();
        folder.ok(&format!("{} --backend {backend}", bench(&mock)));
        assert_eq!(totals(&folder), [Some(4.0), Some(84.0), Some(12.0)], "{backend}");
        let (run, records) = (folder.last_run(), folder.runs()[0].records().unwrap());
        assert_metric(&run, "median_ttft_ms", 200.0..=1e4);
        assert_metric(&run, "total_cached_tokens", 4.0..=4.0);
        assert!(
            records.iter().all(|one| one.chunks.len() == 3 && one.first_answer > one.ttft()),
            "{records:?}"
        );

        folder.ok(&format!("{} --backend {backend} --no-streaming", bench(&mock)));
        assert_eq!(totals(&folder), [Some(4.0), Some(84.0), Some(12.0)], "{backend}");
        assert_eq!(folder.last_run().metric("bad_reply_rate"), Some(0.0));
    }
}

#[test]
fn anthropics_system_prompt_and_version_go_where_it_wants_them() {
    let (folder, mock) = (Folder::new(), serving("/v1/messages", anthropic));
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]);
    folder.write("rows.jsonl", json!({"messages": messages}).to_string());
    let data = "--dataset-name custom --dataset-path rows.jsonl --output-len 3 --no-salt";
    folder.ok(&format!("loadgen serve-bench --base-url {}/v1/messages {data}", mock.url));
    let sent = mock.load().pop().unwrap();
    assert_eq!((&sent.body["system"], &sent.body["messages"]), (&json!("Be brief."), &json!([messages[1]])));
    assert!(sent.headers.contains("anthropic-version: 2023-06-01"));
}

#[test]
fn embeddings_and_rerank_have_a_latency_and_no_figure_of_output() {
    let embeds =
        |_: &Request| json(200, json!({"data": [{"embedding": [0.0, 0.5]}], "usage": {"prompt_tokens": 21}}));
    let ranks = |_: &Request| {
        json(200, json!({"results": [{"relevance_score": 0.2}], "usage": {"total_tokens": 21}}))
    };
    for (backend, mock) in [
        ("openai-embeddings", serving("/v1/embeddings", embeds)),
        ("vllm-rerank", serving("/v1/rerank", ranks)),
    ] {
        let folder = Folder::new();
        let summary = folder.ok(&format!("{} --backend {backend}", bench(&mock))).stdout;
        assert_eq!(totals(&folder), [Some(4.0), Some(84.0), None], "{backend}");
        assert!(summary.contains("Median E2EL") && summary.contains("Total token throughput"), "{summary}");
        assert!(
            !["TTFT", "TPOT", "Output token", "Bad reply"].iter().any(|title| summary.contains(title)),
            "{summary}"
        );
        let sent = mock.all().into_iter().rfind(|request| request.body.is_object()).unwrap().body;
        assert!(
            ["stream", "max_tokens", "temperature"].iter().all(|field| sent.get(field).is_none()),
            "{sent}"
        );
        folder
            .run(&format!("{} --backend {backend} --top-p 0.5", bench(&mock)))
            .exits(2)
            .says("generates no text");
    }
    let zeros = serving("/v1/embeddings", |_| json(200, json!({"data": [{"embedding": [0.0, 0.0]}]})));
    Folder::new().run(&format!("{} --backend openai-embeddings", bench(&zeros))).exits(2).says("all zeros");
}

#[test]
fn an_error_event_or_a_cut_reply_is_a_failure() {
    let failing =
        |_: &Request| Answer(200, vec![event(json!({"type": "error", "error": {"message": "overloaded"}}))]);
    let cut =
        |_: &Request| Answer(200, vec![Step::Send(r#"{"choices": [{"text": "so"#.into()), Step::HangUp]);
    for (flags, mock, message) in [
        ("--backend anthropic", serving("/v1/messages", failing), "overloaded"),
        ("--backend openai-responses", serving("/v1/responses", failing), "overloaded"),
        ("--no-streaming", serving("/v1/completions", cut), "stream cut short"),
    ] {
        Folder::new().run(&format!("{} {flags}", bench(&mock))).exits(2).says(message);
    }
}

#[test]
fn whole_replies_have_no_ttft_so_their_latency_decides_a_comparison() {
    let (folder, load) =
        (Folder::new(), "--no-streaming --input-len 16 --output-len 4 --num-prompts 5 --format json");
    let ab = |delay| {
        format!("loadgen ab --base-cmd '{}' --candidate-cmd '{}' {load}", server("400"), server(delay))
    };
    let diff = folder.run(&ab("900")).exits(1).json();
    assert!(
        diff["scenarios"][0]["deciding"].as_array().unwrap().contains(&json!("median_e2el_ms")),
        "{diff:#}"
    );
    assert!(!format!("{}{}", diff["metrics"], diff["warnings"]).to_lowercase().contains("ttft"), "{diff:#}");
    assert_eq!(folder.last_run().scenario.streaming, Some(false));
    folder.run("loadgen serve-bench --no-streaming --goodput ttft:100").exits(2).says("has no TTFT or TPOT");
}
