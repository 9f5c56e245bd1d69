//! What a metric's formula may read beside the run's tally.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Duet, Kind, Record, ReplyCheck, ServerTotals, Slos, Usage};

/// A run's records, with the settings that formulas need.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    /// The run's records, or an even sample of a long run's conversations.
    pub records: &'a [Record],
    /// Which benchmark the run was.
    pub kind: Kind,
    /// For a latency run, how many requests in a row make a batch.
    pub batch_size: usize,
    /// The limits for goodput.
    pub slos: Option<Slos>,
    /// The result of the probes that followed the run.
    pub reply_check: Option<ReplyCheck>,
    /// How long the server took to start.
    pub startup_s: Option<f64>,
    /// What the server's counters say.
    pub server_totals: ServerTotals,
    /// What the server costs for an hour.
    pub price_per_hour: Option<f64>,
    /// The server's CPU time and memory.
    pub usage: Option<&'a Usage>,
    /// What the server did in a duet.
    pub duet: Option<Duet>,
}

impl<'a> Measured<'a> {
    /// A serving run with no SLOs.
    pub fn serving(records: &'a [Record]) -> Self {
        Self {
            records,
            kind: Kind::Serving,
            batch_size: 1,
            slos: None,
            reply_check: None,
            startup_s: None,
            server_totals: ServerTotals::default(),
            price_per_hour: None,
            usage: None,
            duet: None,
        }
    }

    /// From each conversation's first send to its last token, unless one of its requests failed. A run of single
    /// requests has no sessions.
    pub(super) fn session_latencies(&self) -> Vec<Duration> {
        let has_sessions = self.records.iter().any(|record| record.turn > 0);
        let sessions = self.records.chunk_by(|a, b| a.index == b.index).take_while(|_| has_sessions);
        sessions.filter_map(|session| span(session.iter())).collect()
    }

    /// From each batch's first send to its last token. A batch with a failure in it has no latency.
    pub(super) fn batch_latencies(&self) -> Vec<Duration> {
        let mut batches = BTreeMap::<usize, Vec<&Record>>::new();
        for record in self.records {
            batches.entry(record.index / self.batch_size.max(1)).or_default().push(record);
        }
        batches.into_values().filter_map(|batch| span(batch.into_iter())).collect()
    }
}

/// From the first send of `records` to their last token, if all completed.
fn span<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Option<Duration> {
    let start = records.clone().map(|record| record.sent).min()?;
    let mut ends = records.map(|record| Some(record.sent + record.e2el()?));
    Some(ends.try_fold(start, |latest, end| Some(latest.max(end?)))? - start)
}
