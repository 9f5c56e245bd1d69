//! Tells a leak from a cache that fills, by the shape of a server's memory over a run.
//!
//! A cache that has not filled grows as steadily as a leak. But it keeps each prompt only once, so it stops growing
//! when prompts repeat. That is why steady growth is only a [`Trend`], until repeated prompts have been tried.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sample::median;

/// With fewer requests, a run cannot show that its server has no leak.
const MIN_REQUESTS: u64 = 200;
/// The run is cut into this many parts with equal numbers of requests. Only the latter half is judged.
const PARTS: usize = 8;
/// Allocators move a process's memory by less than this without any leak.
const NOISE_MB: f64 = 0.5;
/// Steady growth is at least this large. The gap above the noise keeps equal servers from getting unlike answers.
const STEADY_MB: f64 = 2.0 * NOISE_MB;
/// In steady growth, each part adds at least this share of the mean part's growth.
const MIN_STEP_SHARE: f64 = 0.4;
/// Repeats look for a leak of this many kilobytes a request, even behind a cache that grows much faster.
pub const HIDDEN_LEAK_KB: f64 = 10.0;
const KB_PER_MB: f64 = 1000.0;

/// A server's private memory after it had answered so many requests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryPoint {
    /// The requests that had ended.
    pub requests: u64,
    /// The memory of all its processes, without the files that they map.
    pub mb: f64,
}

/// The shape of the memory in the latter half of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    /// The memory did not grow.
    Level,
    /// The memory grew in every part.
    Steady {
        /// The rate of growth.
        kb_per_request: f64,
    },
    /// The run is too short to show either.
    Unclear,
}

/// What became of a server's memory during a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Growth {
    /// What kind of growth it is.
    #[serde(flatten)]
    pub kind: GrowthKind,
    /// How much the private memory grew over the whole run.
    pub grown_mb: f64,
    /// The process that grew most.
    pub process: String,
}

/// What kind of growth a run showed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum GrowthKind {
    /// Any growth had ended before the run did, as when a cache has filled.
    Level,
    /// The memory grew to the end, and went on growing when prompts were repeated.
    Leak {
        /// The rate in the latter half of the run or, if that is lower, the rate while prompts were repeated.
        kb_per_request: f64,
    },
    /// The memory grew to the end, but only with new prompts, as a cache does until it is full.
    CacheFilling {
        /// The rate in the latter half of the run.
        kb_per_request: f64,
        /// The rate while prompts were repeated.
        kb_per_repeated_request: f64,
    },
    /// The run was too short to tell a leak from a cache.
    TooShort,
}

impl Trend {
    /// `points` are in order.
    pub fn of(points: &[MemoryPoint]) -> Self {
        let Some(parts) = medians_of_parts(points) else { return Self::Unclear };
        // The part before the latter half is where that half's growth starts from.
        let latter = &parts[PARTS / 2 - 1..];
        let (first_requests, first_mb) = latter[0];
        let (last_requests, last_mb) = latter[latter.len() - 1];
        let grown = last_mb - first_mb;
        let steps: Vec<_> = latter.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
        let least_step = MIN_STEP_SHARE * grown / steps.len() as f64;
        if grown >= STEADY_MB && steps.iter().all(|&step| step >= least_step) {
            return Self::Steady { kb_per_request: KB_PER_MB * grown / (last_requests - first_requests) };
        }
        let in_last_quarter: f64 = steps[steps.len() / 2..].iter().sum();
        let has_levelled = grown < NOISE_MB || in_last_quarter < NOISE_MB / 4.0;
        let is_long = points[points.len() - 1].requests >= MIN_REQUESTS;
        if has_levelled && is_long { Self::Level } else { Self::Unclear }
    }

    /// How many repeated requests would show growth at this rate.
    pub fn requests_to_show(kb_per_request: f64) -> usize {
        (KB_PER_MB * NOISE_MB / kb_per_request).ceil() as usize
    }
}

/// The median of the requests and of the memory in each part, if each part has a point.
fn medians_of_parts(points: &[MemoryPoint]) -> Option<Vec<(f64, f64)>> {
    let all_requests = points.last()?.requests;
    let part_of = |point: &MemoryPoint| point.requests * PARTS as u64 / (all_requests + 1);
    let mut parts = Vec::new();
    for part in points.chunk_by(|a, b| part_of(a) == part_of(b)) {
        let requests = median(part.iter().map(|point| point.requests as f64))?;
        parts.push((requests, median(part.iter().map(|point| point.mb))?));
    }
    if parts.len() == PARTS { Some(parts) } else { None }
}

impl GrowthKind {
    /// Judges steady growth by how many megabytes each of two rounds of so many repeated `requests` added.
    pub fn from_repeats(kb_per_request: f64, requests: usize, rounds_mb: [f64; 2]) -> Self {
        let half_the_rate_mb = kb_per_request * requests as f64 / KB_PER_MB / 2.0;
        let least_mb = half_the_rate_mb.min(NOISE_MB);
        let mean_mb = (rounds_mb[0] + rounds_mb[1]) / 2.0;
        let kb_per_repeated_request = KB_PER_MB * mean_mb.max(0.0) / requests as f64;
        match rounds_mb.iter().filter(|&&grown| grown >= least_mb).count() {
            0 => Self::CacheFilling { kb_per_request, kb_per_repeated_request },
            2 => Self::Leak { kb_per_request: kb_per_request.min(kb_per_repeated_request) },
            _ => Self::TooShort,
        }
    }

    /// The growth that goes on after the caches have filled, if the run could tell.
    pub fn leak_kb_per_request(self) -> Option<f64> {
        match self {
            Self::Level => Some(0.0),
            Self::Leak { kb_per_request } => Some(kb_per_request),
            Self::CacheFilling { .. } | Self::TooShort => None,
        }
    }
}

impl Growth {
    /// Whether the memory grew by more than an allocator's noise.
    pub fn is_visible(&self) -> bool {
        self.grown_mb >= STEADY_MB
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, grown_mb, process } = self;
        match kind {
            GrowthKind::Level if self.is_visible() => {
                write!(
                    f,
                    "The memory of {process} grew by {grown_mb:.0} MB and then levelled off, which is no leak."
                )
            }
            GrowthKind::Level => write!(f, "The server's memory did not grow."),
            GrowthKind::Leak { kb_per_request } => write!(
                f,
                "{process} leaks {kb_per_request:.1} KB a request: its memory grew to the end of the run, and went on \
                 growing when prompts were repeated."
            ),
            GrowthKind::CacheFilling { kb_per_request, .. } => write!(
                f,
                "The memory of {process} grew by {kb_per_request:.0} KB for each new prompt, but not when prompts were \
                 repeated, as a cache does until it is full. Run for longer to see whether it levels off."
            ),
            GrowthKind::TooShort if self.is_visible() => write!(
                f,
                "The memory of {process} grew by {grown_mb:.0} MB, and the run was too short to tell a leak from a cache."
            ),
            GrowthKind::TooShort => {
                write!(
                    f,
                    "The run was too short to show a memory leak. That takes {MIN_REQUESTS} requests or more."
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The trend of so many `requests`, for a server of 300 MB whose allocator moves it by up to 0.2 MB.
    fn trend(requests: u64, added_mb: impl Fn(f64) -> f64) -> Trend {
        let point = |requests: u64| {
            let jitter = (requests * 7919 % 21) as f64 / 100.0;
            MemoryPoint { requests, mb: 300.0 + jitter + added_mb(requests as f64) }
        };
        Trend::of(&(0..=requests).map(point).collect::<Vec<_>>())
    }

    #[test]
    fn a_leak_has_its_own_rate_even_after_a_cache_has_filled() {
        let Trend::Steady { kb_per_request } = trend(400, |sent| 0.02 * sent + sent.min(100.0)) else {
            panic!("the leak was missed");
        };
        assert!((kb_per_request - 20.0).abs() < 1.0, "{kb_per_request}");
    }

    #[test]
    fn a_cache_that_fills_and_a_single_step_are_level() {
        assert_eq!(trend(400, |_| 0.0), Trend::Level);
        assert_eq!(trend(400, |sent| sent.min(250.0)), Trend::Level);
        assert_eq!(trend(400, |sent| if sent > 220.0 { 64.0 } else { 0.0 }), Trend::Level);
    }

    #[test]
    fn a_short_run_a_late_step_and_growth_that_slows_are_unclear() {
        assert_eq!(trend(400, |sent| 0.004 * sent), Trend::Unclear);
        assert_eq!(trend(50, |_| 0.0), Trend::Unclear);
        assert_eq!(trend(3, |sent| sent), Trend::Unclear);
        assert_eq!(trend(400, |sent| if sent > 350.0 { 64.0 } else { 0.0 }), Trend::Unclear);
        assert_eq!(trend(400, |sent| 100.0 * (1.0 - (-sent / 60.0).exp())), Trend::Unclear);
        assert_eq!(Trend::of(&[]), Trend::Unclear);
    }

    #[test]
    fn only_growth_in_both_rounds_of_repeats_is_a_leak() {
        let kind = |rounds_mb| GrowthKind::from_repeats(20.0, 25, rounds_mb);
        assert_eq!(kind([0.6, 0.5]), GrowthKind::Leak { kb_per_request: 20.0 });
        assert_eq!(kind([0.5, 0.4]), GrowthKind::Leak { kb_per_request: 18.0 });
        assert_eq!(
            kind([0.1, 0.0]),
            GrowthKind::CacheFilling { kb_per_request: 20.0, kb_per_repeated_request: 2.0 }
        );
        assert_eq!(kind([8.0, 0.0]), GrowthKind::TooShort);
    }

    #[test]
    fn a_small_leak_shows_behind_a_cache_that_grows_much_faster() {
        let kind = |rounds_mb| GrowthKind::from_repeats(500.0, 50, rounds_mb);
        assert_eq!(kind([1.0, 1.0]), GrowthKind::Leak { kb_per_request: 20.0 });
        assert!(matches!(kind([0.4, 0.3]), GrowthKind::CacheFilling { .. }));
    }
}
