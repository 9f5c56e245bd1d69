//! What records show beyond the metrics: who waited, whether a queue grew, and what failed.

mod backlog;
mod drift;
mod overload;
mod trend;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use backlog::Backlog;
pub use drift::Drift;
pub use overload::{Load, Sign};

use crate::closed_loop::is_closed_loop;
use crate::sample::{Sample, ms};
use crate::{Cause, Record, ReplyFault};

/// The findings that are stored with a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    /// Whether the server kept up with the arrivals.
    pub load: Load,
    /// Open requests over time.
    pub backlog: Backlog,
    /// A latency that rose or fell throughout a run which was otherwise steady.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    /// TTFT for short and long prompts apart.
    pub ttft_by_prompt_length: Vec<LengthBand>,
    /// Failures by cause, the commonest first.
    pub failures: Vec<Failures>,
    /// Completed requests whose token counts are ours, since the server sent no usage.
    pub estimated_counts: usize,
    /// Completed requests that stopped short of the output length that was asked for.
    pub short_replies: usize,
    /// Completed requests that were longer than was asked for.
    #[serde(default)]
    pub long_replies: usize,
    /// Completed requests whose chunks all came at once.
    #[serde(default)]
    pub buffered_replies: usize,
    /// The prompts that the server counted far otherwise than we did, if there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub miscounted_prompts: Option<MiscountedPrompts>,
    /// Requests that arrived at a rate, and waited for a concurrency cap.
    pub held_by_cap: usize,
}

/// Prompts that a server cut, padded or counted otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MiscountedPrompts {
    /// How many there were.
    pub requests: usize,
    /// Their tokens in all, by our count.
    pub expected_tokens: u64,
    /// Their tokens in all, by the server's.
    pub counted_tokens: u64,
}

/// The TTFT of prompts within a range of lengths.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LengthBand {
    /// The shortest prompt in the band.
    pub min_tokens: u32,
    /// The longest prompt in the band.
    pub max_tokens: u32,
    /// The number of requests in the band.
    pub requests: usize,
    /// Their median TTFT.
    pub median_ttft_ms: f64,
    /// Their 99th percentile.
    pub p99_ttft_ms: f64,
}

/// The requests that failed for one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failures {
    /// Why they failed.
    pub cause: Cause,
    /// How many requests failed.
    pub count: usize,
    /// The first one's message.
    pub example: String,
}

impl Analysis {
    /// Analyses a run's records.
    pub fn of(records: &[Record]) -> Self {
        let completed = || records.iter().filter(|record| record.completed());
        let counted = || {
            completed().filter(|record| {
                !record.tokens.estimated && record.reply_fault != Some(ReplyFault::UsageMismatch)
            })
        };
        let cap = |record: &Record| Some(record.max_tokens?.saturating_mul(record.choices.unwrap_or(1)));
        let load = Load::of(records);
        let is_closed_loop = is_closed_loop(records);
        let mut backlog = Backlog::of(records, &load, is_closed_loop);
        // In a burst or an overload, a latency that rises is only the queue.
        let drift = if backlog.steady { Drift::find(records) } else { None };
        backlog.steady &= drift.is_none();
        let was_held = |record: &&Record| !is_closed_loop && record.released > record.intended;
        Self {
            backlog,
            drift,
            load,
            ttft_by_prompt_length: length_bands(records),
            failures: failures(records),
            estimated_counts: completed().filter(|record| record.tokens.estimated).count(),
            short_replies: counted().filter(|record| Some(record.tokens.output) < cap(record)).count(),
            // Some servers count an end token beyond the cap.
            long_replies: counted()
                .filter(|record| cap(record).is_some_and(|cap| record.tokens.output.saturating_sub(1) > cap))
                .count(),
            buffered_replies: completed().filter(|record| record.was_buffered()).count(),
            miscounted_prompts: miscounted_prompts(records),
            held_by_cap: records.iter().filter(was_held).count(),
        }
    }
}

fn miscounted_prompts(records: &[Record]) -> Option<MiscountedPrompts> {
    let counts =
        || records.iter().filter_map(|record| Some((record.tokens.expected_input?, record.tokens.input)));
    counts().next().map(|_| MiscountedPrompts {
        requests: counts().count(),
        expected_tokens: counts().map(|(expected, _)| u64::from(expected)).sum(),
        counted_tokens: counts().map(|(_, counted)| u64::from(counted)).sum(),
    })
}

/// Bands end at 64, 256, 1024 and so on, the same in every run.
fn length_bands(records: &[Record]) -> Vec<LengthBand> {
    let mut bands = BTreeMap::<u32, Vec<(u32, f64)>>::new();
    for (tokens, ttft) in records.iter().filter_map(|record| Some((record.tokens.input, record.ttft()?))) {
        bands.entry((tokens.max(64) - 1).ilog(4)).or_default().push((tokens, ms(ttft)));
    }
    let band = |prompts: Vec<(u32, f64)>| {
        let ttft = Sample::new(prompts.iter().map(|prompt| prompt.1))?;
        Some(LengthBand {
            min_tokens: prompts.iter().map(|prompt| prompt.0).min()?,
            max_tokens: prompts.iter().map(|prompt| prompt.0).max()?,
            requests: prompts.len(),
            median_ttft_ms: ttft.median(),
            p99_ttft_ms: ttft.percentile(99.0),
        })
    };
    bands.into_values().filter_map(band).collect()
}

fn failures(records: &[Record]) -> Vec<Failures> {
    let mut by_cause = BTreeMap::new();
    for (cause, message) in records.iter().filter_map(Record::failure) {
        by_cause
            .entry(cause)
            .or_insert_with(|| Failures { cause, count: 0, example: message.into() })
            .count += 1;
    }
    let mut failures: Vec<_> = by_cause.into_values().collect();
    failures.sort_by_key(|failures| std::cmp::Reverse(failures.count));
    failures
}
