//! Mocks that answer as the source of SGLang, TensorRT-LLM and vLLM says. None of those servers runs here.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::Folder;
use crate::mock::{Answer, Mock, Request, Step, bench, event, finish, json, lines};

fn text(body: String) -> Option<Answer> {
    Some(Answer(200, vec![Step::Send(body)]))
}

fn sglang(request: &Request) -> Option<Answer> {
    let model = |id: &str, parent: Value| json!({"id": id, "owned_by": "sglang", "parent": parent, "max_model_len": 4096});
    match request.path.as_str() {
        "/v1/models" => {
            Some(json(200, json!({"data": [model("base", Value::Null), model("sql", "base".into())]})))
        }
        "/server_info" => Some(json(200, json!({"version": "1.0.1", "max_req_len": 100}))),
        "/model_info" => Some(json(200, json!({"model_path": "base"}))),
        "/ready" => text(String::new()),
        "/v1/rerank" => {
            Some(json(200, json!([{"score": 0.5, "index": 0, "meta_info": {"prompt_tokens": 20}}])))
        }
        _ => None,
    }
}

fn was_asked(mock: &Mock, path: &str) -> bool {
    mock.all().iter().any(|request| request.path.starts_with(path))
}

#[test]
fn sglang_is_asked_for_an_adapter_by_its_base_and_never_for_its_slow_health() {
    for flags in ["--lora-modules sql", "--model sql"] {
        let mock = Mock::start(sglang);
        Folder::new().ok(&format!("{} {flags}", bench(&mock)));
        assert_eq!(mock.load().iter().filter(|request| request.body["model"] == "base:sql").count(), 4);
        assert!(mock.all().iter().all(|request| request.path != "/health"));
    }
}

#[test]
fn sglangs_limit_is_that_of_its_cache_and_its_rerank_is_a_bare_list() {
    let mock = Mock::start(sglang);
    let folder = Folder::new();
    folder.run(&format!("{} --random-input-len 200", bench(&mock))).exits(2).says("context of 100 tokens");
    folder.ok(&format!("{} --backend vllm-rerank", bench(&mock)));
    assert_eq!(folder.last_run().metric("completed"), Some(4.0));
}

#[test]
fn sglangs_cache_with_no_hit_has_a_rate_of_zero() {
    let tokens = AtomicU64::new(0);
    let mock = Mock::start(move |request| match request.path.as_str() {
        "/metrics" => text(format!("sglang:prompt_tokens_total {}\n", tokens.fetch_add(100, Relaxed))),
        _ => sglang(request),
    });
    let folder = Folder::new();
    folder.ok(&bench(&mock));
    assert_eq!(folder.last_run().metric("prefix_cache_hit_rate"), Some(0.0));
}

#[test]
fn tensorrt_llm_has_its_metrics_elsewhere_and_is_told_where_to_write_its_trace() {
    let mock = Mock::start(|request| match request.path.as_str() {
        "/v1/models" => Some(json(200, json!({"data": [{"id": "m", "owned_by": "tensorrt_llm"}]}))),
        "/prometheus/metrics" => text("trtllm_num_requests_waiting 7\n".into()),
        "/start_profile" => {
            let trace = json!([{"ph": "X", "cat": "kernel", "name": "gemm", "ts": 0, "dur": 8000}]);
            std::fs::write(
                format!("{}/rank-0.json", request.body["output_dir"].as_str()?),
                trace.to_string(),
            )
            .ok()?;
            text(String::new())
        }
        "/stop_profile" => text(String::new()),
        _ => None,
    });
    let folder = Folder::new();
    folder.ok(&format!("{} --profile --label a", bench(&mock)));
    assert_eq!(folder.last_run().server.samples[0].waiting, Some(7.0));
    let diff = folder.ok("report profile-diff a a --format json").json();
    assert_eq!(diff["profiles"][0]["functions"][0]["base"], 2.0);
}

#[test]
fn images_are_salted_unless_their_caches_were_reset_too() {
    for resets_images in [true, false] {
        let mock = Mock::start(move |request| {
            let resets = request.path.starts_with("/reset_prefix")
                || (resets_images && request.path.starts_with("/reset_"));
            if resets { text(String::new()) } else { None }
        });
        let folder = Folder::new();
        let images = "--dataset-name random-mm --random-mm-bucket-config '{(8, 8, 1): 1}'";
        folder.ok(&format!("{} {images} --reset-prefix-cache", bench(&mock)));
        assert!(was_asked(&mock, "/reset_mm_cache") && was_asked(&mock, "/reset_encoder_cache"));
        assert_eq!(folder.last_run().workload.salt.is_none(), resets_images);
    }
}

#[test]
fn a_tool_call_goes_into_the_history_with_a_result_or_as_text_if_it_was_cut_off() {
    let call = json!({"id": "c1", "type": "function", "function": {"name": "save", "arguments": "{}"}});
    let whole = json!([{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "", "tool_call_id": "c1"}]);
    let cut_off = json!([{"role": "assistant", "content": "save{x"}]);
    for (last_piece, history) in [("}", whole), ("x", cut_off)] {
        let mock = Mock::start(move |request| {
            let piece = |call: Value| event(json!({"choices": [{"delta": {"tool_calls": [call]}}]}));
            let first =
                piece(json!({"index": 0, "id": "c1", "function": {"name": "save", "arguments": "{"}}));
            let last = piece(json!({"index": 0, "function": {"arguments": last_piece}}));
            request.is_load().then(|| Answer(200, vec![first, last, finish("tool_calls")]))
        });
        let folder = Folder::new();
        folder.write("turns.jsonl", lines(&[json!({"turns": ["save it", "again"], "output_tokens": 3})]));
        folder.ok(&format!("loadgen serve-bench --base-url {} --dataset-path turns.jsonl", mock.url));
        let messages = mock.load()[1].body["messages"].as_array().unwrap().clone();
        assert_eq!(json!(messages[1..messages.len() - 1]), history);
    }
}

#[test]
fn a_batch_of_embeddings_has_texts_of_the_length_that_was_asked_for() {
    let mock = Mock::start(|request| {
        let texts =
            request.body["input"].as_array().cloned().unwrap_or(vec![request.body.get("input")?.clone()]);
        let words: usize = texts.iter().map(|text| text.as_str().unwrap().split(' ').count()).sum();
        let vectors: Vec<_> =
            (0..texts.len()).map(|index| json!({"index": index, "embedding": [1, words + index]})).collect();
        Some(json(200, json!({"data": vectors, "usage": {"prompt_tokens": words}})))
    });
    let folder = Folder::new();
    folder.ok(&format!("{} --backend openai-embeddings --random-batch-size 3", bench(&mock)));
    assert_eq!(
        mock.all().iter().filter(|request| request.body["input"].as_array().map(Vec::len) == Some(3)).count(),
        4
    );
    assert_eq!(folder.last_run().metric("total_input_tokens"), Some(4.0 * 3.0 * 20.0));
    folder.run(&format!("{} --random-batch-size 3", bench(&mock))).exits(2).says("openai-embeddings");
}

#[test]
fn py_spy_gets_another_pass_at_a_lower_rate_when_it_falls_behind() {
    let folder = Folder::new();
    let script = r#"#!/bin/sh
while [ "$1" ]; do case $1 in -r) rate=$2 ;; -o) out=$2 ;; esac; shift; done
trap 'echo "main;work $((4 * rate))" > "$out"; exit' INT
echo "Sampling process $rate times a second"
[ "$rate" -gt 100 ] && echo "1.20s behind in sampling, results may be inaccurate"
while :; do sleep 0.05; done
"#;
    folder.write("bin/py-spy", script);
    let mock = Mock::start(|_| None);
    let python = "python3 -c 'import time; print(flush=True); time.sleep(30)' > started 2>&1 &";
    let wait = "until [ -s started ]; do sleep 0.05; done";
    let profile = format!("PATH=$PWD/bin:$PATH {} --server-pid $! --profile --label a", bench(&mock));
    folder
        .ok(&format!("chmod +x bin/py-spy; {python} {wait}; {profile}; kill $!"))
        .says("fell behind at 199");
    let diff = folder.ok("report profile-diff a a --format json").json();
    assert_eq!(diff["profiles"][0]["functions"][0]["base"].as_f64().unwrap().round(), 1000.0);
}
