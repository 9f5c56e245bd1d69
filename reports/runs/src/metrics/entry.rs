//! The two kinds of entry in the metric table: a total and a latency.

use std::borrow::Cow;
use std::time::Duration;

use super::{Better, Measured, Metric, Statistic};
use crate::tally::Distribution;
use crate::{Kind, Record, Tally};

/// One figure about a whole run.
#[derive(Clone, Copy, Debug)]
pub struct Total {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) unit: &'static str,
    pub(super) better: Option<Better>,
    /// The only kind of run that has it.
    pub(super) only: Option<Kind>,
    pub(super) formula: fn(&Tally, &Measured) -> Option<f64>,
    /// What comparisons do with it.
    pub role: Role,
    /// Whether it means anything in a comparison of these runs.
    pub compared_if: fn(&ComparedRuns) -> bool,
    /// The latency that it is the mean of, if any.
    pub mean_of: Option<Latency>,
    /// Whether a summary prints it when it is zero.
    pub printed_at_zero: bool,
    /// How much it may grow on a healthy server, if that is more than a speed may change.
    pub slack: Option<Slack>,
}

/// A total that has slack is a regression only when it grows past both of these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slack {
    /// The least threshold, unless the user names the metric's own.
    pub percent: f64,
    /// The least change, in the metric's unit.
    pub amount: f64,
}

/// A latency, which gives the metrics `{mean,median,std,pNN}_{key}_ms`.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    /// The middle of its metrics' names, such as `ttft`.
    pub key: &'static str,
    /// Its short name, such as "TTFT".
    pub title: &'static str,
    /// Its heading in a summary, such as "Time to First Token".
    pub heading: &'static str,
    /// The only kind of run that has it.
    pub only: Option<Kind>,
    /// Where its values come from.
    pub source: Source,
    /// What comparisons do with it.
    pub role: Role,
    /// The statistics that a comparison shows, beside a tail percentile.
    pub averages: &'static [Statistic],
    /// When a summary gives it a section.
    pub printed: Printed,
}

/// Where a latency's values come from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// Each request has at most one value.
    Request(fn(&Record) -> Option<Duration>),
    /// The values follow from the whole run.
    Run(fn(&Measured) -> Vec<Duration>),
    /// Each gap between two chunks is a value.
    Gaps,
}

/// What comparisons do with a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// They leave it out unless `--gate-on` names it.
    OnRequest,
    /// They show it, but it decides no verdict.
    Compared,
    /// It decides the verdict, and histories follow it.
    Gated,
}

/// When a summary gives a latency a section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Printed {
    /// Whenever it was measured.
    Always,
    /// When a concurrency cap or the client delayed requests.
    IfSentLate,
    /// Never, though other sections may quote it.
    Never,
}

/// What a total's entry may ask about the runs of a comparison.
pub struct ComparedRuns<'a> {
    /// Which benchmark they ran.
    pub kind: Kind,
    /// Whether all had the same SLOs.
    pub same_slos: bool,
    /// Whether all counted their replicas for one rate.
    pub same_target_rate: bool,
    /// Whether all read their server's CPU time and memory from one kind of source.
    pub same_usage_source: bool,
    /// Tells whether all measured a total.
    pub all_have: &'a dyn Fn(Total) -> bool,
}

pub(super) const fn total(
    name: &'static str,
    title: &'static str,
    unit: &'static str,
    better: Option<Better>,
    formula: fn(&Tally, &Measured) -> Option<f64>,
) -> Total {
    let role = if better.is_some() { Role::Compared } else { Role::OnRequest };
    Total {
        name,
        title,
        unit,
        better,
        only: None,
        formula,
        role,
        compared_if: |_| true,
        mean_of: None,
        printed_at_zero: true,
        slack: None,
    }
}

pub(super) const fn latency(
    key: &'static str,
    title: &'static str,
    heading: &'static str,
    source: Source,
) -> Latency {
    let averages = &[Statistic::Median];
    Latency {
        key,
        title,
        heading,
        only: None,
        source,
        role: Role::Compared,
        averages,
        printed: Printed::Always,
    }
}

impl Total {
    /// The metric that this entry defines.
    pub fn metric(self) -> Metric {
        let Self { name, title, unit, better, .. } = self;
        Metric { name: name.into(), title: title.into(), unit, better, of_latency: None, class: None }
    }
}

/// A total stands for its name, as in `run.metric(COMPLETED)`.
impl AsRef<str> for Total {
    fn as_ref(&self) -> &str {
        self.name
    }
}

impl Latency {
    /// Makes it a latency that only explains others, and that comparisons leave out.
    pub(super) const fn diagnostic(self, printed: Printed) -> Self {
        Self { role: Role::OnRequest, printed, ..self }
    }

    /// The metric for one statistic of this latency.
    pub fn metric(self, statistic: Statistic) -> Metric {
        let word = match statistic {
            Statistic::Percentile(percent) => format!("P{percent}"),
            Statistic::Mean => "Mean".into(),
            Statistic::Median => "Median".into(),
            Statistic::Std => "Std".into(),
        };
        Metric {
            name: format!("{}_{}_ms", word.to_lowercase(), self.key),
            title: format!("{} {}", if statistic == Statistic::MAX { "Max" } else { &word }, self.title),
            unit: "ms",
            better: Some(Better::Lower),
            of_latency: Some((self, statistic)),
            class: None,
        }
    }

    /// The metric for its median.
    pub fn median(self) -> Metric {
        self.metric(Statistic::Median)
    }

    /// Its values in a run that has this `tally`.
    pub(crate) fn distribution<'t>(self, tally: &'t Tally, run: Measured) -> Cow<'t, Distribution> {
        match self.source {
            Source::Request(_) => Cow::Borrowed(&tally.latencies[self.key].1),
            Source::Run(values) => Cow::Owned(Distribution::Exact(values(&run))),
            Source::Gaps => Cow::Borrowed(&tally.gaps),
        }
    }

    /// Every value of it in a run's records.
    pub fn values<'a>(self, run: Measured<'a>) -> Box<dyn Iterator<Item = Duration> + 'a> {
        match self.source {
            Source::Request(value) => Box::new(run.records.iter().filter_map(value)),
            Source::Run(values) => Box::new(values(&run).into_iter()),
            Source::Gaps => Box::new(run.records.iter().flat_map(Record::itls)),
        }
    }
}

impl PartialEq for Latency {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}
