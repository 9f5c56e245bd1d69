//! Chooses the metrics that a comparison shows, and those of them that decide its verdict.

mod budget;

use std::collections::BTreeMap;

use runs::metrics::{
    self, COMPLETED, ComparedRuns, E2EL, FAILURE_RATE, LATENCIES, Latency, Metric, OUTPUT_TOKENS, Role,
    SESSION, Source, Statistic, TOTALS, TPOT, TTFT, Total,
};
use runs::{Amount, Kind, Run};

pub(crate) use budget::Tolerance;
pub use budget::{Limit, Thresholds};

use crate::text::{distinct, distinct_by};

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
        // A flag's default overrules all of a suite's thresholds.
        let mut by_metric =
            if self.thresholds.default.is_some() { BTreeMap::new() } else { suite.thresholds };
        by_metric.extend(self.thresholds.by_metric.clone());
        Tolerance {
            percent: self.thresholds.default.or(suite.threshold_percent).unwrap_or(DEFAULT_THRESHOLD),
            by_metric,
            min_change_ms: self.min_change_ms.or(suite.min_change_ms).unwrap_or(0.0),
            is_duet: run.duet.is_some(),
            watches_speeds: run.duet.is_some() && self.named(run).is_empty(),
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

    /// Whether the replies of the scenario of `run` are judged. A flag or its suite may say that they are not.
    pub fn checks_replies(self, run: &Run) -> bool {
        !self.no_reply_check && !run.suite.as_ref().is_some_and(|suite| suite.no_reply_check)
    }

    /// The metrics to show for `runs`, in order, each with whether it is gated. Naming some metrics does not
    /// lift the counted ones, since a latency means nothing if the replies behind it are missing or bad.
    pub fn metrics(self, runs: &[&Run], newest: &'a Run) -> Vec<(Metric, bool)> {
        let names = self.named(newest);
        let named: Vec<_> = names.iter().filter_map(|name| Metric::named(name)).collect();
        let mut listed = default_metrics(runs);
        for metric in named.iter().filter(|metric| metric.better.is_some()) {
            listed.push((metric.clone(), true));
        }
        for (metric, is_gated) in &mut listed {
            let keeps_default = if metric.is_counted() {
                self.checks_replies(newest) || (names.is_empty() && *metric == FAILURE_RATE.metric())
            } else {
                names.is_empty() || (newest.duet.is_some() && metric.is_of_duet())
            };
            *is_gated = names.contains(&metric.name) || (*is_gated && keeps_default);
        }
        // A latency that is named is gated in each class too.
        for class in classes(runs) {
            for latency in named.iter().filter(|metric| metric.of_latency.is_some() && metric.class.is_none())
            {
                let of_class = latency.of_class(class);
                listed.retain(|(other, _)| *other != of_class);
                listed.push((of_class, true));
            }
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
        same_target_rate: runs.iter().all(|run| run.workload.target_rate == runs[0].workload.target_rate),
        same_usage_source: distinct(runs.iter().filter_map(|run| run.server.usage.as_ref()?.source)).len()
            <= 1,
        all_have: &|total| runs.iter().all(|run| run.metric(total).is_some()),
    };
    let totals = |mean_of: Option<Latency>| {
        let applies = |total: &&Total| total.role != Role::OnRequest && (total.compared_if)(&compared);
        let totals = TOTALS.iter().filter(applies).filter(|total| total.mean_of == mean_of);
        totals.map(|total| (total.metric(), total.role == Role::Gated)).collect::<Vec<_>>()
    };
    let mut listed = Vec::new();
    for &latency in LATENCIES.iter().filter(|latency| latency.role != Role::OnRequest) {
        let is_gated = latency.role == Role::Gated;
        listed.extend(totals(Some(latency)));
        for &statistic in latency.averages {
            listed.push((latency.metric(statistic), is_gated));
        }
        for (tail, can_be_gated) in tails(latency, None, runs) {
            listed.push((tail, can_be_gated && is_gated));
        }
    }
    listed.extend(totals(None));
    for class in classes(runs) {
        for latency in [TTFT, TPOT, E2EL, SESSION] {
            listed.push((latency.median().of_class(class), true));
            listed.extend(
                tails(latency, Some(class), runs).into_iter().filter(|(_, can_be_gated)| *can_be_gated),
            );
        }
    }
    listed.sort_by_key(|(metric, _)| metric.is_counted());
    listed
}

/// The classes of traffic that all `runs` have.
fn classes<'a>(runs: &[&'a Run]) -> Vec<&'a str> {
    let all_have = |class: &&str| runs.iter().all(|run| run.classes().any(|other| other == *class));
    runs[0].classes().filter(all_have).collect()
}

/// The furthest percentile with enough samples beyond it, which can be gated, and the usual one.
fn tails(latency: Latency, class: Option<&str>, runs: &[&Run]) -> Vec<(Metric, bool)> {
    let measured: Vec<_> = runs.iter().copied().filter(|run| !run.all_failed()).collect();
    let percentiles = common_percentiles(latency, class, &measured);

    let counts = measured.iter().map(|run| samples_in_class(run, latency, class).unwrap_or(0.0));
    let fewest = counts.fold(f64::INFINITY, f64::min);
    // The margin lets 0.1% of 10,000 count as ten in floating point.
    let has_enough = |percent: f64| fewest * (100.0 - percent) / 100.0 + 1e-6 >= MIN_BEYOND;
    // An imported figure that stands alone is all there is to gate on.
    let stands_alone = measured.iter().all(|run| run.metrics.len() == 1);
    let furthest =
        percentiles.iter().map(|&(_, percent)| percent).rfind(|&percent| stands_alone || has_enough(percent));

    let mut shown = Vec::new();
    for (metric, percent) in percentiles {
        if Some(percent) == furthest || percent == USUAL_TAIL {
            shown.push((metric, furthest.is_some_and(|furthest| percent <= furthest)));
        }
    }
    shown
}

/// The percentiles of a latency from the 90th on that all `runs` have, in ascending order.
fn common_percentiles(latency: Latency, class: Option<&str>, runs: &[&Run]) -> Vec<(Metric, f64)> {
    let Some(first) = runs.first() else { return Vec::new() };
    let is_common =
        |name: &&str| name.contains(latency.key) && runs.iter().all(|run| run.metric(name).is_some());
    let mut percentiles = Vec::new();
    for metric in metrics::in_order(first.metrics.keys().map(String::as_str).filter(is_common)) {
        if let Some((its_latency, Statistic::Percentile(percent))) = metric.of_latency
            && its_latency == latency
            && percent >= 90.0
            && metric.class.as_deref() == class
        {
            percentiles.push((metric, percent));
        }
    }
    percentiles
}

/// A class is taken to have the share of the samples that it has of the completed requests.
fn samples_in_class(run: &Run, latency: Latency, class: Option<&str>) -> Option<f64> {
    let share = match class {
        Some(class) => run.metric(COMPLETED.metric().of_class(class))? / run.metric(COMPLETED)?,
        None => 1.0,
    };
    Some(samples(run, latency)? * share)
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
