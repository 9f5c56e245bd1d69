//! GuideLLM's `benchmarks.json`: one benchmark for each rate of a sweep.

use formats::pattern;
use runs::metrics::*;
use runs::{Amount, Kind, Length, Run};
use serde_json::Value;

use super::json::{first, items, number, scalar};
use super::plain;
use super::requests::{self, Request};
use super::{Draft, MAX_NAME_BYTES};
use crate::text::shortened;

/// Our key, its key, and its unit in milliseconds. Its own TPOT counts the first token, so it is not ours.
const LATENCIES: [(Latency, &str, f64); 3] = [
    (TTFT, "time_to_first_token_ms", 1.0),
    (TPOT, "inter_token_latency_ms", 1.0),
    (E2EL, "request_latency", 1e3),
];
const STATISTICS: [(&str, &str); 6] = [
    ("mean", "/mean"),
    ("median", "/median"),
    ("std", "/std_dev"),
    ("p90", "/percentiles/p90"),
    ("p95", "/percentiles/p95"),
    ("p99", "/percentiles/p99"),
];
const TOTALS: [(Total, &str, &str); 6] = [
    (INPUT_TOKENS, "prompt_token_count", "total_sum"),
    (OUTPUT_TOKENS, "output_token_count", "total_sum"),
    (REQUEST_THROUGHPUT, "requests_per_second", "mean"),
    (GOODPUT, "request_goodput", "mean"),
    (OUTPUT_THROUGHPUT, "output_tokens_per_second", "mean"),
    (TOTAL_THROUGHPUT, "tokens_per_second", "mean"),
];

/// The entries of a report, with or without figures.
pub fn benchmarks(report: &Value) -> &[Value] {
    items(&report["benchmarks"])
}

/// Nothing if `report` is not GuideLLM's.
pub fn read(report: &Value) -> Vec<Draft> {
    let benchmarks = benchmarks(report).iter().filter(|one| one["metrics"]["request_latency"].is_object());
    let version =
        scalar(&report["metadata"]["guidellm_version"]).filter(|version| version.len() <= MAX_NAME_BYTES);
    let shared_lengths = lengths(first(report, &["/config/spec/data/0", "/args/data/0"]));
    let read_one = |benchmark: &Value| {
        let mut draft = draft(benchmark);
        let Run { tool, scenario, .. } = &mut draft.run;
        tool.version.clone_from(&version);
        [scenario.input_len, scenario.output_len] = shared_lengths
            .clone()
            .or_else(|| lengths(&benchmark["request_loader"]["data"]))
            .unwrap_or_default();
        scenario.dataset = scenario.input_len.as_ref().map(|_| "random".into());
        draft
    };
    benchmarks.map(read_one).collect()
}

fn draft(benchmark: &Value) -> Draft {
    let mut draft = Draft::new("guidellm", Kind::Serving);
    let of_successes = |name: &str| &benchmark["metrics"][name]["successful"];
    // Requests that it cut off at the end of its time neither completed nor failed.
    let counts = first(benchmark, &["/metrics/request_totals", "/request_totals"]);
    draft.set(COMPLETED, number(&counts["successful"]));
    draft.set(FAILED, number(&counts["errored"]));
    draft.set(DURATION, number(&benchmark["duration"]));
    TOTALS.into_iter().for_each(|(ours, theirs, key)| draft.set(ours, number(&of_successes(theirs)[key])));
    for (latency, theirs, unit) in LATENCIES {
        for (statistic, pointer) in STATISTICS {
            let value = number(first(of_successes(theirs), &[pointer]));
            draft.set(format!("{statistic}_{}_ms", latency.key), value.map(|value| value * unit));
        }
    }
    draft.note("GuideLLM's ITL is TPOT here. Throughput counts its successful requests only.");
    draft.date = number(&benchmark["start_time"]).and_then(|seconds| plain::epoch(seconds.trunc()));
    describe(benchmark, &mut draft.run);
    let strategy = first(benchmark, &["/config/strategy/type_", "/args/strategy/type_"]);
    if let (Some(name), None) = (strategy.as_str(), draft.run.scenario.request_rate) {
        draft.warnings.push(format!(
            "The load of GuideLLM's strategy {:?} was not read, so its rate is unknown.",
            shortened(name, 40)
        ));
    }
    let [successes, errors] = ["successful", "errored"].map(|status| items(&benchmark["requests"][status]));
    // It can be told to save only a sample, which would misstate the run.
    if Some(successes.len() as f64) == number(&counts["successful"]) {
        let failures = errors.iter().map(|one| Request {
            error: Some(scalar(first(one, &["/info/error", "/error"])).unwrap_or_default()),
            ..request(one)
        });
        let mut requests: Vec<_> = successes.iter().map(request).chain(failures).collect();
        requests.sort_by(|a, b| a.start.unwrap_or(0.0).total_cmp(&b.start.unwrap_or(0.0)));
        requests::keep(&mut draft, requests);
    } else if !successes.is_empty() {
        draft.note("the saved requests are only a sample of the run's, and were left out.");
    }
    draft
}

fn request(saved: &Value) -> Request {
    let seconds = |key: &str| number(&saved[key]).map(|ms| ms / 1e3);
    let output = number(&saved["output_tokens"]);
    let decoding = seconds("inter_token_latency_ms").zip(output).map(|(gap, tokens)| gap * (tokens - 1.0));
    Request {
        start: number(first(saved, &["/request_start_time", "/start_time"])),
        ttft: seconds("time_to_first_token_ms"),
        gaps: decoding.into_iter().collect(),
        only_ends: true,
        input: number(&saved["prompt_tokens"]),
        output,
        error: None,
    }
}

fn describe(benchmark: &Value, run: &mut Run) {
    let backend = first(benchmark, &["/config/backend", "/worker"]);
    run.server.url = scalar(first(backend, &["/target", "/backend_target"]));
    let scenario = &mut run.scenario;
    scenario.model = scalar(first(backend, &["/model", "/backend_model"])).filter(|model| !model.is_empty());
    let strategy = first(benchmark, &["/config/strategy", "/args/strategy"]);
    let amount = |key: &str| number(&strategy[key]).filter(|&amount| amount > 0.0).map(Amount);
    let unlimited = Some(Amount::INFINITE);
    let cap = amount("max_concurrency").or(unlimited);
    (scenario.request_rate, scenario.burstiness, scenario.max_concurrency) = match strategy["type_"].as_str()
    {
        Some("synchronous") => (unlimited, None, Some(Amount(1.0))),
        Some("concurrent") => (unlimited, None, amount("streams")),
        Some("throughput") => (unlimited, None, cap),
        Some("poisson") => (amount("rate"), Some(Amount(1.0)), cap),
        Some("constant") => (amount("rate"), unlimited, cap),
        _ => (None, None, None),
    };
}

/// The lengths of prompts and replies, if there is `data`. Older versions save it as the text of the flag.
fn lengths(data: &Value) -> Option<[Option<Length>; 2]> {
    let data = (!data.is_null()).then(|| data.to_string())?;
    let setting = |name: &str| {
        let mut settings = pattern!(r#"(\w+)\\?["']?\s*[=:]\s*["']?(\d+)"#).captures_iter(&data);
        settings.find(|found| &found[1] == name).and_then(|found| found[2].parse::<u32>().ok())
    };
    Some(["prompt_tokens", "output_tokens"].map(|name| {
        let spread = setting(&format!("{name}_stdev")).filter(|&spread| spread > 0);
        setting(name).map(|mean| {
            spread.map_or(Length::Fixed(mean), |spread| Length::Varied(format!("{mean}±{spread}")))
        })
    }))
}
