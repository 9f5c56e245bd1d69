//! A sweep's figures against the load that was offered, with the SLOs that they must meet.

use runs::metrics::{LATENCIES, Metric, OUTPUT_THROUGHPUT, SLO_ATTAINMENT, Statistic, TPOT, TTFT};
use runs::{Amount, Run, Slos};

use super::{Axis, Chart, Ink, Mark, Shape, xs, ys};
use crate::text::distinct;

/// There are none unless the runs differ in their rate or their concurrency.
pub fn against_load(runs: &[Run]) -> Vec<Chart> {
    type Load = fn(&Run) -> Option<Amount>;
    let axes: [(&str, Load); 2] = [
        ("Offered requests a second", |run| run.scenario.request_rate),
        ("Concurrency", |run| run.scenario.max_concurrency),
    ];
    let varies = |(_, load): &(&str, Load)| {
        distinct(runs.iter().filter_map(|run| Some(load(run)?.finite()?.to_bits()))).len() > 1
    };
    let Some((axis, load)) = axes.into_iter().find(varies) else { return Vec::new() };
    let slos: Vec<_> = runs[0].workload.slos.into_iter().flat_map(Slos::limits).collect();
    let slo_of = |key: &str| slos.iter().find(|slo| slo.0 == key).map(|slo| slo.1);
    let simulated = runs[0].server.simulated().mark();
    let chart = |(metric, slo): (Metric, Option<f64>)| {
        let points = runs.iter().filter_map(|run| load(run)?.finite().zip(run.metric(&metric)));
        let mut marks = vec![Mark::new(Ink::Blue, Shape::Dots, points).named("run")];
        let end = xs(&marks).reduce(f64::max)?;
        marks.extend(slo.map(|ms| {
            Mark::new(Ink::Faint, Shape::Dashes, [(0.0, ms), (end, ms)]).named(&format!("SLO {ms} ms"))
        }));
        let (x, y) = (Axis::linear(axis, [0.0, end].into_iter()), Axis::of_sizes(metric.unit, ys(&marks)));
        Some(Chart::new(format!("{}{simulated}", metric.title), x, y, marks))
    };
    let latencies = LATENCIES
        .iter()
        .filter(|&&latency| latency == TTFT || latency == TPOT || slo_of(latency.key).is_some());
    let tails = latencies.map(|latency| (latency.metric(Statistic::Percentile(95.0)), slo_of(latency.key)));
    tails
        .chain([SLO_ATTAINMENT, OUTPUT_THROUGHPUT].map(|total| (total.metric(), None)))
        .filter_map(chart)
        .collect()
}
