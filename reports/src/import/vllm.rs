//! The JSON of vLLM's three benchmarks, and of the clients that grew out of its serving one.

use anyhow::{Context, Result, ensure};
use formats::pattern;
use runs::metrics::*;
use runs::{Kind, Run, Server, Status, Tool};
use serde_json::Value;

use super::json::{items, number, scalar, scalars};
use super::plain;
use super::requests::{self, Request};
use super::{Draft, arguments};

/// `None` if `result` is none of them.
pub fn read(result: &Value) -> Result<Option<Draft>> {
    let has = |key: &str| result.get(key).is_some();
    let is_speed = |key: &String| {
        Metric::named(&our_name(key)).is_some_and(|metric| !metric.unit.is_empty() && metric.better.is_some())
    };
    let mut draft = if has("avg_latency") && !has("completed") {
        latency(result)
    } else if has("requests_per_second") && !has("completed") {
        throughput(result)
    } else if scalars(result).keys().any(is_speed) {
        serving(result)?
    } else {
        return Ok(None);
    };
    arguments::apply(&scalars(result), &mut draft.run);
    draft.date = result["date"].as_str().and_then(plain::date);
    if let Some(ours) = result.get("servemark") {
        our_own(ours, &mut draft.run).context("its servemark field is damaged; save it again")?;
    }
    Ok(Some(draft))
}

/// What `loadgen --save-result` adds to vLLM's keys.
fn our_own(ours: &Value, run: &mut Run) -> Result<()> {
    run.tool = Tool { name: "servemark".into(), version: scalar(&ours["version"]) };
    let api = run.scenario.api.take();
    run.scenario = serde_json::from_value(ours["scenario"].clone())?;
    run.scenario.api = run.scenario.api.take().or(api);
    run.workload.plan_hash = scalar(&ours["plan_hash"]);
    run.status = if ours["partial"] == true { Status::Partial } else { Status::Complete };
    if let Some(costs) = &run.scenario.emulated_gpu {
        run.server.settings.insert(runs::Server::EMULATED_GPU.into(), costs.clone());
    } else if ours["simulated"] == true {
        run.server.settings.insert("device".into(), "sim".into());
    }
    run.client = serde_json::from_value(ours["client"].clone())?;
    run.workload.slos = serde_json::from_value(ours["slos"].clone())?;
    Ok(())
}

fn latency(result: &Value) -> Draft {
    let mut draft = Draft::new("vllm", Kind::Latency);
    draft.set(AVG_LATENCY, number(&result["avg_latency"]));
    for (percent, seconds) in result["percentiles"].as_object().into_iter().flatten() {
        draft.set(format!("p{percent}_batch_ms"), number(seconds).map(|seconds| seconds * 1e3));
    }
    let batch = |seconds| Request { ttft: number(seconds), ..Request::default() };
    requests::keep(&mut draft, items(&result["latencies"]).iter().map(batch).collect());
    if !draft.records.is_empty() {
        draft.note("each record stands for a whole batch, and its one chunk for the batch's end.");
    }
    draft
}

fn throughput(result: &Value) -> Draft {
    let mut draft = Draft::new("vllm", Kind::Throughput);
    let names = [
        (DURATION, "elapsed_time"),
        (COMPLETED, "num_requests"),
        (REQUEST_THROUGHPUT, "requests_per_second"),
        (TOTAL_THROUGHPUT, "tokens_per_second"),
    ];
    names.into_iter().for_each(|(ours, theirs)| draft.set(ours, number(&result[theirs])));
    draft
}

fn serving(result: &Value) -> Result<Draft> {
    let mut draft = Draft::new(tool(result), Kind::Serving);
    // What is neither a figure nor part of the scenario was added by the user, or by a sweep.
    let not_metadata = pattern!(
        "^(?:date|label|endpoint_type|model_id|tokenizer_id|num_prompts|request_rate|burstiness|max_concurrency|\
         dataset_name|rtfx|elapsed_time|num_requests|.*_per_second|concurrency|accept_length|max_output_tokens_per_s|(?:total|random|sharegpt|probe|\
         spec_decode)_.*|.*_ms|.*throughput.*)$"
    );
    for (key, value) in result.as_object().into_iter().flatten() {
        let name = our_name(key);
        if Metric::named(&name).is_some() {
            ensure!(value.is_null() || number(value).is_some(), "its {key} is not a number; save it again");
            draft.set(&name, number(value));
        } else if !not_metadata.is_match(key) {
            draft.run.metadata.extend(scalar(value).map(|value| (key.clone(), value)));
        }
    }
    let server = &mut draft.run.server;
    server.settings = scalars(&result["server_info"]);
    server.version = server.settings.remove("version");
    server.settings.retain(|name, _| Server::is_setting(name));
    requests::keep(&mut draft, requests(result));
    if result["ttfts"].is_array() && !result["itls"].is_array() {
        draft.note("the per-request lists have no `itls`, and were left out.");
    }
    let completed = draft.records.iter().filter(|record| record.completed()).count() as f64;
    if !draft.records.is_empty() && draft.run.metric(COMPLETED).is_some_and(|count| count != completed) {
        draft.records.clear();
        draft.note("the per-request lists do not agree with the count of successes, and were left out.");
    }
    if !draft.records.is_empty() && draft.run.metric(FAILED).is_none() {
        draft.set(FAILED, Some(draft.records.len() as f64 - completed));
    }
    Ok(draft)
}

fn tool(result: &Value) -> &'static str {
    let has = |key: &str| result.get(key).is_some();
    if has("total_output_tokens_retokenized") || has("median_e2e_latency_ms") {
        "sglang"
    } else if has("max_model_len") && has("input_throughput") && has("rtfx") {
        "vllm-bench"
    } else {
        "vllm"
    }
}

/// Some versions of vLLM wrote the key `request_goodput:`, and SGLang has names of its own.
fn our_name(key: &str) -> String {
    let key = key.trim_end_matches(':');
    if key == "total_throughput" {
        TOTAL_THROUGHPUT.metric().name
    } else {
        key.replace("_e2e_latency_", "_e2el_")
    }
}

/// The per-request lists, which are in seconds.
fn requests(result: &Value) -> Vec<Request> {
    let request = |(place, ttft): (usize, &Value)| {
        let at = |key: &str| &result[key][place];
        let (ttft, output) = (number(ttft), number(at("output_lens")));
        let stated = at("errors").as_str().filter(|error| !error.is_empty());
        let silent = ttft.is_none_or(|ttft| ttft == 0.0) && output.is_none_or(|tokens| tokens == 0.0);
        Request {
            start: number(at("start_times")),
            ttft,
            gaps: items(at("itls")).iter().filter_map(number).collect(),
            only_ends: false,
            input: number(at("input_lens")),
            output,
            error: stated.or(silent.then_some("no output")).map(Into::into),
        }
    };
    let has_gaps = result["itls"].is_array();
    items(&result["ttfts"]).iter().enumerate().filter(|_| has_gaps).map(request).collect()
}
