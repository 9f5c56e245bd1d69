//! Numbers that vary from run to run, and still differ between the sides: counters, and sizes such as a KV cache's.

use formats::pattern;
use runs::RunData;

use super::Difference;
use crate::causes::{CauseKind, suspicion};
use crate::compare::SideId::{Base, Candidate};
use crate::compare::Sides;
use crate::stats::mean;
use crate::text::{distinct, number};

/// The sides must be this share of the larger one apart.
const MIN_GAP: f64 = 0.2;
/// A counter that rose less often than this for each request is mostly chance.
const MIN_RATE: f64 = 0.05;
/// A setting that varies by more than this share between starts is an id or a seed, and not a size.
const MAX_SPREAD_OF_A_SIZE: f64 = 0.03;

/// The lowest and the highest of one side's values.
type Range = (f64, f64);

/// Each counter whose values on the two sides are further apart than those of either side are from each other.
pub fn counters(sides: &Sides) -> Vec<Difference> {
    let [base, candidate] = sides.each_ref().map(|side| {
        side.iter()
            .filter_map(|data: &&RunData| Some(&data.run.server.snapshot.as_ref()?.counters))
            .collect::<Vec<_>>()
    });
    let difference = |name: &String| {
        let [base, candidate] = [&base, &candidate]
            .map(|side| side.iter().map(|own| own.get(name).copied()).collect::<Option<Vec<_>>>());
        let values = [base?, candidate?];
        if gap([range(&values[Base])?, range(&values[Candidate])?])? <= MIN_RATE {
            return None;
        }
        let [base, candidate] = values.map(|side| Some(format!("{} a request", number(mean(&side), ""))));
        Some(Difference {
            key: name.clone(),
            base,
            candidate,
            kind: Some(CauseKind::Counter),
            suspicion: suspicion(CauseKind::Counter, name),
        })
    };
    distinct(candidate.iter().flat_map(|own| own.keys())).into_iter().filter_map(difference).collect()
}

/// Whether the first number in these texts is nearly steady on each side, and far from the other side's. A server that
/// sizes its cache by the free memory gets a slightly different one at each start.
pub fn are_sizes_apart(texts: [&[String]; 2]) -> bool {
    let first_number =
        |text: &String| pattern!(r"\d[\d,]*(\.\d+)?").find(text)?.as_str().replace(',', "").parse().ok();
    let [base, candidate] = texts.map(|own| {
        let range = range(&own.iter().map(first_number).collect::<Option<Vec<_>>>()?);
        range.filter(|(low, high)| own.len() > 1 && high - low <= MAX_SPREAD_OF_A_SIZE * high)
    });
    base.zip(candidate).is_some_and(|ranges| gap(ranges.into()).is_some())
}

fn range(values: &[f64]) -> Option<Range> {
    values
        .iter()
        .map(|&value| (value, value))
        .reduce(|(low, high), (next, _)| (low.min(next), high.max(next)))
}

/// The distance between two ranges, if it is wider than either of them and large enough to matter.
fn gap([(low, high), (other_low, other_high)]: [Range; 2]) -> Option<f64> {
    let least = [high - low, other_high - other_low, MIN_GAP * high.max(other_high)];
    Some(f64::max(other_low - high, low - other_high)).filter(|&gap| least.iter().all(|&least| gap > least))
}
