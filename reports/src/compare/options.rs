//! The user's choices of how to judge a comparison.

use crate::gate::{Gate, Limit, Thresholds};
use crate::history::History;

/// How to judge.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The smallest regression that matters. With none, it is the suite's, or else [the default](super::DEFAULT_THRESHOLD).
    pub thresholds: Thresholds,
    /// A latency that changes by less than this is no regression.
    pub min_change_ms: Option<f64>,
    /// Whether to judge sides that differ in scenario, tool or workload as if they did not.
    pub force: bool,
    /// If not empty, the only speeds to gate on. They take the place of the suite's.
    pub gate_on: Vec<String>,
    /// Whether to leave bad replies and reply agreement ungated, for a change that is meant to alter replies.
    pub no_reply_check: bool,
    /// Fixed limits that the candidate must meet.
    pub require: Vec<Limit>,
    /// How many other comparisons could raise the same alarm, and so share its chance of error.
    pub other_tries: usize,
    /// Earlier nights, which tell how much a scenario varies by itself.
    pub history: History,
}

impl Options {
    /// The same, with one threshold for every metric.
    pub fn with_threshold(self, percent: f64) -> Self {
        Self { thresholds: Thresholds { default: Some(percent), ..Thresholds::default() }, ..self }
    }

    /// A value that changes with anything that could change a verdict, apart from the history.
    pub fn fingerprint(&self) -> serde_json::Value {
        let Self { thresholds, min_change_ms, gate_on, force, no_reply_check, .. } = self;
        serde_json::json!([thresholds.to_string(), min_change_ms, gate_on, force, no_reply_check])
    }

    pub(crate) fn gate(&self) -> Gate<'_> {
        Gate {
            thresholds: &self.thresholds,
            min_change_ms: self.min_change_ms,
            gate_on: &self.gate_on,
            no_reply_check: self.no_reply_check,
        }
    }
}
