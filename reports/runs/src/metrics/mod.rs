//! The metrics: each one's name, title, unit, better direction and formula.
//!
//! Summaries, comparisons and exports all read the one table in `table.rs`, so a new metric is one
//! entry there.

mod entry;
mod measured;
mod table;

use std::collections::BTreeMap;

pub use entry::{ComparedRuns, Latency, Printed, Role, Slack, Source, Total};
pub use measured::Measured;
pub use table::*;

use crate::sample::{Sample, ms};
use crate::tally::Distribution;
use crate::{Record, Slos, Tally};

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

/// The tally of `records` that the metrics need. More records can be added to it.
pub fn tally(records: &[Record], slos: Option<Slos>) -> Tally {
    let of_requests = LATENCIES.iter().filter_map(|latency| match latency.source {
        Source::Request(value) => Some((latency.key, value)),
        Source::Run(_) | Source::Gaps => None,
    });
    let mut tally = Tally::new(of_requests, slos);
    for record in records {
        tally.add(record);
    }
    tally
}

/// Every metric of a run, with these percentiles of each latency beside the standard ones.
pub fn compute(measured: Measured, percentiles: &[f64]) -> Values {
    from_tally(&tally(measured.records, measured.slos), measured, percentiles)
}

/// The same from a `tally`, which may cover more records than `measured` holds.
pub(crate) fn from_tally(tally: &Tally, measured: Measured, percentiles: &[f64]) -> Values {
    let mut values = compute_these(tally, measured, TOTALS, LATENCIES, percentiles);
    let mut latencies = LATENCIES.to_vec();
    latencies.retain(|latency| latency.role == Role::Gated && latency.only.is_none());
    for (class, of_class) in &tally.classes {
        let in_class = |record: &&Record| record.class.as_ref() == Some(class);
        let records: Vec<_> = measured.records.iter().filter(in_class).cloned().collect();
        let measured = Measured { records: &records, ..measured };
        for (name, value) in compute_these(of_class, measured, &CLASS_TOTALS, &latencies, percentiles) {
            if value.is_some() {
                values.insert(format!("{name}@{class}"), value);
            }
        }
    }
    values
}

fn compute_these(
    tally: &Tally,
    measured: Measured,
    totals: &[Total],
    latencies: &[Latency],
    percentiles: &[f64],
) -> Values {
    let totals = totals.iter().filter(|total| total.only.is_none_or(|kind| kind == measured.kind));
    let mut values: Values =
        totals.map(|total| (total.name.into(), (total.formula)(tally, &measured))).collect();
    let is_closed_loop = crate::closed_loop::is_closed_loop(measured.records);
    for latency in latencies.iter().filter(|latency| latency.only.is_none_or(|kind| kind == measured.kind)) {
        let needs_intended_times = [INTENDED_TTFT, INTENDED_E2EL, SEND_LAG].contains(latency);
        let summarise = if is_closed_loop && needs_intended_times {
            summariser(&Distribution::Exact(Vec::new()))
        } else {
            summariser(&latency.distribution(tally, measured))
        };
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
        let values = compute(Measured { records, startup_s: None, usage: None, duet: None, ..measured }, &[])
            .into_iter();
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
            // A healthy server has no growth, and zero has no ratio to anything.
            _ if self.name == MEMORY_GROWTH.name => 1.0 + value,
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

    /// Its title with its unit, if it has one, such as "Median TTFT (ms)".
    pub fn heading(&self) -> String {
        if self.unit.is_empty() { self.title.clone() } else { format!("{} ({})", self.title, self.unit) }
    }

    /// Its name without any class.
    pub fn base_name(&self) -> &str {
        self.name.split_once('@').map_or(&self.name, |(name, _)| name)
    }

    /// The slack of a metric that is no speed, such as memory or start-up time.
    pub fn slack(&self) -> Option<Slack> {
        TOTALS.iter().find(|total| total.name == self.name)?.slack
    }

    /// Whether a duet measures it while both servers work at once.
    pub fn is_of_duet(&self) -> bool {
        [SERVER_CPU, DUET_LATENCY].iter().any(|total| total.name == self.name)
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
fn summariser(values: &Distribution) -> Box<dyn Fn(Statistic) -> Option<f64>> {
    match values {
        Distribution::Binned(bins) => {
            let bins = bins.clone();
            Box::new(move |statistic| {
                let at = |percent| bins.median_equivalent(bins.value_at_percentile(percent)) as f64;
                (!bins.is_empty()).then(|| match statistic {
                    Statistic::Mean => bins.mean() / 1e3,
                    Statistic::Median => at(50.0) / 1e3,
                    Statistic::Std => bins.stdev() / 1e3,
                    Statistic::Percentile(percent) => at(percent) / 1e3,
                })
            })
        }
        Distribution::Exact(values) => {
            let sample = Sample::new(values.iter().copied().map(ms));
            Box::new(move |statistic| {
                sample.as_ref().map(|sample| match statistic {
                    Statistic::Mean => sample.mean(),
                    Statistic::Median => sample.median(),
                    Statistic::Std => sample.std(),
                    Statistic::Percentile(percent) => sample.percentile(percent),
                })
            })
        }
    }
}
