//! One metric that got worse in one scenario.

use std::fmt;

use jiff::Timestamp;
use runs::metrics::{
    CAPACITY, CONCURRENCY_CAPACITY, GOODPUT, ITL, MEMORY_GROWTH, Metric, PEAK_GPU_MEMORY, PEAK_MEMORY, TPOT,
    TTFT,
};
use runs::redact;
use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, Map, Value};

use crate::text::{from_to, in_mid_sentence};

/// How much further a share of failures or bad replies must rise, in percent of its cost, to be a new regression.
const COUNTED_MARGIN: f64 = 5.0;

/// One metric that got worse in one scenario.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    /// The id of the scenario's history.
    pub track: String,
    /// The scenario's name in its suite, or else its title.
    pub scenario: String,
    /// The id of a run that showed it.
    pub run: String,
    /// Whether that run was simulated.
    pub simulated: bool,
    /// Whether it was simulated by an emulated GPU.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated_gpu: bool,
    /// The metric's name.
    pub metric: String,
    /// The metric's value without the regression.
    pub before: f64,
    /// Its value with the regression.
    pub after: f64,
    /// The smallest regression in it that matters.
    pub threshold_percent: f64,
    /// Whether it built up over several nights.
    pub is_creep: bool,
    /// The night on which it was gone.
    pub recovered_at: Option<Timestamp>,
}

impl Effect {
    /// What stood in for the model in its run.
    pub fn simulated_by(&self) -> runs::Simulated {
        match (self.emulated_gpu, self.simulated) {
            (true, _) => runs::Simulated::EmulatedGpu,
            (false, true) => runs::Simulated::Engine,
            (false, false) => runs::Simulated::No,
        }
    }

    /// The metric that it names.
    pub fn metric(&self) -> Metric {
        Metric::named(&self.metric).expect("an alert's metrics are checked when it is read")
    }

    /// The signed change, which a base of zero does not have.
    pub fn change_percent(&self) -> Option<f64> {
        if self.before > 0.0 { Some(100.0 * (self.after / self.before - 1.0)) } else { None }
    }

    /// How much worse it is, in percent or, for a share of failures or bad replies, in points.
    pub fn loss(&self) -> f64 {
        match self.change_percent() {
            Some(percent) if !self.metric().is_counted() => percent.abs(),
            // A leak where there was none is as large a regression as any.
            None if self.metric() == MEMORY_GROWTH.metric() => f64::MAX,
            _ => (self.after - self.before).abs(),
        }
    }

    /// The metric by which interleaved runs test it. A search for the capacity is too long to interleave, so its
    /// trial offers the load that the base could take, and counts the requests that still meet the SLOs.
    pub fn trial_metric(&self) -> String {
        let is_capacity =
            [CAPACITY, CONCURRENCY_CAPACITY].iter().any(|total| total.metric().name == self.metric);
        if is_capacity { GOODPUT.metric().name } else { self.metric.clone() }
    }

    /// Leaves only what is fit to be stored. A title may spell out the fields of its requests.
    pub(super) fn redact(&mut self) {
        let Some((title, rest)) = self.scenario.split_once(", request fields ") else { return };
        let mut objects = Deserializer::from_str(rest).into_iter::<Map<String, Value>>();
        let Some(Ok(mut fields)) = objects.next() else { return };
        for (name, value) in &mut fields {
            *value = redact::json(name, value);
        }
        self.scenario =
            format!("{title}, request fields {}{}", Value::Object(fields), &rest[objects.byte_offset()..]);
    }

    /// Whether it is under twice the threshold, so that one night's noise could hide it.
    pub(super) fn is_small(&self) -> bool {
        self.loss() < 2.0 * self.threshold_percent
    }

    /// How much of it a `value` of the metric has: 0 at `before`, and 1 at `after`.
    pub(super) fn share_in(&self, value: f64) -> f64 {
        (value - self.before) / (self.after - self.before)
    }

    /// Whether `value` is clearly worse still than `after`.
    pub(super) fn is_exceeded_by(&self, value: f64) -> bool {
        let metric = self.metric();
        let margin = if metric.is_counted() { COUNTED_MARGIN } else { 2.0 * self.threshold_percent };
        metric.cost(value) > metric.cost(self.after) * (1.0 + margin / 100.0)
    }
}

/// Whether a metric follows from the times of the first token and the later ones, as end-to-end latency and
/// throughput do.
pub fn is_derived(metric: &Metric) -> bool {
    let is_token_latency = metric.of_latency.is_some_and(|(latency, _)| [TTFT, TPOT, ITL].contains(&latency));
    let is_memory =
        [PEAK_MEMORY, PEAK_GPU_MEMORY, MEMORY_GROWTH].iter().any(|total| total.metric() == *metric);
    !is_token_latency && !is_memory && !metric.is_counted()
}

impl fmt::Display for Effect {
    /// Such as "median TPOT +71% (14.0 → 23.9 ms)".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metric = self.metric();
        write!(f, "{} ", in_mid_sentence(&metric.title))?;
        if self.is_creep {
            write!(f, "crept ")?;
        }
        match self.change_percent() {
            Some(percent) if !metric.is_counted() => {
                let decimals = if percent.abs() < 10.0 { 1 } else { 0 };
                write!(f, "{percent:+.decimals$}%")?;
            }
            _ if metric == MEMORY_GROWTH.metric() => write!(f, "began")?,
            _ => write!(f, "{:+.1} points", self.after - self.before)?,
        }
        write!(f, " ({})", from_to(self.before, self.after, metric.unit))
    }
}
