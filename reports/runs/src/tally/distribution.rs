//! The values of one latency, in bounded memory.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::sample::{histogram, record_latency};

/// Up to this many values are kept, so that their statistics are exactly numpy's.
const MAX_EXACT: usize = 100_000;

#[derive(Clone, Debug)]
pub enum Distribution {
    Exact(Vec<Duration>),
    /// Microseconds, to three significant digits.
    Binned(Histogram<u64>),
}

impl Distribution {
    pub fn binned() -> Self {
        Self::Binned(histogram([].into_iter()))
    }

    pub fn add(&mut self, value: Duration) {
        match self {
            Self::Binned(bins) => record_latency(bins, value),
            Self::Exact(values) if values.len() < MAX_EXACT => values.push(value),
            Self::Exact(values) => *self = Self::Binned(histogram(values.iter().copied().chain([value]))),
        }
    }

    pub fn to_histogram(&self) -> Histogram<u64> {
        match self {
            Self::Exact(values) => histogram(values.iter().copied()),
            Self::Binned(bins) => bins.clone(),
        }
    }
}
