//! The metrics: each one's name, title, unit, better direction and formula.
//!
//! Summaries, comparisons and exports all read the one table in `table.rs`, so a new metric is one
//! entry there.

mod entry;
mod measured;
mod table;

use std::collections::{BTreeMap, BTreeSet};

pub use entry::{ComparedRuns, Latency, Printed, Role, Source, Total};
pub use measured::Measured;
pub use table::*;

use crate::Record;
use crate::sample::{Sample, histogram, ms};

/// Metrics by name. What was not measured is `None`, never 0.
pub type Values = BTreeMap<String, Option<f64>>;

/// Percentiles that every run has, whichever others are asked for.
const STANDARD_PERCENTILES: [f64; 3] = [90.0, 95.0, 99.0];

/// What a metric's name means.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// The JSON key, which is vLLM's where vLLM has one.
    pub name: String,
    /// The name for people, such as "Median TTFT".
    pub title: String,
    /// The unit, which is empty for a count.
    pub unit: &'static str,
    /// Which way is better. It is `None` for a metric that only describes the run.
    pub better: Option<Better>,
    /// The latency and the statistic, if the metric is not a total.
    pub of_latency: Option<(Latency, Statistic)>,
    /// The class of traffic that it covers, which ends its name, as in `median_ttft_ms@chat`.
    pub class: Option<String>,
}

/// The direction in which a metric improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Better {
    /// As for a latency.
    Lower,
    /// As for a throughput.
    Higher,
}

/// One number that sums up a distribution.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Statistic {
    /// The arithmetic mean.
    Mean,
    /// The 50th percentile.
    Median,
    /// The population standard deviation.
    Std,
    /// A percentile from 0 to 100.
    Percentile(f64),
}

impl Statistic {
    /// The largest value.
    pub const MAX: Self = Self::Percentile(100.0);
}

/// Every metric of a run, with these percentiles of each latency beside the standard ones.
pub fn compute(measured: Measured, percentiles: &[f64]) -> Values {
    let mut values = compute_these(measured, TOTALS, LATENCIES, percentiles);
    let mut classes = BTreeSet::new();
    classes.extend(measured.records.iter().filter_map(|record| record.class.as_ref()));
    let latencies: Vec<_> = LATENCIES
        .iter()
        .copied()
        .filter(|latency| latency.role == Role::Gated && latency.only.is_none())
        .collect();
    for class in classes {
        let own = measured.records.iter().filter(|record| record.class.as_ref() == Some(class));
        let figures = compute_these(
            Measured { records: &own.cloned().collect::<Vec<_>>(), ..measured },
            &CLASS_TOTALS,
            &latencies,
            percentiles,
        );
        values.extend(
            figures
                .into_iter()
                .filter(|(_, value)| value.is_some())
                .map(|(name, value)| (format!("{name}@{class}"), value)),
        );
    }
    values
}

fn compute_these(measured: Measured, totals: &[Total], latencies: &[Latency], percentiles: &[f64]) -> Values {
    let totals = totals.iter().filter(|total| total.only.is_none_or(|kind| kind == measured.kind));
    let mut values: Values = totals.map(|total| (total.name.into(), (total.formula)(&measured))).collect();
    let is_closed_loop = crate::closed_loop::is_closed_loop(measured.records);
    for latency in latencies.iter().filter(|latency| latency.only.is_none_or(|kind| kind == measured.kind)) {
        let needs_intended_times = [INTENDED_TTFT, INTENDED_E2EL, SEND_LAG].contains(latency);
        let records = if is_closed_loop && needs_intended_times { &[] } else { measured.records };
        let summarise = summariser(*latency, Measured { records, ..measured });
        let tails = STANDARD_PERCENTILES.iter().chain(percentiles).map(|&p| Statistic::Percentile(p));
        for statistic in [Statistic::Mean, Statistic::Median, Statistic::Std].into_iter().chain(tails) {
            values.insert(latency.metric(statistic).name, summarise(statistic));
        }
    }
    values
}

/// The gated averages and totals of each slice. A slice has too few requests for tails and counts.
pub(crate) fn by_slice(measured: Measured) -> BTreeMap<u32, BTreeMap<String, f64>> {
    let mut slices = BTreeMap::<u32, Vec<Record>>::new();
    for (slice, record) in measured.records.iter().filter_map(|record| Some((record.slice?, record))) {
        slices.entry(slice).or_default().push(record.clone());
    }
    let totals = TOTALS.iter().filter(|total| total.role == Role::Gated).map(|total| total.metric());
    let latencies = LATENCIES.iter().filter(|latency| latency.role == Role::Gated);
    let averages =
        latencies.flat_map(|latency| latency.averages.iter().map(|&average| latency.metric(average)));
    let kept: Vec<_> = totals.chain(averages).filter(|metric| !metric.is_counted()).collect();
    let is_kept = |name: &str| kept.iter().any(|metric| name.split('@').next() == Some(&metric.name));
    let figures = |records: &[Record]| {
        let values = compute(Measured { records, startup_s: None, ..measured }, &[]).into_iter();
        values
            .filter_map(|(name, value)| value.filter(|_| is_kept(&name)).map(|value| (name, value)))
            .collect()
    };
    slices.iter().map(|(&slice, records)| (slice, figures(records))).collect()
}

/// The metrics among `names` that the table knows, in the table's order.
pub fn in_order<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Metric> {
    let mut found: Vec<_> = names.into_iter().filter_map(find).collect();
    let key = |(place, metric): &(usize, Metric)| {
        (metric.class.clone(), *place, metric.of_latency.map(|(_, statistic)| statistic))
    };
    found.sort_by(|a, b| key(a).partial_cmp(&key(b)).expect("percentiles are numbers"));
    found.dedup();
    found.into_iter().map(|(_, metric)| metric).collect()
}

impl Metric {
    /// A value on a scale that is positive and grows as things get worse. A point of a counted metric is about a percent.
    pub fn cost(&self, value: f64) -> f64 {
        match self.better {
            _ if self.is_counted() => 100.0 + value,
            Some(Better::Higher) => 1.0 / value.max(1e-9),
            _ => value.max(1e-9),
        }
    }

    /// Looks `name` up in the table.
    pub fn named(name: &str) -> Option<Self> {
        find(name).map(|(_, metric)| metric)
    }

    /// The same metric for one class of traffic.
    pub fn of_class(&self, class: &str) -> Self {
        let (name, title) = (format!("{}@{class}", self.name), format!("{} of class {class}", self.title));
        Self { name, title, class: Some(class.into()), ..self.clone() }
    }

    /// Its name without any class.
    pub fn base_name(&self) -> &str {
        self.name.split_once('@').map_or(&self.name, |(name, _)| name)
    }

    /// Whether it is one of the [`COUNTED`].
    pub fn is_counted(&self) -> bool {
        COUNTED.iter().any(|total| total.name == self.name)
    }
}

/// A metric stands for its name, as in `run.metric(TTFT.median())`.
impl AsRef<str> for Metric {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

/// A metric and its place in the table.
fn find(name: &str) -> Option<(usize, Metric)> {
    if let Some((name, class)) = name.split_once('@') {
        let is_plain = !class.is_empty() && class.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        return find(name).filter(|_| is_plain).map(|(place, metric)| (place, metric.of_class(class)));
    }
    if let Some(place) = TOTALS.iter().position(|total| total.name == name) {
        return Some((place, TOTALS[place].metric()));
    }
    let (statistic, key) = name.strip_suffix("_ms")?.split_once('_')?;
    let place = LATENCIES.iter().position(|latency| latency.key == key)?;
    let statistic = match statistic {
        "mean" => Statistic::Mean,
        "median" => Statistic::Median,
        "std" => Statistic::Std,
        _ => Statistic::Percentile(
            statistic.strip_prefix('p')?.parse().ok().filter(|percent| (0.0..=100.0).contains(percent))?,
        ),
    };
    Some((TOTALS.len() + place, LATENCIES[place].metric(statistic)))
}

/// A function from a statistic to its value in milliseconds.
fn summariser(latency: Latency, measured: Measured) -> Box<dyn Fn(Statistic) -> Option<f64>> {
    // There is a gap for every token, which is too many to sort.
    if matches!(latency.source, Source::Gaps) {
        let gaps = histogram(latency.values(measured));
        return Box::new(move |statistic| {
            let at = |percent| gaps.median_equivalent(gaps.value_at_percentile(percent)) as f64;
            (!gaps.is_empty()).then(|| match statistic {
                Statistic::Mean => gaps.mean() / 1e3,
                Statistic::Median => at(50.0) / 1e3,
                Statistic::Std => gaps.stdev() / 1e3,
                Statistic::Percentile(percent) => at(percent) / 1e3,
            })
        });
    }
    let sample = Sample::new(latency.values(measured).map(ms));
    Box::new(move |statistic| {
        sample.as_ref().map(|sample| match statistic {
            Statistic::Mean => sample.mean(),
            Statistic::Median => sample.median(),
            Statistic::Std => sample.std(),
            Statistic::Percentile(percent) => sample.percentile(percent),
        })
    })
}
