//! The sums over a run's records. They are added one at a time, so that a run of any length needs little memory.

mod concurrency;
mod distribution;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use distribution::Distribution;

use crate::{Cause, Record, ReplyFault, Slos};
use concurrency::Concurrency;

/// How to get one latency's value from a request.
pub(crate) type LatencyOf = fn(&Record) -> Option<Duration>;

/// The sums over the records of a run, or of one class of its traffic.
#[derive(Clone, Debug)]
pub struct Tally {
    slos: Option<Slos>,
    pub(crate) records: usize,
    pub(crate) completed: usize,
    /// For each cause, how many requests failed, and the first one's message.
    pub(crate) failures: BTreeMap<Cause, (usize, String)>,
    pub(crate) bad_replies: BTreeMap<ReplyFault, usize>,
    pub(crate) input_tokens: u64,
    pub(crate) output_tokens: u64,
    pub(crate) cached_tokens: Option<u64>,
    pub(crate) oddities: Oddities,
    pub(crate) classes: BTreeMap<String, Tally>,
    /// The latencies that each request has at most one value of, by their keys.
    pub(crate) latencies: BTreeMap<&'static str, (LatencyOf, Distribution)>,
    /// There is a gap for every token, which is too many to sort.
    pub(crate) gaps: Distribution,
    pub(crate) concurrency: Concurrency,
    pooling: usize,
    within_slos: usize,
    /// The same, with the wait for a concurrency cap counted in.
    within_slos_after_wait: usize,
    /// Whether a conversation outside any slice was due later than at the start, and whether a cap held one.
    arrives_at_a_rate: bool,
    is_capped: bool,
    /// The start and the end of each slice, or of the whole run.
    spans: BTreeMap<Option<u32>, (Duration, Duration)>,
}

/// Counts of the requests that went otherwise than a reader would assume. [`crate::analysis::Analysis`] explains each.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Oddities {
    pub estimated_counts: usize,
    pub short_replies: usize,
    pub long_replies: usize,
    pub buffered_replies: usize,
    pub held_by_cap: usize,
    pub miscounted_prompts: usize,
    /// The tokens of the miscounted prompts by our count, and by the server's.
    pub expected_tokens: u64,
    pub counted_tokens: u64,
}

impl Tally {
    /// An empty tally of these latencies, which counts the requests within `slos`.
    pub(crate) fn new(
        latencies: impl Iterator<Item = (&'static str, LatencyOf)>,
        slos: Option<Slos>,
    ) -> Self {
        Self {
            slos,
            records: 0,
            completed: 0,
            failures: BTreeMap::new(),
            bad_replies: BTreeMap::new(),
            input_tokens: 0,
            output_tokens: 0,
            cached_tokens: None,
            oddities: Oddities::default(),
            classes: BTreeMap::new(),
            latencies: latencies.map(|(key, of)| (key, (of, Distribution::Exact(Vec::new())))).collect(),
            gaps: Distribution::binned(),
            concurrency: Concurrency::default(),
            pooling: 0,
            within_slos: 0,
            within_slos_after_wait: 0,
            arrives_at_a_rate: false,
            is_capped: false,
            spans: BTreeMap::new(),
        }
    }

    /// Adds one request, to the whole and to its class.
    pub fn add(&mut self, record: &Record) {
        self.add_to_sums(record);
        let Some(class) = &record.class else { return };
        if !self.classes.contains_key(class) {
            let latencies = self.latencies.iter().map(|(&key, &(of, _))| (key, of));
            self.classes.insert(class.clone(), Self::new(latencies, self.slos));
        }
        self.classes.get_mut(class).expect("the class was just added").add_to_sums(record);
    }

    /// How many requests completed.
    pub fn completed(&self) -> usize {
        self.completed
    }

    fn add_to_sums(&mut self, record: &Record) {
        self.records += 1;
        self.pooling += usize::from(record.pooling);
        self.concurrency.add(record);
        self.oddities.add(record);
        self.add_times(record);
        if let Some((cause, message)) = record.failure() {
            self.failures.entry(cause).or_insert_with(|| (0, message.into())).0 += 1;
        }
        if !record.completed() {
            return;
        }
        self.completed += 1;
        self.input_tokens += u64::from(record.tokens.input);
        self.output_tokens += u64::from(record.tokens.output);
        if let Some(cached) = record.tokens.cached {
            *self.cached_tokens.get_or_insert(0) += u64::from(cached);
        }
        if let Some(fault) = record.bad_reply() {
            *self.bad_replies.entry(fault).or_default() += 1;
        }
    }

    fn add_times(&mut self, record: &Record) {
        for (latency_of, values) in self.latencies.values_mut() {
            if let Some(value) = latency_of(record) {
                values.add(value);
            }
        }
        for gap in record.itls() {
            self.gaps.add(gap);
        }

        let start = if record.slice.is_some() { record.intended } else { Duration::ZERO };
        let span = self.spans.entry(record.slice).or_insert((start, record.ended()));
        *span = (span.0.min(start), span.1.max(record.ended()));

        let held = record.released.saturating_sub(record.intended);
        if record.turn == 0 && record.slice.is_none() {
            self.arrives_at_a_rate |= !record.intended.is_zero();
            self.is_capped |= !held.is_zero();
        }
        if let Some(slos) = self.slos {
            self.within_slos += usize::from(slos.met_by(record));
            self.within_slos_after_wait += usize::from(slos.met_after(held, record));
        }
    }

    pub(crate) fn failed(&self) -> f64 {
        self.failures.values().map(|(count, _)| count).sum::<usize>() as f64
    }

    pub(crate) fn replies_with(&self, fault: ReplyFault) -> Option<f64> {
        Some(self.bad_replies.get(&fault).copied().unwrap_or(0) as f64)
    }

    /// `count` as a percentage of the requests that completed or failed.
    pub(crate) fn percent_of_ended(&self, count: f64) -> Option<f64> {
        let ended = self.failed() + self.completed as f64;
        (ended > 0.0).then(|| 100.0 * count / ended)
    }

    pub(crate) fn within_slos(&self) -> Option<f64> {
        self.slos.map(|_| self.within_slos as f64)
    }

    /// Counts the wait for a concurrency cap too. That is a user's wait only if requests arrive at a rate.
    pub(crate) fn within_slos_from_intended_time(&self) -> Option<f64> {
        let applies = self.slos.is_some() && self.arrives_at_a_rate && self.is_capped;
        applies.then_some(self.within_slos_after_wait as f64)
    }

    /// Whether any request asked for text.
    pub(crate) fn generates(&self) -> bool {
        self.records == 0 || self.pooling < self.records
    }

    /// The output tokens, unless so many counts are false that a throughput would mean nothing.
    pub(crate) fn trusted_output_tokens(&self) -> Option<f64> {
        let false_counts = self.replies_with(ReplyFault::UsageMismatch)?;
        (10.0 * false_counts <= self.completed as f64).then_some(self.output_tokens as f64)
    }

    /// From the start of the run to the end of its last request, so it includes the drain. A run in slices
    /// counts only the time within them, since the other side ran in between.
    pub(crate) fn duration(&self) -> Option<f64> {
        self.spans.values().map(|(start, end)| end.saturating_sub(*start).as_secs_f64()).reduce(|a, b| a + b)
    }

    pub(crate) fn per_second(&self, amount: f64) -> Option<f64> {
        self.duration().filter(|&seconds| seconds > 0.0).map(|seconds| amount / seconds)
    }

    /// What each output token took of something that is used up at `rate` a second.
    pub(crate) fn per_output_token(&self, rate: f64) -> Option<f64> {
        Some(rate * self.duration()? / self.trusted_output_tokens().filter(|&tokens| tokens > 0.0)?)
    }
}

impl Oddities {
    fn add(&mut self, record: &Record) {
        let tokens = record.tokens;
        self.held_by_cap += usize::from(record.released > record.intended);
        if let Some(expected) = tokens.expected_input {
            self.miscounted_prompts += 1;
            self.expected_tokens += u64::from(expected);
            self.counted_tokens += u64::from(tokens.input);
        }
        if !record.completed() {
            return;
        }
        self.estimated_counts += usize::from(tokens.estimated);
        self.buffered_replies += usize::from(record.was_buffered());
        let has_true_count = !tokens.estimated && record.reply_fault != Some(ReplyFault::UsageMismatch);
        if has_true_count && let Some(max_tokens) = record.max_tokens {
            let cap = max_tokens.saturating_mul(record.choices.unwrap_or(1));
            self.short_replies += usize::from(tokens.output < cap);
            // Some servers count an end token beyond the cap.
            self.long_replies += usize::from(tokens.output.saturating_sub(1) > cap);
        }
    }
}
