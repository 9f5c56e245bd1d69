//! Two or more [`Side`]s go in, and a [`Diff`] comes out. Only `read`, which makes a side, does I/O.
//!
//! Runs are matched by scenario (`matching`), the way they were made decides what they can prove
//! (`evidence`), each metric worth reading (`gate`) is measured (`change`), and all are judged
//! together (`judge`). `docs/verdicts.md` explains the method.

mod cautions;
mod change;
mod comparability;
mod evidence;
mod headline;
mod judge;
mod load;
mod matching;
mod profile;
mod read;
mod repeat;
mod sequential;
mod why;
mod within_run;

use std::fmt;
use std::ops::Index;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use runs::{Run, RunData};
use serde::{Deserialize, Serialize};

pub(crate) use change::Change;
use evidence::Evidence;
pub(crate) use profile::Profile;
pub use sequential::Schedule;
pub(crate) use why::Difference;

use crate::gate::Gate;
pub use crate::gate::{DEFAULT_THRESHOLD, parse_gated_metric, parse_threshold};
use crate::history::{History, Track};
use crate::text::distinct;

/// The runs of one version.
#[derive(Clone, Debug, Default)]
pub struct Side {
    /// What the user calls it.
    pub name: String,
    /// Its runs, of any scenarios.
    pub runs: Vec<RunData>,
    /// What a reader should know about how they were chosen.
    pub warnings: Vec<String>,
}

/// Names a side. It indexes any array that holds the base's item and then the candidate's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SideId {
    /// The version that the other is measured against.
    Base,
    /// The version under test.
    Candidate,
}

impl SideId {
    /// Both, in the order of such an array.
    pub const BOTH: [Self; 2] = [Self::Base, Self::Candidate];
}

impl<T> Index<SideId> for [T; 2] {
    type Output = T;

    fn index(&self, side: SideId) -> &T {
        &self[side as usize]
    }
}

/// How to judge.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The smallest loss that matters. With none, it is the suite's, or else [`DEFAULT_THRESHOLD`].
    pub threshold_percent: Option<f64>,
    /// Whether to judge sides that differ in scenario, tool or workload as if they did not.
    pub force: bool,
    /// If not empty, the only metrics to gate on. They take the place of the suite's.
    pub gate_on: Vec<String>,
    /// Earlier nights, which tell how much a scenario varies by itself.
    pub history: History,
}

impl Options {
    pub(crate) fn gate(&self) -> Gate<'_> {
        Gate { threshold_percent: self.threshold_percent, gate_on: &self.gate_on }
    }
}

/// What the evidence says, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A loss as large as the threshold is ruled out.
    Unchanged,
    /// Better by more than the threshold.
    Improved,
    /// The runs cannot tell.
    Inconclusive,
    /// Clearly worse, but the noise between runs is not known.
    Suspected,
    /// Worse by more than the threshold, and not by chance.
    Regression,
}

impl Verdict {
    /// Whether it is a regression, or a suspected one.
    pub fn is_alarm(self) -> bool {
        self >= Self::Suspected
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Which verdicts fail a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExitPolicy {
    /// The mildest verdict that exits with 1.
    pub fail_on: Verdict,
}

impl ExitPolicy {
    /// The exit code for `verdict`.
    pub fn exit_code(self, verdict: Verdict) -> ExitCode {
        ExitCode::from(u8::from(verdict >= self.fail_on))
    }
}

/// One or more candidates, each judged against one base.
#[derive(Clone, Debug)]
pub struct Diff {
    pub(crate) comparisons: Vec<Comparison>,
}

/// One candidate against the base.
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    /// The base's name, then the candidate's.
    pub names: [String; 2],
    /// The widest of its scenarios'.
    pub threshold_percent: f64,
    pub sections: Vec<Section>,
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
}

/// One scenario that both sides ran.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    /// The scenario in words, with its server if the sides have several.
    pub title: String,
    pub threshold_percent: f64,
    /// The ids of the base's runs, then of the candidate's.
    pub runs: [Vec<String>; 2],
    pub simulated: bool,
    pub evidence: Evidence,
    pub changes: Vec<Change>,
    /// What the offered load lets the figures mean.
    pub load: Option<String>,
    /// The shape of the loss, and what the server's own metrics add.
    pub why: Vec<String>,
    /// What charts show of the base, then of the candidate.
    pub profiles: [Profile; 2],
    /// The scenario's history, if it has one.
    pub track: Option<Arc<Track>>,
}

/// The base's runs of one scenario, then the candidate's. Neither is empty.
type Sides<'a> = [Vec<&'a RunData>; 2];

/// The runs of both sides.
fn all_runs<'a>(sides: &Sides<'a>) -> impl Iterator<Item = &'a Run> {
    sides.iter().flatten().map(|data| &data.run)
}

impl Diff {
    /// Compares each candidate with `base`. It fails if one of them has nothing comparable.
    pub fn of(base: &Side, candidates: &[Side], options: &Options) -> Result<Self> {
        let compare = |candidate| Comparison::of([base, candidate], options, candidates.len());
        Ok(Self { comparisons: candidates.iter().map(compare).collect::<Result<_>>()? })
    }

    /// The worst verdict on any gated metric.
    pub fn verdict(&self) -> Verdict {
        self.worst().map_or(Verdict::Inconclusive, Comparison::verdict)
    }

    /// The answer in plain words, for the candidate that fared worst.
    pub fn headline(&self) -> String {
        self.worst().map(Comparison::headline).unwrap_or_default()
    }

    /// The metric that speaks for an alarm, if there is one, and by how many percent it is worse.
    pub fn loss(&self) -> Option<(String, f64)> {
        let (_, change) = self.worst()?.culprit().filter(|(_, change)| change.verdict.is_alarm())?;
        Some((change.metric.name.clone(), change.loss()))
    }

    fn worst(&self) -> Option<&Comparison> {
        self.comparisons.iter().max_by_key(|one| one.verdict())
    }
}

impl Comparison {
    fn of(sides: [&Side; 2], options: &Options, candidates: usize) -> Result<Self> {
        let names = sides.map(|side| side.name.clone());
        let mut cautions = Vec::new();
        let mut matches = matching::by_scenario(sides, options.force, &mut cautions)?;
        let mut sections = Vec::new();
        for (title, runs) in &mut matches {
            cautions.extend(evidence::keep_pairs(runs));
            let found = comparability::cautions(runs, &names);
            sections.push(Section::measure(title, runs, if options.force { &[] } else { &found }, options));
            cautions.extend(found);
        }
        let all_failed =
            |change: &Change| change.is_failure_rate() && change.base.min(change.candidate) == 100.0;
        anyhow::ensure!(
            sections
                .iter()
                .flat_map(|section| &section.changes)
                .any(|change| change.gated && !all_failed(change)),
            "{} have no metric in common to judge; check that their requests succeeded",
            names.join(" and ")
        );
        judge::all(&mut sections, candidates);
        for (section, (_, runs)) in sections.iter_mut().zip(&matches) {
            section.why = why::explain(runs, &section.changes, section.threshold_percent);
        }
        let warnings = sides.iter().flat_map(|side| side.warnings.clone());
        Ok(Self {
            names,
            threshold_percent: sections.iter().map(|section| section.threshold_percent).fold(0.0, f64::max),
            sections,
            differences: why::differences(&matches),
            warnings: distinct(warnings.chain(cautions.iter().map(ToString::to_string))),
        })
    }

    pub fn verdict(&self) -> Verdict {
        self.gated().map(|(_, change)| change.verdict).max().unwrap_or(Verdict::Inconclusive)
    }

    pub fn is_simulated(&self) -> bool {
        self.sections.iter().any(|section| section.simulated)
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.sections.iter().flat_map(|section| section.changes.iter().map(move |change| (section, change)))
    }

    fn gated(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.changes().filter(|(_, change)| change.gated)
    }
}

impl Section {
    /// Its alarms or, if it has none, the losses that came near to being one.
    pub fn worries(&self) -> Vec<&Change> {
        const NEAR: f64 = 0.1;
        let gated = || self.changes.iter().filter(|change| change.gated);
        let is_near = |change: &&Change| {
            let thresholds = if change.p_value().is_some_and(|p| p <= NEAR) { 1.0 } else { 2.0 };
            !change.is_failure_rate() && change.loss() > thresholds * self.threshold_percent
        };
        let alarms: Vec<_> = gated().filter(|change| change.verdict.is_alarm()).collect();
        if alarms.is_empty() { gated().filter(is_near).collect() } else { alarms }
    }

    fn measure(title: &str, runs: &Sides, cautions: &[cautions::Caution], options: &Options) -> Self {
        let [base, candidate] = runs.each_ref().map(|side| &side[side.len() - 1].run);
        let track = options.history.track_of(base).or_else(|| options.history.track_of(candidate));
        let evidence = Evidence::of(runs, cautions, track.map(Arc::as_ref));
        let measure = |(metric, gated)| Change::measure(metric, gated, runs, &evidence);
        Self {
            title: title.into(),
            threshold_percent: options.gate().threshold_for(candidate),
            runs: runs.each_ref().map(|side| side.iter().map(|data| data.run.id.clone()).collect()),
            simulated: all_runs(runs).any(|run| run.server.is_simulated()),
            changes: options
                .gate()
                .metrics(&all_runs(runs).collect::<Vec<_>>(), candidate)
                .into_iter()
                .filter_map(measure)
                .collect(),
            load: load::meaning(&base.scenario, runs),
            profiles: runs.each_ref().map(|side| Profile::of(side)),
            track: track.cloned(),
            why: Vec::new(),
            evidence,
        }
    }
}
