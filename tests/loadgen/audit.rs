//! What the server counted is held against what was sent and received, and a file's rows reach the wire.

use serde_json::json;

use crate::mock::{Answer, Mock, Request, Step, bench, event, finish, json, word};
use crate::{Folder, assert_metric};

/// A server that streams 40 words a millisecond apart, and then says that it counted these tokens.
fn counting(prompt_tokens: u32, completion_tokens: u32) -> Mock {
    Mock::start(move |request| {
        let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens});
        let words = (0..40).flat_map(|_| [word(), Step::Pause(1)]);
        let ending = [finish("length"), event(json!({"choices": [], "usage": usage}))];
        request.is_load().then(|| Answer(200, words.chain(ending).collect()))
    })
}

#[test]
fn a_count_that_is_off_is_named_in_either_direction() {
    let run = |mock: Mock, output_len| {
        let folder = Folder::new();
        (folder.ok(&format!("{} --input-len 512 --output-len {output_len}", bench(&mock))), folder.last_run())
    };
    run(counting(128, 40), 40)
        .0
        .says("counted 512 tokens in 4 prompts that we sent with 2048. It may have cut");
    run(counting(2000, 40), 40).0.says("It may add");
    run(counting(512, 40), 30).0.says("more output tokens than were asked for in 4 requests");

    let (ran, false_count) = run(counting(512, 1), 40);
    assert!(!ran.says("contradicts what it streamed in 4 requests").stdout.contains("--ignore-eos"));
    assert_eq!(["median_tpot_ms", "output_throughput"].map(|name| false_count.metric(name)), [None, None]);
}

#[test]
fn a_buffered_stream_has_no_tpot_and_says_why() {
    let mock = Mock::start(|request| {
        let Answer(status, steps) = request.is_load().then(|| request.stream(0))?;
        let whole =
            steps.into_iter().filter_map(|step| if let Step::Send(text) = step { Some(text) } else { None });
        Some(Answer(status, vec![Step::Pause(200), Step::Send(whole.collect())]))
    });
    let folder = Folder::new();
    folder.ok(&format!("{} --output-len 20", bench(&mock))).says("a proxy that buffers");
    assert_eq!(folder.last_run().metric("median_tpot_ms"), None);
}

#[test]
fn a_rows_fields_and_a_sessions_delay_reach_the_server() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    let row = |text, delay| json!({"session_id": 1, "text": text, "delay": delay, "temperature": 0.5, "max_tokens": 3});
    folder.write("s.jsonl", format!("{}\n{}", row("one", 0), row("two", 400)));
    folder.ok(&format!(
        "loadgen serve-bench --base-url {} --dataset-name custom --dataset s.jsonl --num-prompts -1",
        mock.url
    ));
    let sent = |request: &Request| {
        (request.body["messages"].as_array().unwrap().len(), request.body["temperature"].clone())
    };
    assert_eq!(mock.load().iter().map(sent).collect::<Vec<_>>(), [(1, json!(0.5)), (3, json!(0.5))]);
    assert_metric(&folder.last_run(), "duration", 0.4..=60.0);
}

#[test]
fn a_history_of_replies_that_were_all_reasoning_is_named() {
    let thought = event(json!({"choices": [{"delta": {"reasoning_content": "hm"}}]}));
    let mock = Mock::start(move |request| {
        request.is_load().then(|| Answer(200, vec![thought.clone(), finish("length")]))
    });
    let folder = Folder::new();
    folder.write("t.jsonl", r#"{"turns": ["one", "two"]}"#);
    let replay =
        format!("loadgen serve-bench --base-url {} --dataset-name custom --dataset t.jsonl", mock.url);
    folder.ok(&replay).says("1 turn followed a reply that had no answer");
}

#[test]
fn lengths_that_were_estimated_are_another_scenario() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    let turns = json!([{"from": "human", "value": "a b c d"}, {"from": "gpt", "value": "w x y z"}]);
    folder.write("s.json", json!([{"conversations": turns}]).to_string());
    folder.ok(&format!("loadgen serve-bench --base-url {} --dataset s.json", mock.url));
    assert!(folder.last_run().scenario.input_len.unwrap().to_string().ends_with("(estimated)"));
}

#[test]
fn a_gateways_habits_are_met() {
    let mock = Mock::start(|request| match (request.path.as_str(), request.max_tokens()) {
        ("/health/liveliness", _) => Some(json(200, json!("I'm alive!"))),
        (_, Some(..16)) => Some(json(400, json!({"error": "max_tokens must be at least 16"}))),
        _ => None,
    });
    Folder::new().ok(&format!("{} --output-len 20", bench(&mock)));
    assert!(mock.all().iter().all(|request| request.path != "/health"));
    assert!(mock.load().iter().all(|request| request.body["ignore_eos"] == true));

    let moved = Mock::start(|request| request.max_tokens().map(|_| Answer(307, Vec::new())));
    Folder::new().run(&bench(&moved)).exits(2).says("HTTP 307").says("the address that it leads to");
    let refusal = event(json!({"error": "Input validation error: `temperature` must be strictly positive"}));
    let tgi = Mock::start(move |request| {
        request.body.get("temperature").map(|_| Answer(200, vec![refusal.clone()]))
    });
    Folder::new().ok(&bench(&tgi)).says("refuses `temperature`");
}

#[test]
fn a_pasted_command_works_or_is_told_what_differs() {
    let (mock, folder) = (Mock::start(|_| None), Folder::new());
    let ratios = r#"--random-input 100 --random-range-ratio '{"input": 0.8, "output": 0}'"#;
    folder
        .ok(&format!("{} {ratios} --result-dir out", bench(&mock)))
        .says("80% to 100%")
        .says("without --save-result");
    assert_eq!(folder.last_run().scenario.input_len.unwrap().to_string(), "20-180");
    let saved = format!("{} --metadata label=x --save-detailed --result-filename r.json", bench(&mock));
    folder.ok(&saved).says("takes the place of --metadata label");
    let result = folder.json("r.json");
    assert!(result["endpoint_type"] == "openai" && result["latencies"][3].is_f64());
    assert!(result["max_output_tokens_per_s"].as_f64() >= Some(3.0));
}
