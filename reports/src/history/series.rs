//! One metric night by night, and the points at which it changed.

use runs::metrics::Metric;
use serde::Serialize;

use crate::text::from_to;

/// Zero has no logarithm, and a throughput of zero must not be dropped, so it is fitted as this.
const NEAR_ZERO: f64 = 1e-9;

pub fn to_log(value: f64) -> f64 {
    value.max(NEAR_ZERO).ln()
}

pub fn from_log(log: f64) -> f64 {
    if log < to_log(10.0 * NEAR_ZERO) { 0.0 } else { log.exp() }
}

/// One metric of a track.
#[derive(Debug)]
pub struct Series {
    pub metric: Metric,
    pub points: Vec<Point>,
    pub changes: Vec<ChangePoint>,
}

impl Series {
    /// Its value on the track's night at `place`.
    pub fn value_at(&self, place: usize) -> Option<f64> {
        let index = self.points.binary_search_by_key(&place, |point| point.night).ok()?;
        Some(self.points[index].value)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// Its place among the track's nights.
    pub night: usize,
    /// The geometric mean of the night's runs.
    pub value: f64,
    /// The value without its noise.
    pub level: f64,
}

/// How much a metric varies from night to night when nothing changes.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// The standard deviation of its logarithm.
    pub spread: f64,
    pub degrees_of_freedom: f64,
    pub nights: usize,
    pub runs_a_night: f64,
}

/// A lasting change of a metric by more than the threshold. Nights are places among the track's.
#[derive(Clone, Debug)]
pub struct ChangePoint {
    /// The last night before it.
    pub previous: usize,
    /// The first night after it began.
    pub night: usize,
    /// The first night on the new level. It is later than `night` for creep.
    pub settled: usize,
    pub before: f64,
    pub after: f64,
    pub cause: Cause,
    /// What changed with it and could explain it, other than the version.
    pub remark: Option<&'static str>,
    /// Whether the metric got better.
    pub is_gain: bool,
    /// Whether somebody accepted a night that has it.
    pub has_accepted_night: bool,
    /// Whether the metric has since returned to its earlier level.
    pub has_returned: bool,
    /// The number of the alert that it is part of.
    pub alert: Option<u32>,
}

/// Whether the version can have brought a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Version,
    Environment,
}

impl ChangePoint {
    pub fn percent(&self) -> f64 {
        100.0 * (self.after / self.before - 1.0)
    }

    pub fn is_creep(&self) -> bool {
        self.settled > self.night
    }

    /// Such as "Median TTFT stepped 16.5% worse (27.0 → 31.5 ms)".
    pub fn in_words(&self, metric: &Metric) -> String {
        let title = &metric.title;
        let size = self.percent().abs();
        let figures = from_to(self.before, self.after, metric.unit);
        let way = if self.is_gain { "better" } else { "worse" };
        if self.before == 0.0 {
            format!("{title} rose from zero ({figures})")
        } else if self.is_creep() {
            format!("{title} crept {size:.1}% {way} over {} nights ({figures})", self.settled - self.previous)
        } else {
            format!("{title} stepped {size:.1}% {way} ({figures})")
        }
    }
}
