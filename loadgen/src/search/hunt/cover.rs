//! Chooses workloads that together have every pair of properties.

use std::collections::BTreeSet;

use super::workload::{Axis, Property, Workload};
use crate::spec::Feature;

/// These take the TTFT or the TPOT away, and with it a slowdown behind other properties.
const MASKS: [Feature; 2] = [Feature::NoStreaming, Feature::N];

pub type Pair = [Property; 2];

/// Every pair of `properties` that one workload can have.
pub fn pairs(properties: &[Property]) -> BTreeSet<Pair> {
    let all =
        properties.iter().flat_map(|&a| properties.iter().filter(move |&&b| a < b).map(move |&b| [a, b]));
    all.filter(|&pair| of_pair(pair).features.is_possible() && of_pair(pair).has(pair[0])).collect()
}

/// The plainest workload with both properties.
pub fn of_pair([a, b]: Pair) -> Workload {
    Workload::default().with(a).with(b)
}

/// Whether a slowdown behind `pair` would show in `workload`. Long prompts and replies would dilute the fixed cost of
/// two features, so those must be short.
pub fn covers(workload: Workload, pair: Pair) -> bool {
    let needed = of_pair(pair).features;
    let is_masked = MASKS.iter().any(|&mask| workload.features.has(mask) && !needed.has(mask));
    let is_diluted = pair.iter().all(|property| matches!(property, Property::Feature(_)))
        && workload.raised().any(|(axis, _)| axis != Axis::Concurrency);
    pair.iter().all(|&property| workload.has(property)) && !is_masked && !is_diluted
}

/// Adds up to `room` of the `properties` to the pair `seed`, each time the one that covers the most `open` pairs.
pub fn grow(
    seed: Pair,
    open: &BTreeSet<Pair>,
    properties: &[Property],
    room: usize,
    is_allowed: impl Fn(Workload) -> bool,
) -> Workload {
    let gain = |workload: Workload| open.iter().filter(|&&pair| covers(workload, pair)).count();
    let mut workload = of_pair(seed);
    for _ in 0..room {
        let larger = properties.iter().map(|&property| workload.with(property));
        let fitting =
            larger.filter(|&next| next.features.is_possible() && covers(next, seed) && is_allowed(next));
        match fitting.map(|next| (gain(next), next)).rev().max_by_key(|(gain, _)| *gain) {
            Some((more, next)) if more > gain(workload) => workload = next,
            _ => break,
        }
    }
    workload
}
