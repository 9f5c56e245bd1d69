//! How far one metric moved, and how sure that is. Verdicts come later, in `judge`.

use runs::RunData;
use runs::metrics::{Better, CAPACITY, MEMORY_GROWTH, Metric, SERVER_CPU, Statistic};

use super::SideId::{Base, Candidate};
use super::counts::{Counts, Stalls};
use super::evidence::{Evidence, MIN_RUNS, Method};
use super::few_starts::by_start;
use super::leaks::Leaks;
use super::{DEFAULT_THRESHOLD, NEAR_ALARM, Sides, Verdict, capacity, pairs, within_run};
use crate::history::Noise;
use crate::stats::{Estimate, mean, trimmed_mean};

/// The standard deviation of the bias that stays in a duet's ratio of CPU times however many pairs there are, as from
/// the paths of the two servers' files. `docs/duet.md` states the floor.
const DUET_FLOOR: f64 = 0.0025;

/// One metric of one scenario on both sides.
#[derive(Clone, Debug)]
pub struct Change {
    pub metric: Metric,
    /// Whether it can raise an alarm.
    pub gated: bool,
    /// Whether a regression in it must be ruled out before the comparison is `unchanged`.
    pub decides: bool,
    /// The smallest regression in it that matters, in percent.
    pub threshold: f64,
    /// Whether it is a speed in a duet that does not decide, but must not be likely to have a regression.
    pub is_watched: bool,
    pub base: f64,
    pub candidate: f64,
    pub interval_percent: Option<[f64; 2]>,
    pub verdict: Verdict,
    /// The verdict that it gives the whole comparison.
    pub(super) effect: Verdict,
    pub(super) test: Test,
    /// If the runs are pairs: how many times slower the candidate was in each.
    pub(super) slowdowns: Vec<f64>,
}

/// What a verdict can rest on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    /// The noise between runs, of which the smaller side has `runs`. A positive `loss` is worse.
    BetweenRuns {
        loss: Estimate,
        scale: Scale,
        runs: usize,
    },
    /// Too few runs: perhaps the noise within them, and whether the sides' values are `apart`.
    FewRuns {
        loss: Option<Estimate>,
        apart: bool,
    },
    Counts(Counts),
    Stalls(Stalls),
    Leaks(Leaks),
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
        if metric.is_counted() {
            let counts = Counts::measure(&metric, sides)?;
            return Some(Self::unjudged(metric, gated, counts.values, Test::Counts(counts)));
        }
        if let Some((latency, _)) = metric.of_latency.filter(|of| of.1 == Statistic::MAX)
            && let Some(stalls) = Stalls::measure(latency, sides)
        {
            return Some(Self::unjudged(metric, gated, stalls.longest_ms, Test::Stalls(stalls)));
        }
        if metric == MEMORY_GROWTH.metric() {
            let leaks = Leaks::measure(sides)?;
            return Some(Self::unjudged(metric, gated, leaks.rates, Test::Leaks(leaks)));
        }
        let paired = pairs::are_paired(sides);
        let values = values(&metric.name, sides, paired)?;
        let scale =
            if values.iter().flatten().all(|&value| value > 0.0) { Scale::Log } else { Scale::ShareOfBase };
        let centres @ [base, candidate] = values.each_ref().map(|side| scale.centre(side));
        if base == 0.0 {
            return Some(Self::unjudged(metric, false, centres, Test::FewRuns { loss: None, apart: false }));
        }
        let falls = metric.better == Some(Better::Higher);
        let as_loss = |rise: Estimate| if falls { rise.negated() } else { rise };
        let runs = values[Base].len().min(values[Candidate].len());
        let [before, after] =
            values.each_ref().map(|side| side.iter().map(|v| scale.of(v / base)).collect::<Vec<_>>());
        let early = evidence.few_starts.as_ref().filter(|few| few.is_early() && runs > 1);
        let between_runs = match evidence.method {
            Method::Pairs { .. } if early.is_some() => {
                let name = (scale == Scale::Log).then_some(metric.name.as_str());
                early.map(|few| few.estimate(name, &before, &after))
            }
            Method::History { .. } => {
                let noise = evidence.noise.get(&metric.name).filter(|_| scale == Scale::Log);
                noise.map(|noise| against(noise, &before, &after))
            }
            _ if runs < MIN_RUNS => None,
            Method::Pairs { .. } if evidence.duet_cores.is_some() && metric == SERVER_CPU.metric() => {
                Some(Estimate::paired(&before, &after).with_floor(DUET_FLOOR))
            }
            Method::Pairs { .. } => Some(Estimate::paired(&before, &after)),
            _ => Some(Estimate::welch(&before, &after)),
        };
        let test = if let Some(rise) = between_runs {
            Test::BetweenRuns { loss: as_loss(rise), scale, runs }
        } else {
            let has_records = evidence.method == Method::Records && scale == Scale::Log;
            let rise =
                has_records.then(|| within_run::estimate(&metric, sides, (candidate / base).ln())).flatten();
            Test::FewRuns { loss: rise.map(as_loss), apart: apart(&values) }
        };
        let in_pairs = values[Base].iter().zip(&values[Candidate]).filter(|_| paired);
        let slowdowns = in_pairs.map(|(a, b)| if falls { a / b } else { b / a }).collect();
        let interval_percent = capacity::change_range(sides).filter(|_| metric == CAPACITY.metric());
        Some(Self { slowdowns, interval_percent, ..Self::unjudged(metric, gated, centres, test) })
    }

    fn unjudged(metric: Metric, gated: bool, [base, candidate]: [f64; 2], test: Test) -> Self {
        Self {
            metric,
            gated,
            decides: false,
            threshold: DEFAULT_THRESHOLD,
            is_watched: false,
            base,
            candidate,
            interval_percent: None,
            verdict: Verdict::Inconclusive,
            effect: Verdict::Inconclusive,
            test,
            slowdowns: Vec::new(),
        }
    }

    pub(super) fn set_interval(&mut self, evidence: &Evidence) {
        let (loss, scale) = match self.test {
            Test::BetweenRuns { loss, scale, .. } => (loss, scale),
            Test::FewRuns { loss: Some(loss), .. } => (loss, Scale::Log),
            _ => return,
        };
        // No figure falls below zero, and no percentage rises above 100.
        let ceiling = if self.metric.unit == "%" { (1e4 / self.base - 100.0).max(0.0) } else { f64::MAX };
        let ends = [loss.value - loss.reach(evidence.alarm_level), loss.value + loss.reach(evidence.level)];
        let [a, b] = ends.map(|end| scale.percent(self.worse_sign() * end).clamp(-100.0, ceiling));
        self.interval_percent = Some([a.min(b), a.max(b)]);
    }

    /// The least regression and the greatest that its interval holds, in percent.
    pub fn loss_interval(&self) -> Option<[f64; 2]> {
        let [low, high] = self.interval_percent?;
        Some(if self.worse_sign() > 0.0 { [low, high] } else { [-high, -low] })
    }

    /// Whether a deciding metric is twice as slow in each of two pairs, or half again as slow in each of more.
    /// That needs no estimate of the noise.
    pub(super) fn is_huge(&self) -> bool {
        let least = if self.slowdowns.len() == 2 { 2.0 } else { 1.5 };
        let in_each = self.slowdowns.len() >= 2 && self.slowdowns.iter().all(|&slowdown| slowdown >= least);
        self.decides && in_each && self.loss() > 2.0 * self.threshold
    }

    /// Whether a deciding metric was measured worse by twice its threshold, though that raised no alarm. The runs
    /// then cannot tell it from noise, and must not pass it.
    pub fn is_large_and_unsettled(&self) -> bool {
        let is_large = match self.test {
            Test::Counts(counts) => self.gated && counts.is_large(),
            Test::Leaks(leaks) => self.gated && leaks.concern(self.threshold).is_some(),
            _ if self.is_watched => {
                self.loss() > self.threshold && self.p_value().is_none_or(|p| p <= NEAR_ALARM)
            }
            _ => self.decides && self.loss() > 2.0 * self.threshold,
        };
        is_large && !self.verdict.is_alarm()
    }

    /// Whether runs that are too few to show their noise still differ by enough to be mentioned.
    pub(super) fn stands_out(&self) -> bool {
        let Test::FewRuns { loss: noise_within_runs, apart } = self.test else { return false };
        let least = if noise_within_runs.is_some() { self.threshold } else { 2.0 * self.threshold };
        apart && self.loss().abs() > least
    }

    /// `None` from a base of zero.
    pub fn percent(&self) -> Option<f64> {
        (self.base > 0.0).then(|| 100.0 * (self.candidate - self.base) / self.base)
    }

    /// The one-sided p-value for "it got worse", before any correction.
    pub fn p_value(&self) -> Option<f64> {
        self.p_values().map(|[worse, _]| worse)
    }

    /// For "it got worse" and "it got better". With no event on either side there is no test.
    pub(super) fn p_values(&self) -> Option<[f64; 2]> {
        match self.test {
            Test::BetweenRuns { loss, .. } | Test::FewRuns { loss: Some(loss), .. } => {
                Some([loss.p_above(0.0), loss.negated().p_above(0.0)])
            }
            Test::Counts(Counts { pooled: Some([base, candidate]), .. })
                if base.events + candidate.events > 0 =>
            {
                Some([candidate.p_above(base), base.p_above(candidate)])
            }
            _ => None,
        }
    }

    /// How much worse it is: in percent or, for a counted metric, in points. A gain is negative.
    pub fn loss(&self) -> f64 {
        match self.test {
            Test::Counts(counts) => counts.loss,
            Test::Leaks(leaks) => leaks.rise_percent(),
            _ => self.worse_sign() * self.percent().unwrap_or(0.0),
        }
    }

    /// 1 if a rise is a regression, and -1 if a fall is.
    pub fn worse_sign(&self) -> f64 {
        if self.metric.better == Some(Better::Higher) { -1.0 } else { 1.0 }
    }

    /// How many of the candidate's runs stalled, if this is a longest wait.
    pub fn stalled_runs(&self) -> Option<usize> {
        if let Test::Stalls(stalls) = self.test { Some(stalls.stalled_runs) } else { None }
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
        let of_pair = |(a, b): (&&RunData, &&RunData)| {
            let (base, candidate) = value(a).zip(value(b))?;
            Some((base, ratio_of_slices(name, a, b).map_or(candidate, |ratio| base * ratio)))
        };
        // The runs of one start share whatever makes starts differ, so they give one value.
        let of_starts = |(base, candidate): (&[&RunData], &[&RunData])| {
            let (base, candidate): (Vec<_>, Vec<_>) = base.iter().zip(candidate).filter_map(of_pair).unzip();
            (!base.is_empty()).then(|| (mean(&base), mean(&candidate)))
        };
        by_start(&sides[Base]).zip(by_start(&sides[Candidate])).filter_map(of_starts).unzip().into()
    } else {
        sides.each_ref().map(|side| side.iter().filter_map(value).collect())
    };
    values.iter().all(|side| !side.is_empty()).then_some(values)
}

/// The typical ratio of neighbouring slices, in which slow drift cancels and a burst of noise counts little.
/// A figure of zero has no logarithm and must not be skipped, so it leaves the whole runs to be compared.
fn ratio_of_slices(name: &str, base: &RunData, candidate: &RunData) -> Option<f64> {
    let logs = base.run.slices.iter().filter_map(|(index, figures)| {
        Some((candidate.run.slices.get(index)?.get(name)? / figures.get(name)?).ln())
    });
    let logs: Vec<_> = logs.collect();
    (!logs.is_empty() && logs.iter().all(|log| log.is_finite())).then(|| trimmed_mean(logs).exp())
}

/// Whether every value of one side is beyond every value of the other.
fn apart([base, candidate]: &[Vec<f64>; 2]) -> bool {
    let below = |low: &[f64], high: &[f64]| low.iter().all(|a| high.iter().all(|b| a < b));
    below(base, candidate) || below(candidate, base)
}
