//! How many requests were open over time, and whether that number settled.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Load;
use crate::{Outcome, Record};

const SLICES: usize = 40;
/// A run can only settle if sending lasts this many times as long as a typical request.
const LIFETIMES_TO_SETTLE: f64 = 3.0;
/// Fewer requests show no level.
const MIN_REQUESTS: usize = 10;
/// Growth from the middle third of sending to the last that still counts as level, beyond chance.
const LEVEL_WITHIN: f64 = 0.1;

/// The run in equal slices of time, with the mean number of requests in each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backlog {
    /// The length of a slice.
    pub slice_s: f64,
    /// When the last request was sent; after it the run only drains.
    pub sending_s: f64,
    /// Requests that were due and had not ended.
    pub open: Vec<f64>,
    /// Those of them that had no output yet.
    pub waiting: Vec<f64>,
    /// Whether the number of requests at the server had levelled off before sending ended, and no latency drifted.
    pub steady: bool,
}

impl Backlog {
    /// Whether the run mostly drained: then it shows how the server takes a burst, not a rate.
    pub fn is_burst(&self) -> bool {
        let peak = self.open.iter().copied().fold(0.0, f64::max);
        peak >= 2.0 && 4.0 * self.sending_s < self.slice_s * self.open.len() as f64
    }

    /// Each record stands for `weight` requests.
    pub(super) fn of(records: &[Record], weight: f64, load: &Load, is_closed_loop: bool) -> Self {
        let due = |record: &Record| if is_closed_loop { record.released } else { record.intended };
        let latest = |time: fn(&Record) -> Duration| records.iter().map(time).max().unwrap_or_default();
        let (end, sending) = (latest(Record::ended).as_secs_f64(), latest(|r| r.sent).as_secs_f64());
        let first_output = |record: &Record| record.sent + record.chunks.first().unwrap_or(record.closed);
        let over_time = |until: &dyn Fn(&Record) -> Duration| {
            let means = occupancy(records.iter().map(|record| (due(record), until(record))), end, SLICES);
            means.into_iter().map(|mean| (weight * mean * 100.0).round() / 100.0).collect()
        };
        Self {
            slice_s: end / SLICES as f64,
            sending_s: sending,
            open: over_time(&Record::ended),
            waiting: over_time(&first_output),
            steady: !matches!(load, Load::Overloaded { .. }) && levelled_off(records, sending),
        }
    }
}

fn levelled_off(records: &[Record], sending: f64) -> bool {
    // Requests that were cut off would make a lifetime look shorter than it is.
    if records.len() < MIN_REQUESTS || records.iter().any(|record| record.outcome == Outcome::Interrupted) {
        return false;
    }
    let lifetime =
        records.iter().map(|record| record.closed.as_secs_f64()).sum::<f64>() / records.len() as f64;
    let thirds = occupancy(records.iter().map(|record| (record.sent, record.ended())), sending, 3);
    let [_, middle, last] = thirds[..] else { return false };
    // The number open is roughly Poisson, so its root is what chance alone moves it by.
    sending >= LIFETIMES_TO_SETTLE * lifetime && last <= middle * (1.0 + LEVEL_WITHIN) + 2.0 * middle.sqrt()
}

/// The mean number of `spans` open in each of `slices` equal parts of the first `end` seconds.
fn occupancy(spans: impl Iterator<Item = (Duration, Duration)>, end: f64, slices: usize) -> Vec<f64> {
    if end <= 0.0 {
        return Vec::new();
    }
    let in_slices = |time: Duration| time.as_secs_f64() / end * slices as f64;
    let mut means = vec![0.0; slices];
    for (from, to) in spans.map(|(from, to)| (in_slices(from), in_slices(to))) {
        for (slice, mean) in means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            *mean += to.min(slice as f64 + 1.0) - from.max(slice as f64);
        }
    }
    means
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_is_tiny_or_cut_off_is_not_steady() {
        let record = |second| Record {
            sent: Duration::from_secs(second),
            closed: Duration::from_millis(100),
            outcome: Outcome::Completed { finish_reason: "length".into() },
            ..Record::default()
        };
        let mut records: Vec<_> = (0..20).map(record).collect();
        assert!(levelled_off(&records, 19.0));
        assert!(!levelled_off(&records[..3], 2.0));
        records[19].outcome = Outcome::Interrupted;
        assert!(!levelled_off(&records, 19.0));
    }
}
