//! The script that `report bundle` writes sends the very requests that were measured.

use std::collections::BTreeSet;

use serde_json::json;

use crate::mock::{Mock, json};
use crate::{Folder, apis};

/// A request with stop strings waits `stop_ms` for its first token.
fn server_of_every_api(stop_ms: u64) -> Mock {
    Mock::start(move |request| match request.path.as_str() {
        "/v1/responses" => Some(apis::responses(request)),
        "/v1/messages" => Some(apis::anthropic(request)),
        "/v1/embeddings" => Some(json(200, json!({"data": [{"embedding": [0.1, 0.5]}]}))),
        "/v1/rerank" => Some(json(200, json!({"results": [{"index": 0, "relevance_score": 0.2}]}))),
        _ if request.is_load() && request.body["stop"].is_array() => Some(request.stream(stop_ms)),
        _ if request.is_load() => Some(request.stream(100)),
        _ => None,
    })
}

fn plan_hashes(folder: &Folder) -> BTreeSet<String> {
    folder.runs().into_iter().map(|stored| stored.run.workload.plan_hash.unwrap()).collect()
}

/// Compares two servers under `load`, and then runs the bundle's script in another folder.
#[track_caller]
fn assert_repeats(load: &str) {
    let base = server_of_every_api(100);
    let candidate = server_of_every_api(1000);
    let limits = "--max-pairs 1 --no-reply-check";
    let ours = Folder::new();
    let sides = format!("--base-url {} --candidate-url {}", base.url, candidate.url);
    ours.run(&format!("loadgen ab {sides} --base-label old --label new --num-prompts 4 {limits} {load}"));
    ours.ok("report bundle old new --out upstream");

    let script = ours.read("upstream/repeat.sh");
    let script = script.replace("BASE_URL", &base.url).replace("CANDIDATE_URL", &candidate.url);
    let theirs = Folder::new();
    let ran = theirs.run(&script.replace("loadgen explain", &format!("loadgen ab {limits}")));
    assert_eq!(plan_hashes(&theirs), plan_hashes(&ours), "{script}\n{}", ran.stderr);
}

#[test]
fn features_and_sampling_are_repeated() {
    assert_repeats("--input-len 16 --output-len 1 --features stop+logprobs");
    assert_repeats("--input-len 16 --output-len 3 --random-range-ratio 0.5 --temperature 0.7 --seed 9");
}

#[test]
fn a_mix_is_repeated() {
    let chat = json!({"class": "chat", "weight": 3, "input_len": 10, "output_len": 3});
    let long = json!({"class": "long", "input_len": 90, "output_len": 5});
    assert_repeats(&format!("--mix '{chat}' --mix '{long}'"));
}

#[test]
fn a_ramp_is_repeated() {
    let ramp = "--ramp-up-strategy linear --ramp-up-start-rps 20 --ramp-up-end-rps 80";
    assert_repeats(&format!("--input-len 16 --output-len 3 --burstiness 0.5 {ramp}"));
}

#[test]
fn every_api_is_repeated() {
    for backend in ["openai", "openai-chat", "openai-responses", "anthropic"] {
        assert_repeats(&format!("--input-len 16 --output-len 3 --backend {backend}"));
    }
    assert_repeats("--input-len 16 --output-len 3 --backend anthropic --no-streaming");
    for backend in ["openai-embeddings", "vllm-rerank"] {
        assert_repeats(&format!("--input-len 16 --backend {backend}"));
    }
}
