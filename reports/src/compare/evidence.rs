//! What a set of runs can prove, given how they were made.

use std::collections::BTreeMap;
use std::fmt;

use jiff::SignedDuration;
use jiff::tz::Offset;
use runs::{Pair, Run, RunData};

use super::SideId::{Base, Candidate};
use super::cautions::Caution;
use super::{Sides, Verdict, all_runs, within_run};
use crate::history::{Noise, Track};
use crate::text::{count, distinct};

/// The fewest runs a side that show the noise between runs.
pub const MIN_RUNS: usize = 3;
/// The chance of a false alarm that a whole comparison is allowed.
pub const ERROR_RATE: f64 = 0.05;

/// Where the measure of noise comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Differences within interleaved pairs, whose results were looked at up to `looks` times.
    Pairs { looks: usize },
    /// The scatter of so many other nights.
    History { nights: usize },
    /// Repeats on each side.
    Repeats,
    /// Blocks of requests within too few runs.
    Records,
    /// Nowhere.
    Summaries,
}

/// Which verdicts the runs can carry, from all to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Full,
    /// Some noise is out of sight, so a loss is at most suspected.
    Partial,
    /// The figures may hide a loss too, so they clear nothing.
    AlarmsOnly,
    None,
}

/// A reason why runs cannot carry every verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Tools,
    Workloads,
    BaseCrashed,
    ClientBottleneck,
    NoSuccess,
    Processors,
    FewRuns,
    SharedStart,
    Machines,
    Days,
}

impl Doubt {
    /// The trust that it leaves, and the words that follow "since".
    pub fn effect(self) -> (Trust, &'static str) {
        match self {
            Self::Tools => (Trust::None, "the sides were measured by different tools"),
            Self::Workloads => (Trust::AlarmsOnly, "the sides did different amounts of work"),
            Self::BaseCrashed => (Trust::AlarmsOnly, "the base's server went down"),
            Self::ClientBottleneck => (Trust::AlarmsOnly, "the client was the bottleneck"),
            Self::NoSuccess => (Trust::AlarmsOnly, "no request succeeded on one side"),
            Self::Processors => (Trust::Partial, "the runs were made on different processors"),
            Self::FewRuns => (Trust::Partial, "the noise between runs is unknown"),
            Self::SharedStart => (Trust::Partial, "the runs are not known to have had a fresh server each"),
            Self::Machines => (Trust::Partial, "the runs were made on different machines"),
            Self::Days => (Trust::Partial, "the sides ran on different days"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Evidence {
    pub method: Method,
    /// How many runs each side has.
    pub runs: [usize; 2],
    pub trust: Trust,
    /// Why the trust is not full.
    pub doubt: Option<Doubt>,
    /// By metric, if the method is the history.
    pub noise: BTreeMap<String, Noise>,
}

impl Evidence {
    /// `sides` has been through [`keep_pairs`].
    pub fn of(sides: &Sides, cautions: &[Caution], track: Option<&Track>) -> Self {
        let runs = sides.each_ref().map(Vec::len);
        // Leave the candidate's night out of the noise estimate.
        let judged: Vec<_> = sides[Candidate].iter().map(|data| data.run.id.as_str()).collect();
        // Repeats on fresh servers, made together for this comparison, need no night-to-night noise.
        let suffice = runs[Base].min(runs[Candidate]) >= MIN_RUNS
            && unseen_by_repeats(sides).is_none()
            && all_runs(sides).all(|run| run.suite.is_none());
        let noise = track.filter(|_| !suffice).map(|track| track.noise_without(&judged)).unwrap_or_default();
        let method = match (pairs(sides).len(), noise.values().map(|noise| noise.nights).max()) {
            (MIN_RUNS.., _) => Method::Pairs { looks: looks(&sides[Base]) },
            (_, Some(nights)) => Method::History { nights },
            _ if runs[Base].min(runs[Candidate]) >= MIN_RUNS => Method::Repeats,
            _ if within_run::block_count(sides).is_some() => Method::Records,
            _ => Method::Summaries,
        };
        let unseen_noise = match method {
            Method::Pairs { .. } => None,
            Method::History { .. } => {
                (distinct(all_runs(sides).map(|run| &run.machine.cpu)).len() > 1).then_some(Doubt::Processors)
            }
            Method::Repeats => unseen_by_repeats(sides),
            Method::Records | Method::Summaries => Some(Doubt::FewRuns),
        };
        let doubts = cautions.iter().filter_map(Caution::doubt).chain(unseen_noise);
        let doubt = doubts.max_by_key(|doubt| doubt.effect().0);
        Self { method, runs, trust: doubt.map_or(Trust::Full, |doubt| doubt.effect().0), doubt, noise }
    }

    pub fn looks(&self) -> f64 {
        if let Method::Pairs { looks } = self.method { looks as f64 } else { 1.0 }
    }

    /// The chance that an interval misses the truth at one given end.
    pub fn tail(&self) -> f64 {
        ERROR_RATE / self.looks()
    }

    pub fn confidence_percent(&self) -> f64 {
        (1e4 * (1.0 - 2.0 * self.tail())).round() / 1e2
    }

    pub fn sees_noise_between_runs(&self) -> bool {
        matches!(self.method, Method::Pairs { .. } | Method::History { .. } | Method::Repeats)
    }

    /// "one run a side", "6 interleaved pairs" or "2 and 5 runs".
    pub fn size(&self) -> String {
        match (self.method, self.runs) {
            (Method::Pairs { .. }, [pairs, _]) => count(pairs, "interleaved pair"),
            (_, [1, 1]) => "one run a side".into(),
            (_, [base, candidate]) if base == candidate => format!("{base} runs a side"),
            (_, [base, candidate]) => format!("{base} and {}", count(candidate, "run")),
        }
    }
}

impl Method {
    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Pairs { .. } => "paired",
            Self::History { .. } => "history",
            Self::Repeats => "welch",
            Self::Records => "bootstrap",
            Self::Summaries => "none",
        }
    }
}

impl Trust {
    /// What is left of a verdict.
    pub fn allows(self, verdict: Verdict) -> Verdict {
        match self {
            Self::Full => verdict,
            Self::Partial => verdict.min(Verdict::Suspected),
            Self::AlarmsOnly => verdict.clamp(Verdict::Inconclusive, Verdict::Suspected),
            Self::None => Verdict::Inconclusive,
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = match self.method {
            Method::Pairs { looks } => format!("paired t-test, allowing for {}", count(looks, "look")),
            Method::History { nights } => format!("judged against the noise of {nights} nights"),
            Method::Repeats => "Welch's test, which drift between the sides can fool".into(),
            Method::Records => "intervals show only the noise within a run".into(),
            Method::Summaries => "no intervals, so a change counts past twice the threshold".into(),
        };
        write!(f, "{}; {method}.", self.size())?;
        let Some((_, doubt)) = self.doubt.map(Doubt::effect) else { return Ok(()) };
        match self.trust {
            Trust::None => write!(f, " No verdict, since {doubt}."),
            Trust::AlarmsOnly => write!(f, " At most suspected and never cleared, since {doubt}."),
            _ => write!(f, " At most suspected, since {doubt}."),
        }
    }
}

/// Where the sides hold enough interleaved pairs, keeps only those, in step. Says what it dropped.
pub fn keep_pairs(sides: &mut Sides) -> Option<Caution> {
    let (base, candidate): (Vec<_>, Vec<_>) = pairs(sides).into_iter().unzip();
    if base.len() < MIN_RUNS {
        return None;
    }
    let dropped = all_runs(sides).count() - 2 * base.len();
    *sides = [base, candidate];
    (dropped > 0).then_some(Caution::OutsidePairs { runs: dropped })
}

fn pairs<'a>([base, candidate]: &Sides<'a>) -> Vec<(&'a RunData, &'a RunData)> {
    let partner = |data: &&'a RunData| {
        let pair = data.run.pair.as_ref()?;
        let is_partner = |run: &Run| run.pair.as_ref() == Some(pair) && run.id != data.run.id;
        Some((*data, *candidate.iter().find(|other| is_partner(&other.run))?))
    };
    base.iter().filter_map(partner).collect()
}

/// Pooling several series adds their looks: whoever ran another had seen the earlier ones.
fn looks(side: &[&RunData]) -> usize {
    let pairs = side.iter().filter_map(|data| data.run.pair.as_ref());
    let by_series: BTreeMap<_, _> = pairs.map(|Pair { series, looks, .. }| (series, *looks)).collect();
    by_series.values().map(|&looks| looks.clamp(1, 1000)).sum()
}

/// Noise that moves a whole side at once, so that its repeats do not show it.
fn unseen_by_repeats(sides: &Sides) -> Option<Doubt> {
    let starts = distinct(all_runs(sides).filter_map(|run| run.server.start_id.as_ref()));
    let machines = distinct(all_runs(sides).map(|run| (&run.machine.hostname, &run.machine.cpu)));
    let [first, second] = sides.each_ref().map(|side| side[side.len() / 2].run.started_at);
    // Runs that only straddle midnight count as one day.
    let other_day = Offset::UTC.to_datetime(first).date() != Offset::UTC.to_datetime(second).date()
        && first.duration_since(second).abs() > SignedDuration::from_hours(1);
    let doubts = [
        (starts.len() < all_runs(sides).count(), Doubt::SharedStart),
        (machines.len() > 1, Doubt::Machines),
        (other_day, Doubt::Days),
    ];
    doubts.into_iter().find_map(|(applies, doubt)| applies.then_some(doubt))
}
