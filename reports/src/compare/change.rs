//! How far one metric moved, and how sure that is. Verdicts come later, in `judge`.

use runs::RunData;
use runs::metrics::{Better, COMPLETED, FAILED, FAILURE_RATE, Metric};

use super::SideId::{Base, Candidate};
use super::evidence::{Evidence, MIN_RUNS, Method};
use super::{Sides, Verdict, within_run};
use crate::history::Noise;
use crate::stats::{Estimate, Share, mean};

/// One metric of one scenario on both sides.
#[derive(Clone, Debug)]
pub struct Change {
    pub metric: Metric,
    /// Whether it counts towards the verdict on the whole.
    pub gated: bool,
    pub base: f64,
    pub candidate: f64,
    pub interval_percent: Option<[f64; 2]>,
    pub verdict: Verdict,
    /// If it is inconclusive: how many more runs a side should settle it, where that is in reach.
    pub more_runs: Option<usize>,
    pub(super) test: Test,
}

/// What a verdict can rest on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    /// The noise between runs, of which the smaller side has `runs`. A positive `loss` is worse.
    BetweenRuns { loss: Estimate, scale: Scale, runs: usize },
    /// Too few runs: perhaps the noise within them, and whether the sides' values are `apart`.
    FewRuns { loss: Option<Estimate>, apart: bool },
    /// Failed requests among all, on each side.
    Failures([Share; 2]),
}

/// Noise is a share of a figure, so tests take logarithms, unless a zero forbids it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scale {
    Log,
    ShareOfBase,
}

impl Change {
    /// `None` if a side lacks the metric.
    pub(super) fn measure(metric: Metric, gated: bool, sides: &Sides, evidence: &Evidence) -> Option<Self> {
        if metric == FAILURE_RATE.metric() {
            let shares = [failures(&sides[Base])?, failures(&sides[Candidate])?];
            return Some(Self::unjudged(metric, gated, shares.map(Share::percent), Test::Failures(shares)));
        }
        let paired = matches!(evidence.method, Method::Pairs { .. });
        let values = values(&metric.name, sides, paired)?;
        let scale =
            if values.iter().flatten().all(|&value| value > 0.0) { Scale::Log } else { Scale::ShareOfBase };
        let centres @ [base, candidate] = values.each_ref().map(|side| scale.centre(side));
        if base == 0.0 {
            return Some(Self::unjudged(metric, false, centres, Test::FewRuns { loss: None, apart: false }));
        }
        let as_loss =
            |rise: Estimate| if metric.better == Some(Better::Higher) { rise.negated() } else { rise };
        let runs = values[Base].len().min(values[Candidate].len());
        let [before, after] =
            values.each_ref().map(|side| side.iter().map(|v| scale.of(v / base)).collect::<Vec<_>>());
        let between_runs = match evidence.method {
            Method::History { .. } => {
                let noise = evidence.noise.get(&metric.name).filter(|_| scale == Scale::Log);
                noise.map(|noise| against(noise, &before, &after))
            }
            _ if runs < MIN_RUNS => None,
            Method::Pairs { .. } => Some(Estimate::paired(&before, &after)),
            _ => Some(Estimate::welch(&before, &after)),
        };
        let (rise, test) = if let Some(rise) = between_runs {
            (Some(rise), Test::BetweenRuns { loss: as_loss(rise), scale, runs })
        } else {
            let has_records = evidence.method == Method::Records && scale == Scale::Log;
            let rise =
                has_records.then(|| within_run::estimate(&metric, sides, (candidate / base).ln())).flatten();
            (rise, Test::FewRuns { loss: rise.map(as_loss), apart: apart(&values) })
        };
        let interval_percent = rise.map(|rise| rise.interval(evidence.tail()).map(|end| scale.percent(end)));
        Some(Self { interval_percent, ..Self::unjudged(metric, gated, centres, test) })
    }

    fn unjudged(metric: Metric, gated: bool, [base, candidate]: [f64; 2], test: Test) -> Self {
        let verdict = Verdict::Inconclusive;
        Self { metric, gated, base, candidate, interval_percent: None, verdict, more_runs: None, test }
    }

    /// `None` from a base of zero.
    pub fn percent(&self) -> Option<f64> {
        (self.base > 0.0).then(|| 100.0 * (self.candidate - self.base) / self.base)
    }

    /// The one-sided p-value for "it got worse", before any correction.
    pub fn p_value(&self) -> Option<f64> {
        self.p_values().map(|[worse, _]| worse)
    }

    /// For "it got worse" and "it got better". With no failure on either side there is no test.
    pub(super) fn p_values(&self) -> Option<[f64; 2]> {
        match self.test {
            Test::BetweenRuns { loss, .. } | Test::FewRuns { loss: Some(loss), .. } => {
                Some([loss.p_above(0.0), loss.negated().p_above(0.0)])
            }
            Test::Failures([base, candidate]) if base.events + candidate.events > 0 => {
                Some([candidate.p_above(base), base.p_above(candidate)])
            }
            _ => None,
        }
    }

    /// How much worse it is: in percent or, for the failure rate, in points. A gain is negative.
    pub fn loss(&self) -> f64 {
        match self.test {
            Test::Failures(_) => self.candidate - self.base,
            _ => self.worse_sign() * self.percent().unwrap_or(0.0),
        }
    }

    /// 1 if a rise is a loss, and -1 if a fall is.
    pub fn worse_sign(&self) -> f64 {
        if self.metric.better == Some(Better::Higher) { -1.0 } else { 1.0 }
    }

    pub fn is_failure_rate(&self) -> bool {
        matches!(self.test, Test::Failures(_))
    }
}

impl Scale {
    /// A ratio to the base, on this scale.
    pub(super) fn of(self, ratio: f64) -> f64 {
        if self == Self::Log { ratio.max(0.0).ln() } else { ratio - 1.0 }
    }

    fn percent(self, difference: f64) -> f64 {
        100.0 * if self == Self::Log { difference.exp_m1() } else { difference }
    }

    /// The mean on this scale. Taken around the first value, so that a single one comes back exact.
    fn centre(self, values: &[f64]) -> f64 {
        match self {
            Self::Log => {
                values[0] * mean(&values.iter().map(|v| (v / values[0]).ln()).collect::<Vec<_>>()).exp()
            }
            Self::ShareOfBase => mean(values),
        }
    }
}

/// The difference of two means of logarithms, with the noise between nights, or the sides' own if
/// that is larger.
fn against(noise: &Noise, before: &[f64], after: &[f64]) -> Estimate {
    // A side with fewer runs than a night has may vary that much more. One with more varies no less.
    let variance = |side: &[f64]| noise.spread.powi(2) * (noise.runs_a_night / side.len() as f64).max(1.0);
    let standard_error = (variance(before) + variance(after)).sqrt();
    let of_history = Estimate {
        value: mean(after) - mean(before),
        standard_error,
        degrees_of_freedom: noise.degrees_of_freedom,
    };
    let own = (before.len().min(after.len()) > 1).then(|| Estimate::welch(before, after).standard_error);
    Estimate { standard_error: own.map_or(standard_error, |own| own.max(standard_error)), ..of_history }
}

/// Each side's values. A pair counts only if both its runs have one.
fn values(name: &str, sides: &Sides, paired: bool) -> Option<[Vec<f64>; 2]> {
    let value = |data: &&RunData| data.run.metric(name).filter(|value| value.is_finite() && *value >= 0.0);
    let values: [Vec<f64>; 2] = if paired {
        let pairs = sides[Base].iter().zip(&sides[Candidate]).filter_map(|(a, b)| value(a).zip(value(b)));
        pairs.unzip().into()
    } else {
        sides.each_ref().map(|side| side.iter().filter_map(value).collect())
    };
    values.iter().all(|side| !side.is_empty()).then_some(values)
}

fn failures(side: &[&RunData]) -> Option<Share> {
    let total =
        |name| side.iter().map(|data| data.run.metric(name)).sum::<Option<f64>>().map(|sum| sum as u32);
    let (failed, completed) = (u64::from(total(FAILED)?), u64::from(total(COMPLETED)?));
    (failed + completed > 0).then_some(Share { events: failed, trials: failed + completed })
}

/// Whether every value of one side is beyond every value of the other.
fn apart([base, candidate]: &[Vec<f64>; 2]) -> bool {
    let below = |low: &[f64], high: &[f64]| low.iter().all(|a| high.iter().all(|b| a < b));
    below(base, candidate) || below(candidate, base)
}
