//! The metrics: each one's name, title, unit, better direction and formula.
//!
//! Summaries, comparisons and exports all read the one table in `table.rs`, so a new metric is one
//! entry there.

mod table;

use std::collections::BTreeMap;

use crate::histograms::histogram;
use crate::sample::{Sample, ms};
use crate::{Kind, Record, Slos};
use table::{LATENCIES, Latency, Source, TOTALS, Total};

/// Metrics by name. What was not measured is `None`, never 0.
pub type Values = BTreeMap<String, Option<f64>>;

/// Percentiles that every run has, whichever others are asked for.
const STANDARD_PERCENTILES: [f64; 3] = [90.0, 95.0, 99.0];

/// What a metric's name means.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// Its JSON key, which is vLLM's where vLLM has one.
    pub name: String,
    /// Its name for people, such as "Median TTFT".
    pub title: String,
    /// Its unit; empty for a count.
    pub unit: &'static str,
    /// Which way is better. `None` for what only describes the run.
    pub better: Option<Better>,
    /// For a statistic of a latency: the latency's key, such as `ttft`, and which statistic.
    pub of_latency: Option<(&'static str, Statistic)>,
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

/// What formulas may read.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    /// The run's records.
    pub records: &'a [Record],
    /// Which benchmark it was.
    pub kind: Kind,
    /// For a latency run, how many requests in a row make a batch.
    pub batch_size: usize,
    /// The limits for goodput.
    pub slos: Option<Slos>,
}

impl<'a> Measured<'a> {
    /// A serving run with no SLOs.
    pub fn serving(records: &'a [Record]) -> Self {
        Self { records, kind: Kind::Serving, batch_size: 1, slos: None }
    }
}

/// Every metric of a run, with these percentiles of each latency beside the standard ones.
pub fn compute(measured: Measured, percentiles: &[f64]) -> Values {
    let totals = TOTALS.iter().filter(|total| total.only.is_none_or(|kind| kind == measured.kind));
    let mut values: Values = totals.map(|total| (total.name.into(), (total.formula)(&measured))).collect();
    for latency in LATENCIES.iter().filter(|latency| latency.only.is_none_or(|kind| kind == measured.kind)) {
        let summarise = summariser(&latency.source, &measured);
        let tails = STANDARD_PERCENTILES.iter().chain(percentiles).map(|&p| Statistic::Percentile(p));
        for statistic in [Statistic::Mean, Statistic::Median, Statistic::Std].into_iter().chain(tails) {
            values.insert(latency.metric(statistic).name, summarise(statistic));
        }
    }
    values
}

/// Every value, in milliseconds, of the latency with this key.
pub fn latencies(key: &str, measured: Measured) -> Vec<f64> {
    match LATENCIES.iter().find(|latency| latency.key == key).map(|latency| &latency.source) {
        Some(Source::Request(latency)) => measured.records.iter().filter_map(latency).map(ms).collect(),
        Some(Source::Run(latencies)) => latencies(&measured).into_iter().map(ms).collect(),
        Some(Source::Gaps) => measured.records.iter().flat_map(Record::itls).map(ms).collect(),
        None => Vec::new(),
    }
}

/// The metrics among `names` that the table knows, in the table's order.
pub fn in_order<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Metric> {
    let mut found: Vec<_> = names.into_iter().filter_map(find).collect();
    let key = |(place, metric): &(usize, Metric)| (*place, metric.of_latency.map(|(_, statistic)| statistic));
    found.sort_by(|a, b| key(a).partial_cmp(&key(b)).expect("percentiles are numbers"));
    found.dedup();
    found.into_iter().map(|(_, metric)| metric).collect()
}

impl Metric {
    /// Looks `name` up in the table.
    pub fn named(name: &str) -> Option<Self> {
        find(name).map(|(_, metric)| metric)
    }

    /// The heading of the latency that this is a statistic of, such as "Time to First Token".
    pub fn heading(&self) -> Option<&'static str> {
        let (key, _) = self.of_latency?;
        LATENCIES.iter().find(|latency| latency.key == key).map(|latency| latency.heading)
    }
}

/// A metric and its place in the table.
fn find(name: &str) -> Option<(usize, Metric)> {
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
fn summariser(source: &Source, measured: &Measured) -> Box<dyn Fn(Statistic) -> Option<f64>> {
    let sample = match source {
        Source::Request(latency) => Sample::new(measured.records.iter().filter_map(latency).map(ms)),
        Source::Run(latencies) => Sample::new(latencies(measured).into_iter().map(ms)),
        // There is a gap for every token, too many to sort.
        Source::Gaps => {
            let gaps = histogram(measured.records.iter().flat_map(Record::itls));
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
    };
    Box::new(move |statistic| {
        sample.as_ref().map(|sample| match statistic {
            Statistic::Mean => sample.mean(),
            Statistic::Median => sample.median(),
            Statistic::Std => sample.std(),
            Statistic::Percentile(percent) => sample.percentile(percent),
        })
    })
}

impl Total {
    fn metric(&self) -> Metric {
        let Self { name, title, unit, better, .. } = *self;
        Metric { name: name.into(), title: title.into(), unit, better, of_latency: None }
    }
}

impl Latency {
    fn metric(&self, statistic: Statistic) -> Metric {
        let word = match statistic {
            Statistic::Mean => "Mean".into(),
            Statistic::Median => "Median".into(),
            Statistic::Std => "Std".into(),
            Statistic::Percentile(percent) => format!("P{percent}"),
        };
        Metric {
            name: format!("{}_{}_ms", word.to_lowercase(), self.key),
            title: format!("{word} {}", self.title),
            unit: "ms",
            better: Some(Better::Lower),
            of_latency: Some((self.key, statistic)),
        }
    }
}
