//! The most requests that were open at once, in bounded memory.

use std::time::Duration;

use crate::Record;

/// When this many starts and ends have gathered, the earlier half is summed up. Records come roughly in order of time,
/// so only a request that outlives that many others can be counted from later than it began.
const MAX_CHANGES: usize = 200_000;

#[derive(Clone, Debug, Default)]
pub struct Concurrency {
    /// Each start is a change of 1, and each end one of -1.
    changes: Vec<(Duration, i32)>,
    /// How many were open after the changes that have been summed up.
    open: i32,
    peak: Option<i32>,
}

impl Concurrency {
    pub fn add(&mut self, record: &Record) {
        self.changes.extend([(record.sent, 1), (record.ended(), -1)]);
        if self.changes.len() >= MAX_CHANGES {
            self.sum_up_first(MAX_CHANGES / 2);
        }
    }

    pub fn peak(&self) -> Option<f64> {
        let mut all = self.clone();
        all.sum_up_first(all.changes.len());
        all.peak.map(f64::from)
    }

    fn sum_up_first(&mut self, count: usize) {
        // An end sorts before a start at the same instant, so back-to-back requests do not overlap.
        self.changes.sort_unstable();
        for (_, change) in self.changes.drain(..count) {
            self.open += change;
            self.peak = self.peak.max(Some(self.open));
        }
    }
}
