//! Chooses the metrics that a comparison shows, and those of them that decide its verdict.

mod budget;

use runs::metrics::{
    self, COMPLETED, ComparedRuns, E2EL, FAILURE_RATE, LATENCIES, Latency, Metric, OUTPUT_TOKENS, Role,
    SESSION, Source, Statistic, TOTALS, TPOT, TTFT, Total,
};
use runs::{Amount, Kind, Run};

pub(crate) use budget::Tolerance;
pub use budget::{Limit, Thresholds};

use crate::text::distinct_by;

/// The smallest regression that matters, in percent, unless a flag or a suite says otherwise.
pub const DEFAULT_THRESHOLD: f64 = 5.0;
/// A percentile with fewer samples beyond it depends on too few requests to be gated.
const MIN_BEYOND: f64 = 10.0;
/// The tail that people ask about, shown even where it cannot be gated.
const USUAL_TAIL: f64 = 99.0;

/// What the flags say about which regressions matter. They overrule what a suite stored with its runs.
#[derive(Clone, Copy)]
pub(crate) struct Gate<'a> {
    pub thresholds: &'a Thresholds,
    pub min_change_ms: Option<f64>,
    pub gate_on: &'a [String],
    pub no_reply_check: bool,
}

impl<'a> Gate<'a> {
    /// The thresholds for the scenario of `run`.
    pub fn tolerance(self, run: &Run) -> Tolerance {
        let suite = run.suite.clone().unwrap_or_default();
        let mut by_metric =
            if self.thresholds.default.is_some() { Default::default() } else { suite.thresholds };
        by_metric.extend(self.thresholds.by_metric.clone());
        Tolerance {
            percent: self.thresholds.default.or(suite.threshold_percent).unwrap_or(DEFAULT_THRESHOLD),
            by_metric,
            min_change_ms: self.min_change_ms.or(suite.min_change_ms).unwrap_or(0.0),
        }
    }

    /// The metrics that `--gate-on` names, or else the suite of `newest`. A capacity has only itself to gate on.
    pub fn named(self, newest: &'a Run) -> &'a [String] {
        match &newest.suite {
            _ if newest.scenario.kind == Kind::Capacity => &[],
            Some(suite) if self.gate_on.is_empty() => &suite.gate_on,
            _ => self.gate_on,
        }
    }

    /// The metrics to show for `runs`, in order, each with whether it is gated. Naming some metrics does not
    /// lift the counted ones, since a latency means nothing if the replies behind it are missing or bad.
    pub fn metrics(self, runs: &[&Run], newest: &'a Run) -> Vec<(Metric, bool)> {
        let named = self.named(newest);
        let mut listed = default_metrics(runs);
        let known = named.iter().filter_map(|name| Metric::named(name));
        listed.extend(known.filter(|metric| metric.better.is_some()).map(|metric| (metric, true)));
        let no_reply_check =
            self.no_reply_check || newest.suite.as_ref().is_some_and(|suite| suite.no_reply_check);
        for (metric, gated) in &mut listed {
            let stays = match metric.is_counted() {
                true => !no_reply_check || (named.is_empty() && *metric == FAILURE_RATE.metric()),
                false => named.is_empty(),
            };
            *gated = named.contains(&metric.name) || (*gated && stays);
        }
        // A latency that is named is gated in each class too.
        let of_classes = classes(runs).into_iter().flat_map(|class| {
            let latencies = named
                .iter()
                .filter_map(|name| Metric::named(name))
                .filter(|metric| metric.of_latency.is_some() && metric.class.is_none());
            latencies.map(move |metric| metric.of_class(class))
        });
        for metric in of_classes {
            listed.retain(|(other, _)| *other != metric);
            listed.push((metric, true));
        }
        distinct_by(listed, |(metric, _)| metric.name.clone())
    }
}

/// Reads the name of a metric that can be gated. The error says what to write instead.
pub fn parse_gated_metric(name: &str) -> Result<String, &'static str> {
    let judged = Metric::named(name).filter(|metric| metric.better.is_some());
    judged.map(|metric| metric.name).ok_or("name a latency or a throughput, such as median_ttft_ms")
}

/// The metrics that the table says to compare: latencies first, then totals, and the counted ones last.
pub(crate) fn default_metrics(runs: &[&Run]) -> Vec<(Metric, bool)> {
    let compared = ComparedRuns {
        kind: runs[0].scenario.kind,
        same_slos: runs.iter().all(|run| run.workload.slos == runs[0].workload.slos),
        all_have: &|total| runs.iter().all(|run| run.metric(total).is_some()),
    };
    let totals = |mean_of: Option<Latency>| {
        let applies = |total: &&Total| total.role != Role::OnRequest && (total.compared_if)(&compared);
        let totals = TOTALS.iter().filter(applies).filter(|total| total.mean_of == mean_of);
        totals.map(|total| (total.metric(), total.role == Role::Gated)).collect::<Vec<_>>()
    };
    let mut listed = Vec::new();
    for &latency in LATENCIES.iter().filter(|latency| latency.role != Role::OnRequest) {
        listed.extend(totals(Some(latency)));
        let averages = latency.averages.iter().map(|&statistic| (latency.metric(statistic), true));
        let all = averages.chain(tails(latency, None, runs));
        listed.extend(all.map(|(metric, can_gate)| (metric, can_gate && latency.role == Role::Gated)));
    }
    listed.extend(totals(None));
    for class in classes(runs) {
        for latency in [TTFT, TPOT, E2EL, SESSION] {
            let tail = tails(latency, Some(class), runs).into_iter().filter(|(_, can_gate)| *can_gate);
            listed.extend([(latency.median().of_class(class), true)].into_iter().chain(tail));
        }
    }
    listed.sort_by_key(|(metric, _)| metric.is_counted());
    listed
}

/// The classes of traffic that all `runs` have.
fn classes<'a>(runs: &[&'a Run]) -> Vec<&'a str> {
    runs[0].classes().filter(|class| runs.iter().all(|run| run.classes().any(|own| own == *class))).collect()
}

/// The furthest percentile with enough samples beyond it, which can be gated, and the usual one.
fn tails(latency: Latency, class: Option<&str>, runs: &[&Run]) -> Vec<(Metric, bool)> {
    let measured: Vec<_> = runs.iter().filter(|run| !run.all_failed()).collect();
    let share = |run: &Run| {
        class.map_or(Some(1.0), |class| {
            Some(run.metric(COMPLETED.metric().of_class(class))? / run.metric(COMPLETED)?)
        })
    };
    let count = |run: &Run| Some(samples(run, latency)? * share(run)?);
    let fewest = measured.iter().map(|run| count(run).unwrap_or(0.0)).fold(f64::INFINITY, f64::min);
    let names =
        measured.iter().take(1).flat_map(|run| run.metrics.keys()).filter(|name| name.contains(latency.key));
    let common = names.filter(|name| measured.iter().all(|run| run.metric(name).is_some()));
    let tails: Vec<_> = metrics::in_order(common.map(String::as_str))
        .into_iter()
        .filter(|metric| metric.class.as_deref() == class)
        .filter_map(|metric| match metric.of_latency {
            Some((own, Statistic::Percentile(percent))) if own == latency && percent >= 90.0 => {
                Some((metric, percent))
            }
            _ => None,
        })
        .collect();
    // The margin lets 0.1% of 10,000 count as ten in floating point.
    let has_enough = |percent: &f64| fewest * (100.0 - percent) / 100.0 + 1e-6 >= MIN_BEYOND;
    // An imported figure that stands alone is all there is to gate on.
    let stands_alone = measured.iter().all(|run| run.metrics.len() == 1);
    let furthest = tails.iter().map(|tail| tail.1).rfind(|percent| stands_alone || has_enough(percent));
    let shown = tails.into_iter().filter(|&(_, percent)| Some(percent) == furthest || percent == USUAL_TAIL);
    shown.map(|(metric, percent)| (metric, Some(percent) <= furthest)).collect()
}

/// How many values of a latency a run had.
fn samples(run: &Run, latency: Latency) -> Option<f64> {
    if let Some(histogram) = run.histograms.get(latency.key) {
        return Some(histogram.len() as f64);
    }
    let completed = run.metric(COMPLETED)?;
    match latency.source {
        Source::Gaps => Some(run.metric(OUTPUT_TOKENS)? - completed),
        Source::Run(_) => Some(completed / run.scenario.max_concurrency.and_then(Amount::finite)?),
        Source::Request(_) => Some(completed),
    }
}
