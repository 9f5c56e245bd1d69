//! Tests leads on new runs, and measures how much of the regression each explains.
//!
//! A round runs every arm once: the base, the candidate, and the candidate with each lead reverted. Drift that
//! is slower than a round cancels, and what is left once the arms and the rounds are accounted for is the noise.

use std::f64::consts::SQRT_2;

use crate::stats::{Estimate, mean};

/// Fewer rounds would say too little about the noise.
const MIN_ROUNDS: usize = 3;
/// The chance that any harmless lead is called proven after one round. It is small because each round tests again.
const LEVEL: f64 = 0.002;
/// A smaller share is no cause, however sure it is.
const MIN_PROVEN_SHARE: f64 = 0.1;
/// A lead whose share is surely under this is dropped, unless it is proven.
const REFUTED_SHARE: f64 = 0.25;
/// Proven leads that surely explain this much leave no room for another cause.
const WHOLE_SHARE: f64 = 0.75;
/// Each end of an interval leaves out this much.
const TAIL: f64 = 0.05;

/// The costs of each round: the base's, the candidate's, and then one for each arm under test.
pub struct Rounds<'a>(pub &'a [Vec<f64>]);

/// What the rounds show of one arm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    /// How much of the regression the arm undoes, where 1 is all of it.
    pub value: f64,
    /// The 90% interval. There is none while the rounds do not show the regression itself.
    pub interval: Option<[f64; 2]>,
    /// Whether the arm surely undoes a part of the regression that matters.
    pub is_proven: bool,
}

impl Share {
    /// Whether this lead is no cause: it surely undoes too little, or it shows no gain and `all_leads` leave no room.
    pub fn is_refuted(self, all_leads: &[Self]) -> bool {
        let surely_explained: f64 =
            all_leads.iter().filter(|lead| lead.is_proven).filter_map(|lead| Some(lead.interval?[0])).sum();
        let is_refuted =
            |[low, high]: [f64; 2]| high < REFUTED_SHARE || (low <= 0.0 && surely_explained >= WHOLE_SHARE);
        !self.is_proven && self.interval.is_some_and(is_refuted)
    }
}

impl Rounds<'_> {
    /// The share of each arm under test, or `None` before there are enough rounds.
    pub fn shares(&self) -> Option<Vec<Share>> {
        let rounds = self.0.len();
        let arms = self.0.first()?.len();
        if rounds < MIN_ROUNDS {
            return None;
        }
        let logs: Vec<Vec<_>> =
            self.0.iter().map(|round| round.iter().map(|cost| cost.ln()).collect()).collect();
        let of_arm: Vec<_> =
            (0..arms).map(|arm| mean(&logs.iter().map(|round| round[arm]).collect::<Vec<_>>())).collect();
        let residuals = logs.iter().flat_map(|round| {
            let drift = mean(round) - mean(&of_arm);
            round.iter().zip(&of_arm).map(move |(log, arm)| (log - arm - drift).powi(2))
        });
        let degrees_of_freedom = ((rounds - 1) * (arms - 1)) as f64;
        let standard_error = (residuals.sum::<f64>() / degrees_of_freedom / rounds as f64).sqrt();
        let of_one_arm = Estimate { value: 0.0, standard_error, degrees_of_freedom };
        let [base, candidate, under_test @ ..] = &of_arm[..] else { return None };
        let share = |reverted: &f64| {
            let gain = Estimate {
                value: candidate - reverted,
                standard_error: standard_error * SQRT_2,
                ..of_one_arm
            };
            let is_sure = gain.p_above(0.0) < LEVEL / under_test.len() as f64;
            let costs @ [base, candidate, reverted] = [base, candidate, reverted].map(|log| log.exp());
            let interval = fieller(costs, of_one_arm.reach(TAIL));
            let matters = interval.is_some_and(|[low, _]| low >= MIN_PROVEN_SHARE);
            Share {
                value: (candidate - reverted) / (candidate - base),
                interval,
                is_proven: is_sure && matters,
            }
        };
        Some(under_test.iter().map(share).collect())
    }
}

/// Fieller's interval for (candidate − reverted) / (candidate − base), where each cost may be off by the share `reach`.
fn fieller([base, candidate, reverted]: [f64; 3], reach: f64) -> Option<[f64; 2]> {
    let gain = candidate - reverted;
    let regression = candidate - base;
    let squared_reach = |cost: f64| (cost * reach).powi(2);
    // The interval's ends are the roots of a·x² − 2b·x + c.
    let a = regression * regression - squared_reach(candidate) - squared_reach(base);
    let b = gain * regression - squared_reach(candidate);
    let c = gain * gain - squared_reach(candidate) - squared_reach(reverted);
    if regression <= 0.0 || a <= 0.0 {
        return None;
    }
    let half_width = (b * b - a * c).max(0.0).sqrt();
    Some([(b - half_width) / a, (b + half_width) / a])
}
