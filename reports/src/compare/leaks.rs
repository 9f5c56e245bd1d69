//! Compares the growth of two servers' memory. A healthy server has none, so there is no ratio to test.

use runs::metrics::MEMORY_GROWTH;
use runs::sample::median;
use runs::{Growth, GrowthKind, RunData};

use super::SideId::{Base, Candidate};
use super::{Sides, Verdict};

/// The growth on both sides, in kilobytes a request.
#[derive(Clone, Copy, Debug)]
pub struct Leaks {
    /// The median of each side's runs.
    pub rates: [f64; 2],
    /// How many runs of the candidate measured it, and whether each of those is above each of the base's.
    runs: usize,
    apart: bool,
}

impl Leaks {
    /// `None` if a side has no run that could tell.
    pub fn measure(sides: &Sides) -> Option<Self> {
        let base = base_rates(sides);
        let candidate = rates(&sides[Candidate]);
        Some(Self {
            rates: [median(base.iter().copied())?, median(candidate.iter().copied())?],
            runs: candidate.len(),
            apart: candidate.iter().all(|rate| base.iter().all(|of_base| rate > of_base)),
        })
    }

    /// How much faster the candidate grows, in percent of the base's rate or, if that is smaller, of the least
    /// growth that matters.
    pub fn rise_percent(&self) -> f64 {
        100.0 * (self.rates[Candidate] - self.rates[Base]) / self.rates[Base].max(least_growth())
    }

    /// The verdict, unless the candidate grows no faster than the base within `threshold` percent.
    pub fn concern(&self, threshold: f64) -> Option<Verdict> {
        let rise = self.rates[Candidate] - self.rates[Base];
        if rise < least_growth().max(self.rates[Base] * threshold / 100.0) {
            return None;
        }
        Some(match self.runs {
            _ if !self.apart => Verdict::Inconclusive,
            1 => Verdict::Suspected,
            _ => Verdict::Regression,
        })
    }
}

fn rates(side: &[&RunData]) -> Vec<f64> {
    side.iter().filter_map(|data| data.run.metric(MEMORY_GROWTH)).collect()
}

/// A base whose cache was still filling has no rate of its own. But a leak of the candidate's was found in repeated
/// prompts, so it can be held against the base's growth in the same repeats.
fn base_rates(sides: &Sides) -> Vec<f64> {
    let candidate_leaks = rates(&sides[Candidate]).iter().any(|&rate| rate > 0.0);
    let rate = |data: &&RunData| match growth(data).map(|growth| growth.kind) {
        Some(GrowthKind::CacheFilling { kb_per_repeated_request, .. }) if candidate_leaks => {
            Some(kb_per_repeated_request)
        }
        _ => data.run.metric(MEMORY_GROWTH),
    };
    sides[Base].iter().filter_map(rate).collect()
}

fn growth(data: &RunData) -> Option<&Growth> {
    data.run.server.usage.as_ref()?.growth.as_ref()
}

fn least_growth() -> f64 {
    MEMORY_GROWTH.slack.map_or(0.0, |slack| slack.amount)
}

/// What a side's runs showed of its memory: the newest leak if there is one, and else the newest run's growth.
pub fn growth_of(side: &[&RunData]) -> Option<Growth> {
    let all = || side.iter().rev().filter_map(|data| growth(data));
    all().find(|growth| matches!(growth.kind, GrowthKind::Leak { .. })).or(all().next()).cloned()
}

/// Whether the candidate leaks, while no run of the base could tell whether it does too.
pub fn has_no_base(sides: &Sides) -> bool {
    base_rates(sides).is_empty() && median(rates(&sides[Candidate])) >= Some(least_growth())
}
