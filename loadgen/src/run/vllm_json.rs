//! A run in the JSON that vLLM's benchmarks write, for the scripts that read that.

use std::collections::BTreeMap;
use std::time::Duration;

use runs::{Amount, Kind, Record, Run, Status};
use serde_json::{Map, Value, json};

/// vLLM's name for a result file.
pub fn file_name(run: &Run) -> String {
    let scenario = &run.scenario;
    let cap = scenario
        .max_concurrency
        .and_then(Amount::finite)
        .map_or(String::new(), |cap| format!("-concurrency{cap}"));
    let model = scenario.model.as_deref().and_then(|model| model.rsplit('/').next()).unwrap_or_default();
    let shard = run.shard.map_or(String::new(), |shard| format!("-shard{}", shard.index()));
    let name = format!(
        "{}-{}qps{cap}-{model:.80}-{}{shard}.json",
        run.label,
        scenario.request_rate.unwrap_or(Amount::INFINITE),
        date(run)
    );
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.+".contains(c), "_")
}

/// The keys of `metadata` that the result has a value of its own for.
pub fn overwritten_keys<'a>(
    run: &'a Run,
    result: &'a Map<String, Value>,
) -> impl Iterator<Item = &'a String> {
    run.metadata.iter().filter(|&(key, value)| result[key] != value.as_str()).map(|(key, _)| key)
}

pub fn result(run: &Run, records: &[Record], detailed: bool) -> Map<String, Value> {
    let about = json!({
        "date": date(run),
        "endpoint_type": run.scenario.api,
        "backend": run.scenario.api,
        "label": run.label,
        "model_id": run.scenario.model,
        "tokenizer_id": run.workload.tokenizer,
        "num_prompts": run.workload.num_prompts,
        "request_rate": run.scenario.request_rate,
        "burstiness": run.scenario.burstiness,
        "max_concurrency": run.scenario.max_concurrency.and_then(Amount::finite).map(|cap| cap as u64),
        // This key is our own. It holds what a reader must not miss, and what a comparison needs.
        "servemark": {
            "version": run.tool.version,
            "run_id": run.id,
            "scenario": run.scenario,
            "plan_hash": run.workload.plan_hash,
            "partial": run.status == Status::Partial || run.shard.is_some(),
            "shard": run.shard,
            "simulated": run.server.is_simulated(),
            "client_bottleneck": run.client_bottleneck(),
            "client": run.client,
            "slos": run.workload.slos,
            "notices": reports::summary::notices(run),
        },
    });
    let mut result: Map<_, _> =
        run.metadata.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
    result.extend(run.metrics.keys().map(|name| (name.clone(), figure(run, name))));
    for part in [about, keys_for_kind(run, records), if detailed { details(records) } else { Value::Null }] {
        if let Value::Object(fields) = part {
            result.extend(fields);
        }
    }
    result
}

fn date(run: &Run) -> String {
    run.started_at.strftime("%Y%m%d-%H%M%S").to_string()
}

/// A metric, with a count as a whole number.
fn figure(run: &Run, name: &str) -> Value {
    let is_count = runs::metrics::Metric::named(name).is_some_and(|metric| metric.unit.is_empty());
    let number =
        |value: f64| if is_count && value.fract() == 0.0 { (value as u64).into() } else { value.into() };
    run.metric(name).map_or(Value::Null, number)
}

/// The keys that only one of vLLM's three benchmarks has.
fn keys_for_kind(run: &Run, records: &[Record]) -> Value {
    match run.scenario.kind {
        Kind::Serving | Kind::Capacity => json!({"max_output_tokens_per_s": busiest_second(records)}),
        Kind::Latency => {
            let seconds = |name: &str| run.metric(format!("{name}_batch_ms")).map(|ms| ms / 1e3);
            json!({"percentiles": {"50": seconds("median"), "90": seconds("p90"), "99": seconds("p99")}})
        }
        Kind::Throughput => json!({
            "elapsed_time": figure(run, "duration"),
            "num_requests": figure(run, "completed"),
            "total_num_tokens": run.metric("total_input_tokens").zip(run.metric("total_output_tokens")).map(|(a, b)| (a + b) as u64),
            "requests_per_second": figure(run, "request_throughput"),
            "tokens_per_second": figure(run, "total_token_throughput"),
        }),
    }
}

/// The most streamed chunks that came in one second of the run, which is what vLLM counts.
fn busiest_second(records: &[Record]) -> Option<f64> {
    let mut seconds = BTreeMap::<u64, f64>::new();
    for record in records.iter().filter(|record| record.completed() && !record.not_streamed) {
        record
            .chunks
            .iter()
            .for_each(|time| *seconds.entry((record.sent + time).as_secs()).or_default() += 1.0);
    }
    seconds.into_values().reduce(f64::max)
}

fn details(records: &[Record]) -> Value {
    let each = |value: fn(&Record) -> Value| records.iter().map(value).collect::<Value>();
    json!({
        "input_lens": each(|record| record.tokens.input.into()),
        "output_lens": each(|record| record.completed().then_some(record.tokens.output).into()),
        "start_times": each(|record| record.sent.as_secs_f64().into()),
        "ttfts": each(|record| record.ttft().as_ref().map(Duration::as_secs_f64).into()),
        "latencies": each(|record| record.e2el().as_ref().map(Duration::as_secs_f64).into()),
        "itls": each(|record| record.itls().map(|gap| gap.as_secs_f64()).collect()),
        "errors": each(|record| match record.failure() {
            Some((cause, message)) => format!("{cause}: {message}").into(),
            None => if record.completed() { "" } else { "interrupted" }.into(),
        }),
    })
}
