//! The tests that count events: failed requests, bad replies, tokens that disagree, and stalls.

use runs::metrics::{
    BAD_REPLY_RATE, COMPLETED, FAILED, FAILURE_RATE, LOOPING_REPLIES, Latency, Metric, Total,
};
use runs::{Run, RunData};

use super::SideId::{Base, Candidate};
use super::agreement::{self, Agreement};
use super::soundness::BROKEN_REPLIES;
use super::{Sides, Verdict, all_runs};
use crate::stats::Share;

/// The smallest rise in failures or broken replies that matters, in points, less a margin for floating point.
pub const MIN_RISE_POINTS: f64 = 1.0 - 1e-9;
/// The smallest rise in looping replies that matters.
const LOOPING_POINTS: f64 = 5.0;
/// A healthy small model loops on other prompts in each run, so only a rise this large is in sight without a test.
const LARGE_LOOPING_POINTS: f64 = 50.0;
/// The smallest fall in agreement that matters. On SmolLM2, rounding to 8 bits costs 7 points, and a fault 19 or more.
const AGREEMENT_POINTS: f64 = 10.0;
/// The level of those two tests. Repeats add nothing to them, so looking again does not raise their error.
const SINGLE_RUN_LEVEL: f64 = 0.02;
/// A p-value this small needs no correction for other metrics or for looking after every pair.
const OVERWHELMING: f64 = 1e-3;
/// A stall is this many times the base's longest wait, and this many milliseconds longer.
const STALL_FACTOR: f64 = 2.0;
const STALL_MS: f64 = 250.0;

/// A counted metric on both sides.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// The base's value and the candidate's, in the metric's unit.
    pub values: [f64; 2],
    /// How much worse the candidate is, in points.
    pub loss: f64,
    /// The independent events, pooled over each side's runs, which get Fisher's test.
    pub pooled: Option<[Share; 2]>,
    /// An alarm that stands whatever the correction for other metrics says.
    pub alarm: Option<Verdict>,
}

/// The longest wait of each side, and how many of the candidate's runs had one far past the base's.
#[derive(Clone, Copy, Debug)]
pub struct Stalls {
    pub longest_ms: [f64; 2],
    pub stalled_runs: usize,
    pub alarm: Option<Verdict>,
}

impl Counts {
    /// `None` if a side did not measure it.
    pub fn measure(metric: &Metric, sides: &Sides) -> Option<Self> {
        if *metric == FAILURE_RATE.metric() {
            shares(sides, &[FAILED], &[FAILED, COMPLETED]).map(|runs| Self::of_events(&runs))
        } else if *metric == BAD_REPLY_RATE.metric() {
            Self::of_replies(sides)
        } else {
            Self::of_agreement(sides)
        }
    }

    /// The rise in the pooled events, in points.
    pub fn rise(&self) -> f64 {
        self.pooled.map_or(0.0, |[base, candidate]| candidate.percent() - base.percent())
    }

    /// Whether more runs could show a regression, or the agreement is already low by more than its margin.
    pub fn is_in_doubt(&self) -> bool {
        if self.pooled.is_some() { self.rise() >= MIN_RISE_POINTS } else { self.loss > AGREEMENT_POINTS }
    }

    /// Whether it was measured worse by twice what matters, be that by chance or not.
    pub fn is_large(&self) -> bool {
        match self.pooled {
            Some(_) => self.rise() >= 2.0 * MIN_RISE_POINTS || self.loss >= LARGE_LOOPING_POINTS,
            None => self.loss > 2.0 * AGREEMENT_POINTS,
        }
    }

    fn of_events(runs: &[Vec<Share>; 2]) -> Self {
        let pooled @ [base, candidate] = runs.each_ref().map(|side| Share::pooled(side));
        let loss = candidate.percent() - base.percent();
        let is_large = loss >= MIN_RISE_POINTS;
        let hits_all = candidate.events == candidate.trials && 2 * base.events < base.trials;
        // One hang in each run is a small share of the requests, but it is no chance event.
        let is_new_in_each = base.events == 0 && runs[Candidate].iter().all(|run| run.events > 0);
        let alarm = if hits_all || (is_large && candidate.p_above(base) <= OVERWHELMING) {
            Some(Verdict::Regression)
        } else if is_new_in_each {
            let in_few_runs = (is_large && candidate.events >= 3).then_some(Verdict::Suspected);
            in_every_run(runs[Base].len().min(runs[Candidate].len())).or(in_few_runs)
        } else {
            None
        };
        Self { values: pooled.map(Share::percent), loss, pooled: Some(pooled), alarm }
    }

    /// A small model that is forced past its end loops on some prompts, and on the same ones in every repeat.
    /// So loops are tested apart from the other faults, on as many requests as one run has.
    fn of_replies(sides: &Sides) -> Option<Self> {
        let broken = Self::of_events(&broken_replies(sides)?);
        let Some(runs) = shares(sides, &[LOOPING_REPLIES], &[COMPLETED]) else { return Some(broken) };
        let rates = runs.each_ref().map(|side| Share::pooled(side).percent());
        let [base, candidate] = runs.each_ref().map(|side| Share::pooled(side).per_run(side.len()));
        let rise = rates[Candidate] - rates[Base];
        let loops = (rise >= LOOPING_POINTS && candidate.p_above(base) <= SINGLE_RUN_LEVEL)
            || (rates[Candidate] == 100.0 && rates[Base] < 50.0 && candidate.trials >= 3);
        // Fewer loops must not hide an alarm on the other faults.
        if broken.loss > 0.0 && broken.loss + rise <= 0.0 {
            return Some(broken);
        }
        Some(Self {
            values: [Base, Candidate].map(|side| broken.values[side] + rates[side]),
            loss: broken.loss + rise,
            alarm: broken.alarm.max((loops && broken.loss + rise > 0.0).then_some(Verdict::Regression)),
            ..broken
        })
    }

    /// The check in which the candidate fell furthest below the base.
    fn of_agreement(sides: &Sides) -> Option<Self> {
        let of_check = |both: [Agreement; 2]| {
            let values = both.map(|side| side.pooled.percent() / 100.0);
            let [base, candidate] = both.map(|side| side.pooled.per_run(side.checks));
            let loss = 100.0 * (values[Base] - values[Candidate]);
            let is_worse = loss > AGREEMENT_POINTS && base.p_above(candidate) <= SINGLE_RUN_LEVEL;
            let alarm = if is_worse { Some(Verdict::Regression) } else { None };
            Self { values, loss, pooled: None, alarm }
        };
        agreement::checks(sides).into_iter().map(of_check).max_by(|a, b| a.loss.total_cmp(&b.loss))
    }
}

impl Stalls {
    /// A stall in few requests moves no gated percentile, so this reads the top of each run's histogram.
    pub fn measure(latency: Latency, sides: &Sides) -> Option<Self> {
        let longest = |data: &&RunData| Some(data.run.histograms.get(latency.key)?.max() as f64 / 1e3);
        let runs = sides.each_ref().map(|side| side.iter().filter_map(longest).collect::<Vec<_>>());
        let [base, candidate] = runs.each_ref().map(|side| side.iter().copied().reduce(f64::max));
        let (base, candidate) = base.zip(candidate)?;
        let limit = (STALL_FACTOR * base).max(base + STALL_MS);
        let stalled_runs = runs[Candidate].iter().filter(|&&longest| longest > limit).count();
        let of = |side: &[f64], events: usize| Share { events: events as u64, trials: side.len() as u64 };
        let is_unlikely = of(&runs[Candidate], stalled_runs).p_above(of(&runs[Base], 0)) <= SINGLE_RUN_LEVEL;
        let in_all = in_every_run(stalled_runs.min(runs[Base].len()))
            .filter(|_| stalled_runs == runs[Candidate].len());
        let alarm = is_unlikely.then_some(Verdict::Regression).or(in_all);
        Some(Self { longest_ms: [base, candidate], stalled_runs, alarm })
    }
}

/// The verdict on something that each of so many runs of the candidate shows, and no run of the base.
fn in_every_run(runs: usize) -> Option<Verdict> {
    match runs {
        4.. => Some(Verdict::Regression),
        3 => Some(Verdict::Suspected),
        _ => None,
    }
}

/// Each run's broken replies, of the kinds that all the runs counted. An earlier release knew fewer kinds.
fn broken_replies(sides: &Sides) -> Option<[Vec<Share>; 2]> {
    let mut faults = BROKEN_REPLIES.to_vec();
    faults.retain(|&fault| all_runs(sides).all(|run| run.metric(fault).is_some()));
    if faults.is_empty() {
        return None;
    }
    shares(sides, &faults, &[COMPLETED])
}

/// For each run, the sum of `events` out of the sum of `trials`. `None` if a run lacks a count, or a side
/// has no trials.
pub fn shares(sides: &Sides, events: &[Total], trials: &[Total]) -> Option<[Vec<Share>; 2]> {
    let sum = |run: &Run, totals: &[Total]| {
        totals.iter().map(|total| run.metric(total)).sum::<Option<f64>>().map(|sum| u64::from(sum as u32))
    };
    let of_run = |data: &&RunData| {
        let trials = sum(&data.run, trials)?;
        Some(Share { events: sum(&data.run, events)?.min(trials), trials })
    };
    let [base, candidate] = sides.each_ref().map(|side| {
        side.iter().map(of_run).collect::<Option<Vec<_>>>().filter(|runs| Share::pooled(runs).trials > 0)
    });
    Some([base?, candidate?])
}
