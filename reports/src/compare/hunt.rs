//! What `loadgen hunt` found, and what it searched.

use runs::Simulated;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::Gap;
use crate::causes::Cause;

/// The answer of a hunt.
#[derive(Default, Serialize)]
pub struct Hunt {
    /// The confirmed regressions, the worst first.
    pub findings: Vec<Lead>,
    /// The leads that new measurements neither confirmed nor ruled out.
    pub unconfirmed: Vec<Lead>,
    /// What the search tried.
    pub searched: Searched,
    /// Whether the user stopped it.
    pub interrupted: bool,
    /// What stood in for a model.
    pub simulated: Simulated,
    /// What keeps a hunt with no finding from passing.
    pub gaps: Vec<Gap>,
    /// What a reader should know beside that.
    pub warnings: Vec<String>,
}

/// The smallest workload that showed a regression.
#[derive(Serialize)]
pub struct Lead {
    /// The properties that could not be removed, such as `feature` and `min_input_len`.
    pub trigger: serde_json::Map<String, Value>,
    /// The same in words, such as "requests with stop strings".
    pub words: String,
    /// The metric that shows the regression.
    pub metric: String,
    /// Its change. That of an unconfirmed lead may come from the search, which flatters it.
    pub change_percent: f64,
    /// The change's interval, from the confirmation.
    pub interval_percent: Option<[f64; 2]>,
    /// What the confirmation said, or why there was none.
    pub headline: String,
    /// The `loadgen ab` command that shows it.
    pub command: String,
    /// The table to add to a suite, so that it is guarded from now on.
    pub suite: String,
    /// What `--explain` found.
    pub causes: Vec<Cause>,
}

/// The part of the space of workloads that a hunt has seen.
#[derive(Default, Serialize)]
pub struct Searched {
    /// How many short trials ran on each side.
    pub trials: usize,
    /// Each feature, length and concurrency that was tried.
    pub properties: Vec<String>,
    /// The features that the base refuses, with its reasons.
    pub not_tried: BTreeMap<String, String>,
    /// How many pairs of properties can be in one request.
    pub pairs: usize,
    /// How many of those were tried together.
    pub pairs_covered: usize,
    /// The regression that would have shown behind a covered pair, given the trials' noise.
    pub visible_percent: Option<f64>,
    /// For each property and each up to it, how many times as slow the candidate was in the mildest workload with both.
    pub ratios: Vec<Vec<Option<f64>>>,
}
