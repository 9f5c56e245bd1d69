//! A latency that rises or falls throughout a run, as when a cache fills or a GPU heats up.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::trend::steady_slope;
use crate::Record;
use crate::sample::{median, ms};

/// Fewer requests show no trend.
const MIN_REQUESTS: usize = 20;
/// The first quarter's median and the last one's must differ by this factor.
const MIN_FACTOR: f64 = 1.25;
/// They must also differ by this much, since less is within the client's own error.
const MIN_CHANGE_MS: f64 = 1.0;
/// Each quarter must add this share of the change. A slow start that then levels off is no drift.
const MIN_STEP_SHARE: f64 = 0.1;

/// A latency that rose or fell from each quarter of a run to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// `ttft` or `tpot`.
    pub latency: String,
    /// Its median in each quarter of the requests, in the order of sending.
    pub medians_ms: [f64; 4],
}

impl Drift {
    pub(super) fn find(records: &[Record]) -> Option<Self> {
        Self::in_latency(records, "ttft", Record::ttft)
            .or_else(|| Self::in_latency(records, "tpot", Record::tpot))
    }

    fn in_latency(records: &[Record], key: &str, latency: fn(&Record) -> Option<Duration>) -> Option<Self> {
        // A later turn has a longer prompt, so it is slower by design.
        let mut series = Vec::new();
        for record in records.iter().filter(|record| record.turn == 0) {
            if let Some(time) = latency(record) {
                series.push((record.sent.as_secs_f64(), ms(time)));
            }
        }
        if series.len() < MIN_REQUESTS {
            return None;
        }
        series.sort_by(|a, b| a.0.total_cmp(&b.0));

        let mut medians_ms = [0.0; 4];
        for (quarter, median_ms) in medians_ms.iter_mut().enumerate() {
            let part = &series[quarter * series.len() / 4..(quarter + 1) * series.len() / 4];
            *median_ms = median(part.iter().map(|point| point.1))?;
        }
        let [first, _, _, last] = medians_ms;
        let change = last - first;
        let is_large = change.abs() >= MIN_CHANGE_MS && first.max(last) >= MIN_FACTOR * first.min(last);
        if !is_large || medians_ms.windows(2).any(|pair| (pair[1] - pair[0]) / change < MIN_STEP_SHARE) {
            return None;
        }
        let rising: Vec<_> = series.iter().map(|&(time, value)| (time, value * change.signum())).collect();
        steady_slope(&rising)?;
        Some(Self { latency: key.into(), medians_ms })
    }
}
