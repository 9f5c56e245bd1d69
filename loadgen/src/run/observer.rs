//! The hook for anything that watches a run from the side.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use runs::{Run, Tally};

use crate::send::Counters;

/// An observer is made just before the clock starts, so it can take a reading from before the run.
pub trait Observer: Send {
    /// Watches, on a thread of its own, for as long as requests are being sent. A run in slices calls it
    /// for each of them.
    fn watch(&mut self, sending: &Sending);

    /// Adds what was seen to the run, before its figures are worked out from this `tally`.
    fn finish(self: Box<Self>, run: &mut Run, tally: &Tally);
}

/// Tells a thread when the sending is over, which is when the channel's sender is dropped.
pub struct Sending {
    pub end: Receiver<()>,
    pub counters: Arc<Counters>,
}

impl Sending {
    /// Sleeps for `period` or until the sending is over, and returns whether it still goes on.
    pub fn continues_after(&self, period: Duration) -> bool {
        self.end.recv_timeout(period) == Err(RecvTimeoutError::Timeout)
    }

    /// How many requests have ended without a failure, be they measured or not.
    pub fn served(&self) -> u64 {
        self.counters.ended.load(Relaxed).saturating_sub(self.counters.failed.load(Relaxed))
    }
}
