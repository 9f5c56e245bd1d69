//! What a set of runs can prove, given how they were made.

use std::collections::BTreeMap;
use std::fmt;

use jiff::SignedDuration;
use jiff::tz::Offset;

use super::SideId::{Base, Candidate};
use super::doubt::{Doubt, Trust};
use super::error_rate::{ERROR_RATE, last_level};
use super::few_starts::FewStarts;
use super::{Sides, all_runs, pairs, within_run};
use crate::history::{Noise, Track};
use crate::text::{count, distinct};

/// The fewest runs a side that show the noise between runs.
pub const MIN_RUNS: usize = 3;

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

#[derive(Clone, Debug)]
pub struct Evidence {
    pub method: Method,
    /// How many runs each side has. Those of one dear start count as one.
    pub runs: [usize; 2],
    /// Whether the runs are interleaved pairs, though perhaps too few for that method.
    paired: bool,
    /// Whether the pairs took the load in alternating slices, whose ratios then give the candidate's figures.
    sliced: bool,
    /// What is particular to pairs whose starts are dear.
    pub(super) few_starts: Option<FewStarts>,
    /// How many cores the two servers shared, if their CPU times come from duets.
    pub duet_cores: Option<usize>,
    pub trust: Trust,
    /// Why the trust is not full.
    pub doubt: Option<Doubt>,
    /// By metric, if the method is the history.
    pub noise: BTreeMap<String, Noise>,
    /// The chance that the true regression is above an interval, and the chance that it is below.
    pub(super) level: f64,
    pub(super) alarm_level: f64,
}

impl Evidence {
    /// `sides` has been through [`pairs::keep_newest`].
    pub fn new(sides: &Sides, track: Option<&Track>) -> Self {
        // Pairs that were added to a comparison allow for more checks than its first ones.
        let pair =
            sides[Base].last().and_then(|data| data.run.pair.as_ref()).filter(|_| pairs::are_paired(sides));
        let few_starts = pair.and_then(|_| FewStarts::of(sides));
        let runs = few_starts.as_ref().map_or(sides.each_ref().map(Vec::len), |few| [few.pairs; 2]);
        let has_repeats = runs[Base].min(runs[Candidate]) >= MIN_RUNS
            || few_starts.as_ref().is_some_and(FewStarts::is_early);
        // Leave the candidate's night out of the noise estimate.
        let judged: Vec<_> = sides[Candidate].iter().map(|data| data.run.id.as_str()).collect();
        // Repeats on fresh servers, made together for this comparison, need no night-to-night noise.
        let suffice = has_repeats
            && unseen_by_repeats(sides).is_none()
            && all_runs(sides).all(|run| run.purpose != runs::Purpose::Night);
        let noise = track.filter(|_| !suffice).map(|track| track.noise_without(&judged)).unwrap_or_default();
        let method = match (pair, noise.values().map(|noise| noise.nights).max()) {
            (Some(pair), _) if has_repeats => Method::Pairs { looks: pair.looks.clamp(1, 1000) },
            (_, Some(nights)) => Method::History { nights },
            _ if has_repeats => Method::Repeats,
            _ if within_run::block_count(sides).is_some() => Method::Records,
            _ => Method::Summaries,
        };
        let doubt = match method {
            Method::Pairs { .. } => None,
            Method::History { .. } => {
                (distinct(all_runs(sides).map(|run| &run.machine.cpu)).len() > 1).then_some(Doubt::Processors)
            }
            Method::Repeats => unseen_by_repeats(sides).or(ran_in_blocks(sides).then_some(Doubt::Blocks)),
            Method::Records | Method::Summaries => Some(Doubt::FewRuns),
        };
        let mut evidence = Self {
            method,
            runs,
            paired: pair.is_some(),
            sliced: pair.is_some() && all_runs(sides).any(|run| !run.slices.is_empty()),
            few_starts,
            duet_cores: pair.and_then(|_| all_runs(sides).filter_map(|run| Some(run.duet?.cores)).max()),
            trust: Trust::Full,
            doubt: None,
            noise,
            level: ERROR_RATE,
            alarm_level: ERROR_RATE,
        };
        evidence.limit(doubt);
        evidence
    }

    /// Lowers the trust to what the gravest of `doubts` leaves.
    pub fn limit(&mut self, doubts: impl IntoIterator<Item = Doubt>) {
        self.doubt = doubts.into_iter().chain(self.doubt).max_by_key(|doubt| doubt.effect().0);
        self.trust = self.doubt.map_or(Trust::Full, |doubt| doubt.effect().0);
    }

    /// Any of `shared_by` intervals can raise an alarm, so their milder ends share one error rate.
    pub(super) fn set_levels(&mut self, spent: f64, shared_by: usize) {
        let looks = if let Method::Pairs { looks } = self.method { looks } else { 1 };
        let level = match (&self.few_starts, self.method) {
            (Some(few), Method::Pairs { .. }) => few.level(last_level(looks)),
            _ => last_level(looks),
        };
        self.level = spent * level;
        self.alarm_level = self.level / shared_by as f64;
    }

    pub fn confidence_percent(&self) -> f64 {
        (1e3 * (1.0 - self.level - self.alarm_level)).round() / 10.0
    }

    /// The heading above its intervals. With no measure of noise, only a search's bracket gives one.
    pub fn interval_title(&self) -> &'static str {
        if self.method == Method::Summaries { "Range" } else { "Interval" }
    }

    pub fn is_paired(&self) -> bool {
        self.paired
    }

    pub fn sees_noise_between_runs(&self) -> bool {
        matches!(self.method, Method::Pairs { .. } | Method::History { .. } | Method::Repeats)
    }

    /// "one run a side", "6 interleaved pairs" or "2 and 5 runs".
    pub fn size(&self) -> String {
        if let Some(FewStarts { pairs, runs_per_start: runs @ 2.., .. }) = self.few_starts {
            return format!("{} of starts with {runs} runs each", count(pairs, "interleaved pair"));
        }
        match self.runs {
            [1, 1] => "one run a side".into(),
            [pairs, _] if self.paired => count(pairs, "interleaved pair"),
            [base, candidate] if base == candidate => format!("{base} runs a side"),
            [base, candidate] => format!("{base} and {}", count(candidate, "run")),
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

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let early = self.few_starts.as_ref().filter(|few| few.is_early());
        let method = match self.method {
            Method::Pairs { .. } if early.is_some_and(FewStarts::uses_known_noise) => {
                "t-test against the noise between these starts and those of earlier comparisons".into()
            }
            Method::Pairs { .. } if early.is_some() => "t-test against the noise between these starts".into(),
            Method::Pairs { looks } => {
                format!("paired t-test, allowing for {}", count(looks, "interim check"))
            }
            Method::History { nights } => format!("judged against the noise of {nights} nights"),
            Method::Repeats => "Welch's test".into(),
            Method::Records => "intervals show only the noise within a run".into(),
            Method::Summaries => "no intervals, so a change counts past twice the threshold".into(),
        };
        write!(f, "{}; {method}.", self.size())?;
        if let Some(cores) = self.duet_cores {
            write!(
                f,
                " CPU time, of each server's processes, was measured while both ran at once on {}, with OpenMP's \
                 spinning cut short. TTFT, TPOT and throughput are from their turns alone.",
                count(cores, "shared core")
            )?;
        }
        if self.sliced {
            f.write_str(" The candidate's speeds are derived: the base's, times the typical ratio of neighbouring slices.")?;
        }
        let Some((_, doubt)) = self.doubt.map(Doubt::effect) else { return Ok(()) };
        match self.trust {
            Trust::None => write!(f, " No verdict, since {doubt}."),
            Trust::AlarmsOnly | Trust::Incomplete => {
                write!(f, " At most suspected and never cleared, since {doubt}.")
            }
            _ => write!(f, " At most suspected, since {doubt}."),
        }
    }
}

/// Whether one side's runs mostly came before the other's, so that drift would look like a change.
fn ran_in_blocks([base, candidate]: &Sides) -> bool {
    let orders =
        base.iter().flat_map(|a| candidate.iter().map(|b| a.run.started_at.cmp(&b.run.started_at) as i64));
    // ABAB… reaches this limit exactly.
    orders.sum::<i64>().unsigned_abs() > base.len().max(candidate.len()) as u64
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
