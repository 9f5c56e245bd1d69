//! The trials so far, their noise, and the slowdown that they show for a workload.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use runs::Run;
use runs::metrics::{
    BAD_REPLY_RATE, Better, COMPLETED, DURATION, E2EL, FAILURE_RATE, INPUT_TOKENS, LOOPING_REPLIES, Metric,
    OUTPUT_THROUGHPUT, OUTPUT_TOKENS, TPOT, TTFT, Total,
};
use runs::sample::{Sample, median};

use super::pace::{Load, Pace};
use super::workload::Workload;

const METRICS: usize = 5;
/// The place of the failures among the [`metrics`].
const FAILURES: usize = 0;
/// The candidate is broken if this many more points of its requests fail, or of its replies are broken.
const BROKEN_POINTS: f64 = 20.0;
/// It is broken too if it reads or writes less than this share of the base's tokens.
const MIN_WORK: f64 = 0.9;
/// Fewer trials than this do not show their noise.
const MIN_FOR_NOISE: usize = 8;
/// The standard deviation of normal noise, over its median deviation.
const MAD_TO_SIGMA: f64 = 1.4826;

/// For each of the [`metrics`], the logarithm of how many times worse the candidate was.
pub type Slowdowns = [Option<f64>; METRICS];

pub fn metrics() -> [Metric; METRICS] {
    [FAILURE_RATE.metric(), TTFT.median(), TPOT.median(), E2EL.median(), OUTPUT_THROUGHPUT.metric()]
}

/// Runs short trials on both servers. The simulation has one too.
pub trait Bench {
    fn trial(&mut self, workload: Workload, load: Load) -> Result<Trial>;

    /// How long the hunt has run.
    fn elapsed(&self) -> Duration;
}

pub enum Trial {
    /// `seconds` is the base's time.
    Measured { slowdowns: Slowdowns, seconds: f64 },
    /// The base cannot serve the workload, for this reason.
    Unsupported(String),
}

impl Trial {
    /// `candidate` is `None` if it refused the workload or went down.
    pub fn between(base: &Run, candidate: Option<&Run>) -> Self {
        let seconds = base.metric(DURATION).unwrap_or(0.0);
        let mut slowdowns = [None; METRICS];
        match candidate {
            Some(candidate) if !is_broken(base, candidate) => {
                slowdowns = metrics().map(|metric| log_ratio(&metric, base, candidate));
                slowdowns[FAILURES] = None;
            }
            _ => slowdowns[FAILURES] = Some(Slowdown::BROKEN.size),
        }
        Self::Measured { slowdowns, seconds }
    }
}

/// Whether the candidate's requests failed, or its replies were broken or shorter, where the base's were not.
fn is_broken(base: &Run, candidate: &Run) -> bool {
    let percent_of_replies =
        |run: &Run, total: Total| Some(100.0 * run.metric(total)? / run.metric(COMPLETED)?);
    let looping = |run: &Run| percent_of_replies(run, LOOPING_REPLIES).unwrap_or(0.0);
    let broken = |run: &Run| run.metric(BAD_REPLY_RATE).unwrap_or(0.0) - looping(run);
    let failed = |run: &Run| run.metric(FAILURE_RATE).unwrap_or(100.0);
    let does_less_work = [INPUT_TOKENS, OUTPUT_TOKENS].into_iter().any(|total| {
        let sizes = percent_of_replies(base, total).zip(percent_of_replies(candidate, total));
        sizes.is_some_and(|(base, candidate)| candidate < MIN_WORK * base)
    });
    failed(candidate) >= failed(base) + BROKEN_POINTS
        || broken(candidate) >= broken(base) + BROKEN_POINTS
        // A healthy model that is forced past its end loops now and then, so only all against none counts.
        || (looping(candidate) == 100.0 && looping(base) == 0.0)
        || does_less_work
}

/// The logarithm of how many times worse the candidate was.
fn log_ratio(metric: &Metric, base: &Run, candidate: &Run) -> Option<f64> {
    let rise = (candidate.metric(metric)? / base.metric(metric)?).ln();
    if !rise.is_finite() {
        return None;
    }
    Some(if metric.better == Some(Better::Higher) { -rise } else { rise })
}

/// The slowdown in one metric, as a logarithm.
#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    pub metric: usize,
    pub size: f64,
    /// Its standard error.
    pub error: f64,
}

impl Slowdown {
    /// The candidate's requests fail, or its replies are broken.
    pub const BROKEN: Self = Self { metric: FAILURES, size: 1.0, error: 0.0 };
}

pub struct Trials<'a> {
    pub bench: &'a mut dyn Bench,
    pub pace: Pace,
    /// How many trials have been made.
    pub made: usize,
    pub results: BTreeMap<Workload, Vec<Slowdowns>>,
    /// The workloads that the base cannot serve, with its reasons.
    pub unsupported: BTreeMap<Workload, String>,
    /// A slowdown that plain requests have too, above which any other must rise.
    pub everywhere: Slowdowns,
    noise: Slowdowns,
}

impl<'a> Trials<'a> {
    pub fn new(bench: &'a mut dyn Bench) -> Self {
        Self {
            bench,
            pace: Pace::default(),
            made: 0,
            results: BTreeMap::new(),
            unsupported: BTreeMap::new(),
            everywhere: [None; METRICS],
            noise: [None; METRICS],
        }
    }

    /// Makes one more trial, and returns the base's seconds for each request unless it cannot serve them.
    pub fn run(&mut self, workload: Workload) -> Result<Option<f64>> {
        let load = self.pace.load(workload);
        self.made += 1;
        match self.bench.trial(workload, load)? {
            Trial::Measured { slowdowns, seconds } => {
                self.results.entry(workload).or_default().push(slowdowns);
                self.noise = std::array::from_fn(|metric| self.scatter(metric));
                Ok(Some(seconds / load.requests as f64))
            }
            Trial::Unsupported(reason) => {
                self.unsupported.insert(workload, reason);
                Ok(None)
            }
        }
    }

    pub fn count(&self, workload: Workload) -> usize {
        self.results.get(&workload).map_or(0, Vec::len)
    }

    /// The noise of one trial in the noisiest metric, once that is known.
    pub fn noise(&self) -> Option<f64> {
        self.noise.into_iter().flatten().reduce(f64::max)
    }

    /// The typical slowdown of a workload's trials. Of two, the milder counts, so that no single spike makes a slowdown.
    pub fn slowdown(&self, workload: Workload, metric: usize) -> Option<Slowdown> {
        let trials = self.results.get(&workload)?;
        // A trial in which the candidate worked has no entry for its failures.
        let missing = if metric == FAILURES { Some(0.0) } else { None };
        let mut sizes: Vec<_> = trials.iter().filter_map(|slowdowns| slowdowns[metric].or(missing)).collect();
        sizes.sort_by(f64::total_cmp);
        let size = sizes.get(sizes.len().checked_sub(1)? / 2)? - self.everywhere[metric].unwrap_or(0.0);
        let mut noise = self.noise[metric].unwrap_or(0.0);
        // A heavy load can be far noisier than the other workloads.
        if metric != FAILURES {
            noise = noise.max(Sample::new(sizes.iter().copied())?.std());
        }
        Some(Slowdown { metric, size, error: noise / (sizes.len() as f64).sqrt() })
    }

    /// The slowdown in each metric that a workload has.
    pub fn slowdowns(&self, workload: Workload) -> impl Iterator<Item = Slowdown> {
        (0..METRICS).filter_map(move |metric| self.slowdown(workload, metric))
    }

    /// The slowdown that stands furthest above its noise.
    pub fn worst(&self, workload: Workload) -> Option<Slowdown> {
        let slowdowns =
            self.slowdowns(workload).filter(|slowdown| slowdown.metric != FAILURES || slowdown.size > 0.0);
        slowdowns.max_by(|a, b| (a.size - a.error).total_cmp(&(b.size - b.error)))
    }

    /// Each workload's first trial counts once, since those that are repeated were picked for being far out.
    fn scatter(&self, metric: usize) -> Option<f64> {
        let sizes: Vec<_> = self.results.values().filter_map(|trials| trials[0][metric]).collect();
        if sizes.len() < MIN_FOR_NOISE {
            return None;
        }
        let centre = median(sizes.iter().copied())?;
        Some(MAD_TO_SIGMA * median(sizes.iter().map(|size| (size - centre).abs()))?)
    }
}
