//! AIPerf's `profile_export_aiperf.json`, and the `profile_export.jsonl` beside it.

use std::path::{Path, PathBuf};

use runs::metrics::*;
use runs::{Amount, Kind, Length, Run, Status};
use serde_json::Value;

use super::json::{first, items, number, scalar};
use super::requests::{self, Request};
use super::{Draft, arguments, plain};

pub const TOOL: &str = "aiperf";

const TOTALS: [(Total, &str); 8] = [
    (COMPLETED, "request_count"),
    (FAILED, "error_request_count"),
    (INPUT_TOKENS, "total_isl"),
    (OUTPUT_TOKENS, "total_osl"),
    (REQUEST_THROUGHPUT, "request_throughput"),
    (GOODPUT, "goodput"),
    (OUTPUT_THROUGHPUT, "output_token_throughput"),
    (TOTAL_THROUGHPUT, "total_token_throughput"),
];
const LATENCIES: [(Latency, &str); 4] = [
    (TTFT, "time_to_first_token"),
    (TPOT, "inter_token_latency"),
    (ITL, "inter_chunk_latency"),
    (E2EL, "request_latency"),
];

/// `None` if `export` is not AIPerf's.
pub fn read(export: &Value) -> Option<Draft> {
    let figures = export.get("records").filter(|figures| figures.is_object()).unwrap_or(export);
    first(figures, &["/request_count/unit", "/error_request_count/unit"]).as_str()?;
    let mut draft = Draft::new(TOOL, Kind::Serving);
    // It leaves out a count that is zero.
    [COMPLETED, FAILED].into_iter().for_each(|count| draft.set(count, Some(0.0)));
    TOTALS.into_iter().for_each(|(ours, theirs)| draft.set(ours, number(&figures[theirs]["avg"])));
    draft.set(DURATION, milliseconds(&figures["benchmark_duration"], "avg").map(|ms| ms / 1e3));
    let statistics =
        [("mean", "avg"), ("median", "p50"), ("std", "std"), ("p90", "p90"), ("p95", "p95"), ("p99", "p99")];
    for (latency, theirs) in LATENCIES {
        // Older versions use the short name.
        let figure = figures.get(theirs).unwrap_or(&figures[latency.key]);
        for (statistic, key) in statistics {
            draft.set(format!("{statistic}_{}_ms", latency.key), milliseconds(figure, key));
        }
    }
    draft.note("AIPerf's inter-token latency is TPOT here, and its inter-chunk latency ITL.");
    draft.date = export["start_time"].as_str().and_then(plain::date);
    draft.run.tool.version = scalar(&export["aiperf_version"]);
    if export["was_cancelled"] == true || export["is_complete"] == false {
        draft.run.status = Status::Partial;
    }
    let gpus = export["telemetry_data"]["endpoints"].as_object().into_iter().flatten();
    let mut gpus = gpus.flat_map(|(_, endpoint)| endpoint["gpus"].as_object()).flatten();
    draft
        .run
        .server
        .environment
        .extend(gpus.find_map(|(_, gpu)| Some(("gpu".into(), scalar(&gpu["gpu_name"])?))));
    describe(&export["input_config"], &mut draft.run);
    Some(draft)
}

/// A figure in whichever unit of time its object names.
fn milliseconds(figure: &Value, key: &str) -> Option<f64> {
    in_milliseconds(&figure[key], &figure["unit"])
}

fn in_milliseconds(value: &Value, unit: &Value) -> Option<f64> {
    let factor = match unit.as_str()? {
        "ns" => 1e-6,
        "us" => 1e-3,
        "ms" => 1.0,
        "s" | "sec" => 1e3,
        _ => return None,
    };
    Some(number(value)? * factor)
}

fn describe(config: &Value, run: &mut Run) {
    let phases = items(&config["phases"]);
    let load = phases.iter().rfind(|phase| phase["kind"] != "warmup").unwrap_or(&config["loadgen"]);
    let amount = |pointers: &[&str]| number(first(load, pointers)).filter(|&amount| amount > 0.0).map(Amount);
    let length = |pointers: &[&str]| {
        let lengths = first(config, pointers);
        let mean = number(&lengths["mean"])?;
        Some(match number(&lengths["stddev"]).filter(|&spread| spread > 0.0) {
            Some(spread) => Length::Varied(format!("{mean}±{spread}")),
            None => Length::Fixed(plain::count(mean)?),
        })
    };
    let scenario = &mut run.scenario;
    scenario.model = scalar(first(config, &["/models/items/0/name", "/endpoint/model_names/0"]));
    scenario.api = config["endpoint"]["type"].as_str().map(arguments::api);
    scenario.streaming = config["endpoint"]["streaming"].as_bool();
    scenario.num_prompts = number(first(load, &["/requests", "/request_count"]))
        .and_then(plain::count)
        .map(|count| count as usize);
    let file = scalar(first(config, &["/datasets/0/path", "/input/file"]));
    scenario.dataset = match (file, scalar(first(config, &["/datasets/0/dataset", "/input/public_dataset"])))
    {
        (Some(path), _) => path.rsplit('/').next().map(|file| format!("custom:{file}")),
        (_, Some(public)) => Some(public),
        _ => config.is_object().then(|| "random".into()),
    };
    if scenario.dataset.as_deref() == Some("random") {
        scenario.input_len = length(&["/datasets/0/prompts/isl", "/input/prompt/input_tokens"]);
        scenario.output_len = length(&["/datasets/0/prompts/osl", "/input/prompt/output_tokens"]);
    }
    let (rate, cap) = (amount(&["/rate", "/request_rate"]), amount(&["/concurrency"]));
    scenario.request_rate = rate.or(cap.map(|_| Amount::INFINITE));
    scenario.max_concurrency = cap.or(rate.map(|_| Amount::INFINITE));
    scenario.burstiness = match first(load, &["/type", "/request_rate_mode"]).as_str() {
        Some("poisson") => Some(Amount(1.0)),
        Some("constant") => Some(Amount::INFINITE),
        _ => amount(&["/smoothness"]),
    };
    run.server.url = scalar(first(config, &["/endpoint/urls/0", "/endpoint/url"]));
}

/// Where AIPerf puts the requests of the export at `path`.
pub fn requests_file(path: &Path) -> Option<PathBuf> {
    let stem = path.file_stem()?.to_str()?;
    Some(path.with_file_name(format!("{}.jsonl", stem.trim_end_matches("_aiperf"))))
        .filter(|other| other != path)
}

/// Keeps `lines` as records, if they are the requests that the export sums up.
pub fn add_requests(draft: &mut Draft, lines: &[Value]) {
    let request = |line: &Value| {
        let metric = |name: &str| &line["metrics"][name];
        let gaps = metric("inter_chunk_latency");
        let seconds = |value| in_milliseconds(value, &gaps["unit"]).map(|ms| ms / 1e3);
        Request {
            start: number(&line["metadata"]["request_start_ns"]).map(|nanos| nanos / 1e9),
            ttft: milliseconds(first(&line["metrics"], &["/time_to_first_token", "/ttft"]), "value")
                .map(|ms| ms / 1e3),
            gaps: items(&gaps["value"]).iter().filter_map(seconds).collect(),
            only_ends: false,
            input: number(&metric("input_sequence_length")["value"]),
            output: number(&metric("output_sequence_length")["value"]),
            error: line["error"].is_object().then(|| scalar(&line["error"]["message"]).unwrap_or_default()),
        }
    };
    let measured = lines.iter().filter(|line| line["metadata"]["benchmark_phase"] != "warmup");
    let mut requests: Vec<_> = measured.map(request).collect();
    requests.sort_by(|a, b| a.start.unwrap_or(0.0).total_cmp(&b.start.unwrap_or(0.0)));
    let ttfts: Vec<_> =
        requests.iter().filter(|request| request.error.is_none()).filter_map(|r| r.ttft).collect();
    let mean = draft.run.metric(TTFT.metric(Statistic::Mean)).unwrap_or(f64::NAN) / 1e3;
    if (crate::stats::mean(&ttfts) / mean - 1.0).abs() < 1e-3 {
        requests::keep(draft, requests);
    } else {
        draft.note("the per-request file is damaged or does not agree with the summary, and was left out.");
    }
}
