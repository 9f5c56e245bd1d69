//! Two or more [`Side`]s go in, and a [`Diff`] comes out. Nothing here does I/O.
//!
//! Runs are matched by scenario (`matching`), the way they were made decides what they can prove
//! (`evidence`), each metric worth reading (`gate`) is measured (`change`), and all are judged
//! together (`judge`). `docs/verdicts.md` explains the method.

mod cautions;
mod change;
mod evidence;
mod gate;
mod headline;
mod judge;
mod load;
mod matching;
mod repeat;
mod sequential;
mod why;
mod within_run;

use std::fmt;

use anyhow::Result;
use runs::{Record, Run, Scenario};
use serde::{Deserialize, Serialize};

pub(crate) use change::Change;
use evidence::Evidence;
pub use sequential::Schedule;
pub(crate) use why::Difference;

use crate::text::distinct;

/// A run with its records. A summary has none.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// The run.
    pub run: Run,
    /// Its requests.
    pub records: Vec<Record>,
}

/// The runs of one version.
#[derive(Clone, Debug, Default)]
pub struct Side {
    /// What the user calls it.
    pub name: String,
    /// Its runs, of any scenarios.
    pub runs: Vec<Observation>,
    /// What a reader should know about how they were chosen.
    pub warnings: Vec<String>,
}

/// How to judge.
#[derive(Clone, Debug)]
pub struct Options {
    /// The smallest loss that matters.
    pub threshold_percent: f64,
    /// Whether to judge sides that differ in scenario, tool or workload as if they did not.
    pub force: bool,
    /// If not empty, the only metrics to gate on.
    pub gate_on: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { threshold_percent: 5.0, force: false, gate_on: Vec::new() }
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
    pub threshold_percent: f64,
    pub sections: Vec<Section>,
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
}

/// One scenario that both sides ran.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    pub scenario: Scenario,
    /// The ids of the base's runs, then of the candidate's.
    pub runs: [Vec<String>; 2],
    pub simulated: bool,
    pub evidence: Evidence,
    pub changes: Vec<Change>,
    /// What the offered load lets the figures mean.
    pub load: Option<String>,
    /// The shape of the loss, and what the server's own metrics add.
    pub why: Vec<String>,
}

/// The base's runs of one scenario, then the candidate's. Neither is empty.
type Sides<'a> = [Vec<&'a Observation>; 2];

/// The runs of both sides.
fn all_runs<'a>(sides: &Sides<'a>) -> impl Iterator<Item = &'a Run> {
    sides.iter().flatten().map(|seen| &seen.run)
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
        let mut warnings: Vec<_> = sides.iter().flat_map(|side| side.warnings.clone()).collect();
        let mut matches = matching::by_scenario(sides, options.force, &mut warnings)?;
        let mut sections = Vec::new();
        for (scenario, runs) in &mut matches {
            warnings.extend(evidence::keep_pairs(runs));
            let cautions = cautions::about(runs, &names, options.force);
            sections.push(Section::measure(scenario, runs, Evidence::of(runs, &cautions), options));
            warnings.extend(cautions.into_iter().map(|caution| caution.warning));
        }
        let all_failed =
            |change: &Change| change.is_failure_rate() && change.base.min(change.candidate) == 100.0;
        anyhow::ensure!(
            sections
                .iter()
                .flat_map(|section| &section.changes)
                .any(|change| change.gated && !all_failed(change)),
            "{} and {} have no metric in common to judge; check that their requests succeeded",
            names[0],
            names[1]
        );
        judge::all(&mut sections, options.threshold_percent, candidates);
        for (section, (_, runs)) in sections.iter_mut().zip(&matches) {
            section.why = why::explain(runs, &section.changes, options.threshold_percent);
        }
        Ok(Self {
            names,
            threshold_percent: options.threshold_percent,
            sections,
            differences: why::differences(&matches),
            warnings: distinct(warnings),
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
    fn measure(scenario: &Scenario, runs: &Sides, evidence: Evidence, options: &Options) -> Self {
        let measure = |(metric, gated)| Change::measure(metric, gated, runs, &evidence);
        Self {
            scenario: scenario.clone(),
            runs: runs.each_ref().map(|side| side.iter().map(|seen| seen.run.id.clone()).collect()),
            simulated: all_runs(runs).any(|run| run.server.is_simulated()),
            changes: gate::metrics(runs, &options.gate_on).into_iter().filter_map(measure).collect(),
            load: load::meaning(scenario, runs),
            why: Vec::new(),
            evidence,
        }
    }
}
