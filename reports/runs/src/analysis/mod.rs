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
use crate::{Cause, Record, Tally, metrics};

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
        Self::from_tally(&metrics::tally(records, None), records)
    }

    /// The counts come from the `tally`, and the shapes from the `records`, which may be an even sample of it.
    pub(crate) fn from_tally(tally: &Tally, records: &[Record]) -> Self {
        // Each record of a sample stands for so many requests.
        let weight = tally.records.max(1) as f64 / records.len().max(1) as f64;
        let load = Load::of(records, weight);
        let is_closed_loop = is_closed_loop(records);
        let mut backlog = Backlog::of(records, weight, &load, is_closed_loop);
        // In a burst or an overload, a latency that rises is only the queue.
        let drift = if backlog.steady { Drift::find(records) } else { None };
        backlog.steady &= drift.is_none();
        let odd = tally.oddities;
        Self {
            backlog,
            drift,
            load,
            ttft_by_prompt_length: length_bands(records, weight),
            failures: failures(tally),
            estimated_counts: odd.estimated_counts,
            short_replies: odd.short_replies,
            long_replies: odd.long_replies,
            buffered_replies: odd.buffered_replies,
            miscounted_prompts: (odd.miscounted_prompts > 0).then_some(MiscountedPrompts {
                requests: odd.miscounted_prompts,
                expected_tokens: odd.expected_tokens,
                counted_tokens: odd.counted_tokens,
            }),
            held_by_cap: if is_closed_loop { 0 } else { odd.held_by_cap },
        }
    }
}

/// Bands end at 64, 256, 1024 and so on, the same in every run.
fn length_bands(records: &[Record], weight: f64) -> Vec<LengthBand> {
    let mut bands = BTreeMap::<u32, Vec<(u32, f64)>>::new();
    for (tokens, ttft) in records.iter().filter_map(|record| Some((record.tokens.input, record.ttft()?))) {
        bands.entry((tokens.max(64) - 1).ilog(4)).or_default().push((tokens, ms(ttft)));
    }
    let band = |prompts: Vec<(u32, f64)>| {
        let ttft = Sample::new(prompts.iter().map(|prompt| prompt.1))?;
        Some(LengthBand {
            min_tokens: prompts.iter().map(|prompt| prompt.0).min()?,
            max_tokens: prompts.iter().map(|prompt| prompt.0).max()?,
            requests: (weight * prompts.len() as f64).round() as usize,
            median_ttft_ms: ttft.median(),
            p99_ttft_ms: ttft.percentile(99.0),
        })
    };
    bands.into_values().filter_map(band).collect()
}

fn failures(tally: &Tally) -> Vec<Failures> {
    let mut failures = Vec::new();
    for (&cause, (count, example)) in &tally.failures {
        failures.push(Failures { cause, count: *count, example: example.clone() });
    }
    failures.sort_by_key(|failures| std::cmp::Reverse(failures.count));
    failures
}
