//! Servers that differ in what they take and what they tell.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::mock::{Answer, Mock, Step, bench, event, finish, json, word};
use crate::{Folder, assert_metric, assert_says};

#[test]
fn https_works_with_a_trusted_certificate_only() {
    let ((mock, certificate), folder) = (Mock::secure(), Folder::new());
    folder.write("ca.pem", certificate);
    folder.write("other.pem", Mock::secure().1);
    assert_says(&folder.run(&format!("SSL_CERT_FILE=other.pem {}", bench(&mock))).stderr, "--ca-cert");
    folder.ok(&format!(
        "SSL_CERT_FILE=ca.pem {} --backend openai-chat --random-input-len 131072",
        bench(&mock)
    ));
    assert_metric(&folder.last_run(), "total_input_tokens", 524_288.0..=524_288.0);
}

#[test]
fn an_old_server_that_rejects_a_field_without_naming_it_keeps_the_others() {
    for (unknown, known) in [("stream_options", "ignore_eos"), ("ignore_eos", "stream_options")] {
        let mock = Mock::start(move |request| {
            request.body.get(unknown).map(|_| json(400, json!({"message": "extra inputs"})))
        });
        let ran = Folder::new().ok(&format!("{} --ignore-eos", bench(&mock)));
        assert!(mock.load().iter().all(|request| request.body.get(known).is_some() && request.body.get("temperature").is_some()));
        assert_says(&ran.stdout, &format!("the server refuses `{unknown}`"));
        assert_eq!(ran.stdout.contains("are estimated."), unknown == "stream_options");
    }
}

#[test]
fn a_reasoning_model_gets_max_completion_tokens() {
    let refusal =
        json!({"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}});
    let mock = Mock::start(move |request| request.body.get("max_tokens").map(|_| json(400, refusal.clone())));
    Folder::new().ok(&format!("{} --endpoint /v1/chat/completions", bench(&mock)));
    assert!(
        mock.load()
            .iter()
            .all(|request| request.body["max_completion_tokens"] == 3 && request.body["messages"].is_array())
    );
}

#[test]
fn output_tokens_are_what_came_and_never_what_was_asked() {
    let usage = event(
        json!({"usage": {"prompt_tokens": 20, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 16}}}),
    );
    let mock = Mock::start(move |request| {
        request.is_load().then(|| Answer(200, vec![word(), word(), finish("stop"), usage.clone()]))
    });
    let folder = Folder::new();
    let ran = folder.ok(&format!("{} --random-output-len 50", bench(&mock)));
    assert_metric(&folder.last_run(), "total_output_tokens", 8.0..=8.0);
    assert_says(&ran.stdout, "4 requests stopped short");
    assert_says(&ran.stdout, "80% of the input tokens came from the server's prefix cache");
}

#[test]
fn the_tokenizer_is_found_from_the_models_root_and_counts_when_the_server_does_not() {
    let folder = Folder::new();
    let letters: serde_json::Map<_, _> =
        ('A'..='z').chain([' ']).zip(0..).map(|(c, id)| (c.into(), json!(id))).collect();
    let tokenizer = json!({"model": {"type": "BPE", "vocab": letters, "merges": []}});
    folder.write("tokenizer.json", tokenizer.to_string());
    let models = json!({"data": [{"id": "alias", "root": folder.file("")}]});
    let mock = Mock::start(move |request| match request.max_tokens() {
        Some(_) => Some(Answer(200, vec![word(), finish("stop")])),
        None => (request.path == "/v1/models").then(|| json(200, models.clone())),
    });
    let ran = folder.ok(&bench(&mock));
    assert!(
        mock.load().iter().all(|request| request.prompt().len() == 20 && request.body["model"] == "alias")
    );
    assert_metric(&folder.last_run(), "total_output_tokens", 20.0..=20.0);
    assert_says(&ran.stdout, "the server sent no usage for 4 requests");
}

#[test]
fn llama_cpp_is_waited_for_identified_and_asked_not_to_cache() {
    let checks = AtomicUsize::new(0);
    let mock = Mock::start(move |request| match request.path.as_str() {
        "/health" => Some(json(if checks.fetch_add(1, SeqCst) < 3 { 503 } else { 200 }, json!({}))),
        "/props" => {
            Some(json(200, json!({"build_info": "b1234", "default_generation_settings": {"n_ctx": 23}})))
        }
        _ => (checks.load(SeqCst) <= 3).then(|| json(503, json!({"error": "Loading model"}))),
    });
    let folder = Folder::new();
    let ran = folder
        .ok(&format!("{} --reset-prefix-cache --random-range-ratio 0.3 --num-prompts 20", bench(&mock)));
    assert_says(&ran.stdout, "llama.cpp b1234");
    assert_says(&ran.stdout, "did not fit the server's context");
    assert!(mock.load().iter().all(|request| request.body["cache_prompt"] == false));
    assert!(
        folder.runs()[0]
            .records()
            .unwrap()
            .iter()
            .all(|record| record.tokens.input + record.tokens.output <= 23)
    );
}

#[test]
fn each_other_server_gives_its_version_where_it_keeps_it() {
    for (route, version) in
        [("/version", "0.5.4"), ("/info", "3.0.1"), ("/api/version", "0.9.0"), ("/server_info", "0.4.6")]
    {
        let mock = Mock::start(move |request| {
            (request.path == route).then(|| json(200, json!({"version": version})))
        });
        let folder = Folder::new();
        folder.ok(&bench(&mock));
        assert_eq!(folder.last_run().label, version);
    }
}

#[test]
fn the_servers_metrics_are_sampled_and_counters_start_from_the_run() {
    let preemptions = AtomicUsize::new(100);
    let mock = Mock::start(move |request| match request.path.as_str() {
        "/metrics" => {
            let text = format!(
                "vllm:num_requests_waiting 7\nvllm:num_preemptions_total {}\n",
                preemptions.load(SeqCst)
            );
            Some(Answer(200, vec![Step::Send(text)]))
        }
        _ => request.is_load().then(|| {
            preemptions.store(102, SeqCst);
            request.stream(1500)
        }),
    });
    let folder = Folder::new();
    assert_says(&folder.ok(&bench(&mock)).stdout, "Peak queue:");
    let samples = folder.last_run().server.samples;
    assert_eq!(
        (samples[1].waiting, samples[1].preemptions, samples[1].running),
        (Some(7.0), Some(2.0), None)
    );
}

#[test]
fn vllms_penalties_and_request_ids_reach_the_server() {
    let mock = Mock::start(|_| None);
    let flags = "--min-p 0.1 --presence-penalty -1 --frequency-penalty 0.5 --repetition-penalty 1.2";
    Folder::new().ok(&format!("{} {flags} --request-id-prefix job- --num-warmups 2", bench(&mock)));
    let fields = ["min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"];
    assert_eq!(fields.map(|field| mock.load()[0].body[field].clone()), [0.1, -1.0, 0.5, 1.2]);
    let sent = |id: &str| mock.all().iter().filter(|request| request.headers.contains(id)).count();
    assert_eq!([0, 1, 2, 3].map(|index| sent(&format!("x-request-id: job-{index}"))), [1; 4]);
    assert_eq!(sent("x-request-id"), 4);
}
