//! Tests leads on new runs, and measures how much of the regression each explains.
//!
//! A round runs every arm once: the base, the candidate, and the candidate with each lead reverted. Drift that
//! is slower than a round cancels, and what is left once the arms and the rounds are accounted for is the noise.

use crate::stats::{Estimate, mean};

/// Fewer rounds would say too little about the noise.
const MIN_ROUNDS: usize = 3;
/// The chance, at one look, that any harmless lead is called proven. It is small because every round is a look.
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
            all_leads.iter().filter(|one| one.is_proven).filter_map(|one| Some(one.interval?[0])).sum();
        let is_refuted =
            |[low, high]: [f64; 2]| high < REFUTED_SHARE || (low <= 0.0 && surely_explained >= WHOLE_SHARE);
        !self.is_proven && self.interval.is_some_and(is_refuted)
    }
}

impl Rounds<'_> {
    /// The share of each arm under test, or `None` before there are enough rounds.
    pub fn shares(&self) -> Option<Vec<Share>> {
        let (rounds, arms) = (self.0.len(), self.0.first()?.len());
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
        let share = |&arm: &f64| {
            let costs @ [base, candidate, reverted] = [of_arm[0], of_arm[1], arm].map(f64::exp);
            let (value, interval) =
                ((candidate - reverted) / (candidate - base), fieller(costs, of_one_arm.reach(TAIL)));
            let gain = Estimate {
                value: of_arm[1] - arm,
                standard_error: standard_error * 2_f64.sqrt(),
                ..of_one_arm
            };
            let is_sure = gain.p_above(0.0) < LEVEL / (arms - 2) as f64;
            let matters = interval.is_some_and(|[low, _]| low >= MIN_PROVEN_SHARE);
            Share { value, interval, is_proven: is_sure && matters }
        };
        Some(of_arm[2..].iter().map(share).collect())
    }
}

/// Fieller's interval for (candidate − reverted) / (candidate − base), where each cost may be off by the share `reach`.
fn fieller([base, candidate, reverted]: [f64; 3], reach: f64) -> Option<[f64; 2]> {
    let (gain, loss) = (candidate - reverted, candidate - base);
    let [base, candidate, reverted] = [base, candidate, reverted].map(|cost| (cost * reach).powi(2));
    let (a, b, c) =
        (loss * loss - candidate - base, gain * loss - candidate, gain * gain - candidate - reverted);
    let half_width = (b * b - a * c).max(0.0).sqrt();
    (loss > 0.0 && a > 0.0).then(|| [(b - half_width) / a, (b + half_width) / a])
}
