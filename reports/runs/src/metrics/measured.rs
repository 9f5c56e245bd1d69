//! What a metric's formula may read, and the sums that several formulas share.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Kind, Record, ReplyCheck, ReplyFault, ServerTotals, Slos};

/// A run's records, with the settings that formulas need.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    /// The run's records.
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
        }
    }

    pub(super) fn completed(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.completed())
    }

    pub(super) fn count(&self, test: impl Fn(&Record) -> bool) -> f64 {
        self.records.iter().filter(|record| test(record)).count() as f64
    }

    pub(super) fn failed(&self) -> f64 {
        self.count(|record| record.failure().is_some())
    }

    pub(super) fn replies_with(&self, fault: ReplyFault) -> Option<f64> {
        Some(self.count(|record| record.bad_reply() == Some(fault)))
    }

    /// `count` as a percentage of the requests that completed or failed.
    pub(super) fn percent_of_ended(&self, count: f64) -> Option<f64> {
        let ended = self.failed() + self.count(Record::completed);
        (ended > 0.0).then(|| 100.0 * count / ended)
    }

    pub(super) fn within_slos(&self) -> Option<f64> {
        self.slos.map(|slos| self.count(|record| slos.met_by(record)))
    }

    /// Counts the wait for a concurrency cap too. That is a user's wait only if requests arrive at a rate.
    pub(super) fn within_slos_from_intended_time(&self) -> Option<f64> {
        let held = |record: &Record| record.released.saturating_sub(record.intended);
        let openers = || self.records.iter().filter(|record| record.turn == 0 && record.slice.is_none());
        let applies = openers().any(|record| !record.intended.is_zero())
            && openers().any(|record| !held(record).is_zero());
        self.slos.filter(|_| applies).map(|slos| self.count(|record| slos.met_after(held(record), record)))
    }

    pub(super) fn input_tokens(&self) -> f64 {
        self.completed().map(|record| u64::from(record.tokens.input)).sum::<u64>() as f64
    }

    pub(super) fn output_tokens(&self) -> f64 {
        self.completed().map(|record| u64::from(record.tokens.output)).sum::<u64>() as f64
    }

    /// Whether any request asked for text.
    pub(super) fn generates(&self) -> bool {
        self.records.is_empty() || !self.records.iter().all(|record| record.pooling)
    }

    /// The output tokens, unless so many counts are false that a throughput would mean nothing.
    pub(super) fn trusted_output_tokens(&self) -> Option<f64> {
        let false_counts = self.replies_with(ReplyFault::UsageMismatch)?;
        (10.0 * false_counts <= self.count(Record::completed)).then(|| self.output_tokens())
    }

    /// From the start of the run to the end of its last request, so it includes the drain. A run in slices
    /// counts only the time within them, since the other side ran in between.
    pub(super) fn duration(&self) -> Option<f64> {
        let mut spans = BTreeMap::new();
        for record in self.records {
            let start = record.slice.map_or(Duration::ZERO, |_| record.intended);
            let span = spans.entry(record.slice).or_insert((start, record.ended()));
            *span = (span.0.min(start), span.1.max(record.ended()));
        }
        spans.into_values().map(|(start, end)| end.saturating_sub(start).as_secs_f64()).reduce(|a, b| a + b)
    }

    pub(super) fn per_second(&self, amount: f64) -> Option<f64> {
        self.duration().filter(|&seconds| seconds > 0.0).map(|seconds| amount / seconds)
    }

    /// What each output token took of something that is used up at `rate` a second.
    pub(super) fn per_output_token(&self, rate: f64) -> Option<f64> {
        Some(rate * self.duration()? / self.trusted_output_tokens().filter(|&tokens| tokens > 0.0)?)
    }

    pub(super) fn cached_tokens(&self) -> Option<f64> {
        self.completed().filter_map(|record| record.tokens.cached).map(f64::from).reduce(|a, b| a + b)
    }

    /// From each conversation's first send to its last token, unless one of its requests failed. A run of single
    /// requests has no sessions.
    pub(super) fn session_latencies(&self) -> Vec<Duration> {
        let has_sessions = self.records.iter().any(|record| record.turn > 0);
        let sessions = self.records.chunk_by(|a, b| a.index == b.index).take_while(|_| has_sessions);
        sessions.filter_map(|session| span(session.iter())).collect()
    }

    pub(super) fn peak_concurrency(&self) -> Option<f64> {
        // An end sorts before a start at the same instant, so back-to-back requests do not overlap.
        let mut changes: Vec<_> =
            self.records.iter().flat_map(|record| [(record.sent, 1), (record.ended(), -1)]).collect();
        changes.sort_unstable();
        let open = changes.iter().scan(0, |open: &mut i32, (_, change)| {
            *open += change;
            Some(*open)
        });
        open.max().map(f64::from)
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
