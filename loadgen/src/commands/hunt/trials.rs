//! The trials so far, their noise, and the loss that they show for a workload.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use runs::Run;
use runs::metrics::{Better, E2EL, FAILURE_RATE, Metric, OUTPUT_THROUGHPUT, TPOT, TTFT};
use runs::sample::{Sample, median};

use super::pace::{Load, Pace};
use super::workload::Workload;

const METRICS: usize = 5;
/// The place of the failures among the [`metrics`].
const FAILURES: usize = 0;
/// The candidate is broken if this many more points of its requests fail.
const BROKEN_POINTS: f64 = 20.0;
/// Fewer trials than this do not show their noise.
const MIN_FOR_NOISE: usize = 8;
/// The standard deviation of normal noise, over its median deviation.
const MAD_TO_SIGMA: f64 = 1.4826;

/// For each of the [`metrics`], the logarithm of how many times worse the candidate was.
pub type Losses = [Option<f64>; METRICS];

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
    Measured { losses: Losses, seconds: f64 },
    /// The base cannot serve the workload, for this reason.
    Unsupported(String),
}

impl Trial {
    /// `candidate` is `None` if it refused the workload or went down.
    pub fn of(base: &Run, candidate: Option<&Run>) -> Self {
        let seconds = base.metric(runs::metrics::DURATION).unwrap_or(0.0);
        let failures = |run: &Run| run.metric(FAILURE_RATE).unwrap_or(100.0);
        let working = candidate.filter(|candidate| failures(candidate) < failures(base) + BROKEN_POINTS);
        let loss = |metric: Metric| {
            let ratio = working?.metric(&metric)? / base.metric(&metric)?;
            Some(if metric.better == Some(Better::Higher) { -ratio.ln() } else { ratio.ln() })
                .filter(|loss| loss.is_finite())
        };
        let mut losses = metrics().map(loss);
        losses[FAILURES] = working.is_none().then_some(1.0);
        Self::Measured { losses, seconds }
    }
}

/// The loss in one metric, as a logarithm.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub metric: usize,
    pub size: f64,
    /// Its standard error.
    pub error: f64,
}

pub struct Trials<'a> {
    pub bench: &'a mut dyn Bench,
    pub pace: Pace,
    /// How many trials have been made.
    pub made: usize,
    pub results: BTreeMap<Workload, Vec<Losses>>,
    /// The workloads that the base cannot serve, with its reasons.
    pub unsupported: BTreeMap<Workload, String>,
    /// A loss that plain requests have too, above which any other must rise.
    pub everywhere: Losses,
    noise: Losses,
}

impl<'a> Trials<'a> {
    pub fn new(bench: &'a mut dyn Bench) -> Self {
        let (results, unsupported) = Default::default();
        Self {
            bench,
            pace: Pace::default(),
            made: 0,
            results,
            unsupported,
            everywhere: [None; METRICS],
            noise: [None; METRICS],
        }
    }

    /// Makes one more trial, and returns the base's seconds for each request unless it cannot serve them.
    pub fn run(&mut self, workload: Workload) -> Result<Option<f64>> {
        let load = self.pace.load(workload);
        self.made += 1;
        match self.bench.trial(workload, load)? {
            Trial::Measured { losses, seconds } => {
                self.results.entry(workload).or_default().push(losses);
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

    /// The typical loss of a workload's trials. Of two, the milder counts, so that no single spike makes a loss.
    pub fn loss(&self, workload: Workload, metric: usize) -> Option<Loss> {
        let trials = self.results.get(&workload)?;
        let each = trials.iter().filter_map(|losses| losses[metric].or((metric == FAILURES).then_some(0.0)));
        let mut sizes: Vec<_> = each.collect();
        sizes.sort_by(f64::total_cmp);
        let size = sizes.get(sizes.len().checked_sub(1)? / 2)? - self.everywhere[metric].unwrap_or(0.0);
        // A heavy load can be far noisier than the other workloads.
        let own_noise =
            Sample::new(sizes.iter().copied()).filter(|_| metric != FAILURES).map_or(0.0, |own| own.std());
        let noise = self.noise[metric].unwrap_or(0.0).max(own_noise);
        Some(Loss { metric, size, error: noise / (sizes.len() as f64).sqrt() })
    }

    /// The loss in each metric that a workload has.
    pub fn losses(&self, workload: Workload) -> impl Iterator<Item = Loss> {
        (0..METRICS).filter_map(move |metric| self.loss(workload, metric))
    }

    /// The loss that stands furthest above its noise.
    pub fn worst(&self, workload: Workload) -> Option<Loss> {
        let losses = self.losses(workload).filter(|loss| loss.metric != FAILURES || loss.size > 0.0);
        losses.max_by(|a, b| (a.size - a.error).total_cmp(&(b.size - b.error)))
    }

    /// Each workload's first trial counts once, since those that are repeated were picked for being far out.
    fn scatter(&self, metric: usize) -> Option<f64> {
        let sizes: Vec<_> = self.results.values().filter_map(|trials| trials[0][metric]).collect();
        let centre = median(sizes.iter().copied()).filter(|_| sizes.len() >= MIN_FOR_NOISE)?;
        Some(MAD_TO_SIGMA * median(sizes.iter().map(|size| (size - centre).abs()))?)
    }
}
