//! The short list of metrics that a comparison shows, and which of them decide its verdict.

use runs::metrics::{self, Metric, Statistic};
use runs::{Amount, Kind, Run};

use super::{Observation, Sides, all_runs};
use crate::text::distinct;

/// A percentile with fewer samples beyond it is the luck of a few requests.
const MIN_BEYOND: f64 = 10.0;
/// The tail that people ask about, shown even where it cannot be gated.
const USUAL_TAIL: f64 = 99.0;

/// Each latency with its gated statistics, to which a tail is added.
const LATENCIES: [(&str, &[&str]); 5] = [
    ("batch", &["avg_latency"]),
    ("ttft", &["median_ttft_ms", "mean_ttft_ms"]),
    ("tpot", &["median_tpot_ms", "mean_tpot_ms"]),
    ("itl", &["median_itl_ms"]),
    ("e2el", &["median_e2el_ms"]),
];

/// The metrics to show, in order, each with whether it is gated.
pub fn metrics(sides: &Sides, gate_on: &[String]) -> Vec<(Metric, bool)> {
    let gated = |name: &str| Metric::named(name).map(|metric| (metric, true));
    let mut listed = Vec::new();
    for (latency, centres) in LATENCIES {
        listed.extend(centres.iter().filter_map(|name| gated(name)));
        listed.extend(tails(latency, sides));
    }
    listed.extend(totals(sides).into_iter().filter_map(gated));
    if !gate_on.is_empty() {
        listed.extend(
            gate_on.iter().filter_map(|name| gated(name)).filter(|(metric, _)| metric.better.is_some()),
        );
        listed.iter_mut().for_each(|(metric, gated)| *gated = gate_on.contains(&metric.name));
    }
    distinct(listed)
}

/// The metrics that a comparison of runs like this one would gate on.
pub fn gated_in(run: &Run, gate_on: &[String]) -> Vec<Metric> {
    let seen = Observation { run: run.clone(), records: Vec::new() };
    let listed = metrics(&[vec![&seen], vec![&seen]], gate_on).into_iter();
    listed.filter_map(|(metric, gated)| gated.then_some(metric)).collect()
}

fn totals(sides: &Sides) -> Vec<&'static str> {
    let has = |name| all_runs(sides).all(|run| run.metric(name).is_some());
    let kind = sides[0][0].run.scenario.kind;
    let same_slos = distinct(all_runs(sides).map(|run| run.workload.slos)).len() == 1;
    let wanted = [
        // A fixed batch's throughput is its latency again.
        ("request_throughput", kind != Kind::Latency),
        ("output_throughput", kind != Kind::Latency),
        (
            "total_token_throughput",
            kind == Kind::Throughput || (kind == Kind::Serving && !has("output_throughput")),
        ),
        ("request_goodput", same_slos),
        ("failure_rate", true),
    ];
    wanted.into_iter().filter_map(|(name, wanted)| wanted.then_some(name)).collect()
}

/// The furthest percentile with enough samples beyond it, gated, and the usual one.
fn tails(latency: &str, sides: &Sides) -> Vec<(Metric, bool)> {
    let measured: Vec<_> = all_runs(sides).filter(|run| run.metric("completed") != Some(0.0)).collect();
    let fewest =
        measured.iter().map(|run| samples(run, latency).unwrap_or(0.0)).fold(f64::INFINITY, f64::min);
    let suffix = format!("_{latency}_ms");
    let names =
        measured.iter().take(1).flat_map(|run| run.metrics.keys()).filter(|name| name.ends_with(&suffix));
    let common = names.filter(|name| measured.iter().all(|run| run.metric(name).is_some()));
    let tails: Vec<_> = metrics::in_order(common.map(String::as_str))
        .into_iter()
        .filter_map(|metric| match metric.of_latency {
            Some((key, Statistic::Percentile(percent))) if key == latency && percent >= 90.0 => {
                Some((metric, percent))
            }
            _ => None,
        })
        .collect();
    // The margin lets 0.1% of 10,000 count as ten in floating point.
    let furthest =
        tails.iter().map(|tail| tail.1).rfind(|p| fewest * (100.0 - p) / 100.0 + 1e-6 >= MIN_BEYOND);
    let shown = tails.into_iter().filter(|&(_, percent)| Some(percent) == furthest || percent == USUAL_TAIL);
    shown.map(|(metric, percent)| (metric, Some(percent) <= furthest)).collect()
}

/// How many values of a latency a run had.
fn samples(run: &Run, latency: &str) -> Option<f64> {
    if let Some(histogram) = run.histograms.get(latency) {
        return Some(histogram.len() as f64);
    }
    let completed = run.metric("completed")?;
    match latency {
        "itl" => Some(run.metric("total_output_tokens")? - completed),
        "batch" => Some(completed / run.scenario.max_concurrency.and_then(Amount::finite)?),
        _ => Some(completed),
    }
}
