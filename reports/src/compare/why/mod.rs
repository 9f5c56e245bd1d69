//! Why a side is slower: what else differs, what shape the regression has, and what the server saw.

mod difference;
mod facts;
mod numbers;
mod shape;

use runs::metrics::{
    BAD_REPLY_RATE, CUT_REPLIES, EMPTY_REPLIES, GARBLED_REPLIES, ITL, LOOPING_REPLIES, TPOT, TTFT, Total,
    USAGE_MISMATCHES,
};
use runs::{Gauges, RunData};

pub use difference::Difference;
pub use facts::{differences, mixed};

use super::{Change, Sides};
use crate::stats::mean;
use crate::text::from_to;

/// Sentences about a scenario's regression, if it has one.
pub fn explain(sides: &Sides, changes: &[Change], threshold_percent: f64) -> Vec<String> {
    let alarms: Vec<_> = changes.iter().filter(|change| change.verdict.is_alarm()).collect();
    if alarms.is_empty() {
        return Vec::new();
    }
    let alarm_on = |latency| {
        alarms.iter().any(|change| {
            change.metric.class.is_none() && change.metric.of_latency.is_some_and(|of| of.0 == latency)
        })
    };
    let threshold = threshold_percent / 100.0;
    let of_ttft = if alarm_on(TTFT) { shape::of_ttft(sides, threshold) } else { Vec::new() };
    let decoding = [TPOT, ITL].into_iter().find(|&latency| alarm_on(latency));
    let of_decoding = decoding.and_then(|latency| shape::of_decoding(latency, sides, threshold));
    let of_replies =
        alarms.iter().any(|change| change.metric == BAD_REPLY_RATE.metric()).then(|| bad_replies(sides));
    of_replies.into_iter().chain(of_ttft).chain(of_decoding).chain(server_view(sides)).collect()
}

/// How many replies had each fault, on each side.
fn bad_replies(sides: &Sides) -> String {
    let counts = |total: Total| {
        let sum = |side: &Vec<&RunData>| side.iter().map(|data| data.run.metric(total)).sum::<Option<f64>>();
        let [base, candidate] = sides.each_ref().map(sum);
        let (base, candidate) = base.zip(candidate.filter(|&count| count > 0.0))?;
        Some(format!("{} {base} → {candidate}", total.metric().title.to_lowercase()))
    };
    let faults = [EMPTY_REPLIES, CUT_REPLIES, LOOPING_REPLIES, GARBLED_REPLIES, USAGE_MISMATCHES]
        .into_iter()
        .filter_map(counts);
    format!("Bad replies, over all runs: {}.", faults.collect::<Vec<_>>().join(", "))
}

/// The server's sampled metrics that moved by a quarter, and by more than a trifle.
fn server_view(sides: &Sides) -> Option<String> {
    type Gauge = (&'static str, &'static str, f64, fn(&Gauges) -> Option<f64>, fn(&[f64]) -> f64);
    let peak = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let gauges: [Gauge; 6] = [
        ("mean queue", "requests", 0.5, |gauges| gauges.waiting, mean),
        ("mean batch", "requests", 0.5, |gauges| gauges.running, mean),
        ("peak KV cache use", "%", 5.0, |gauges| Some(100.0 * gauges.kv_usage?), peak),
        ("preemptions", "a run", 0.5, |gauges| gauges.preemptions, peak),
        ("mean GPU utilisation", "%", 5.0, |gauges| Some(100.0 * gauges.gpu_utilization?), mean),
        ("mean GPU clock", "MHz", 50.0, |gauges| gauges.gpu_clock_mhz, mean),
    ];
    let moved = gauges.into_iter().filter_map(|(title, unit, trifle, read, sum_up)| {
        let of_run = |data: &&RunData| {
            let values: Vec<_> = data.run.server.samples.iter().filter_map(read).collect();
            (!values.is_empty()).then(|| sum_up(&values))
        };
        let [base, candidate] =
            sides.each_ref().map(|side| mean(&side.iter().filter_map(of_run).collect::<Vec<_>>()));
        ((candidate - base).abs() > trifle.max(0.25 * base))
            .then(|| format!("{title} {}", from_to(base, candidate, unit)))
    });
    let moved = moved.collect::<Vec<_>>().join(", ");
    (!moved.is_empty()).then(|| format!("The server's own metrics: {moved}."))
}
