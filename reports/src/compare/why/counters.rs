//! The server's counters that rose faster on one side than on the other.

use runs::RunData;

use super::Difference;
use crate::causes::{CauseKind, suspicion};
use crate::compare::Sides;
use crate::stats::mean;
use crate::text::{distinct, number};

/// The sides must be this share of the larger one apart.
const MIN_GAP: f64 = 0.2;
/// A counter that rose less often than this for each request is mostly chance.
const MIN_RATE: f64 = 0.05;

/// Each counter whose values on the two sides are further apart than those of either side are from each other.
pub fn differences(sides: &Sides) -> Vec<Difference> {
    let counters = |data: &&RunData| data.run.server.snapshot.as_ref().map(|own| own.counters.clone());
    let [base, candidate] = sides.each_ref().map(|side| side.iter().filter_map(counters).collect::<Vec<_>>());
    let difference = |name: &String| {
        let [Some(base), Some(candidate)] = [&base, &candidate].map(|side| {
            let values: Option<Vec<_>> = side.iter().map(|counters| counters.get(name).copied()).collect();
            values.filter(|values| !values.is_empty())
        }) else {
            return None;
        };
        let [(low, high), (other_low, other_high)] = [&base, &candidate].map(|values| {
            values.iter().fold((f64::MAX, 0.0), |(low, high), &one| (one.min(low), one.max(high)))
        });
        let gap = f64::max(other_low - high, low - other_high);
        let least = [high - low, other_high - other_low, MIN_GAP * high.max(other_high), MIN_RATE];
        let [base, candidate] =
            [base, candidate].map(|values| Some(format!("{} a request", number(mean(&values), ""))));
        least.into_iter().all(|least| gap > least).then(|| Difference {
            key: name.clone(),
            base,
            candidate,
            kind: Some(CauseKind::Counter),
            suspicion: suspicion(CauseKind::Counter, name),
        })
    };
    distinct(candidate.iter().flat_map(|counters| counters.keys()))
        .into_iter()
        .filter_map(difference)
        .collect()
}
