//! One candidate against the base, in every scenario that both ran.

use anyhow::{Result, bail, ensure};
use runs::metrics::FAILURE_RATE;

use super::cautions::Caution;
use super::change::Change;
use super::gap::{Gap, Rule};
use super::options::Options;
use super::section::Section;
use super::side::{Side, SideId};
use super::why::{self, Difference};
use super::{Sides, Verdict, comparability, limits, matching, newest, pairs, verdicts};
use crate::text::{distinct, in_mid_sentence};

/// One candidate against the base.
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    /// The base's name, then the candidate's.
    pub names: [String; 2],
    /// What a sentence calls them, which is their versions where the user gave no names.
    pub titles: [String; 2],
    /// A sentence for each limit of `--require` that the candidate misses.
    pub missed_limits: Vec<String>,
    /// The widest of its scenarios'.
    pub threshold_percent: f64,
    /// How many comparisons share one error rate, with this one.
    pub(super) tries: usize,
    pub sections: Vec<Section>,
    pub differences: Vec<Difference>,
    pub(super) cautions: Vec<Caution>,
    /// The gaps that the sides and the cautions leave, the gravest first.
    pub(super) gaps: Vec<Gap>,
    pub warnings: Vec<String>,
}

impl Comparison {
    /// Compares `sides`, as one of so many `candidates` that share an error rate.
    pub(super) fn new(sides: [&Side; 2], options: &Options, candidates: usize) -> Result<Self> {
        let names = sides.map(|side| side.name.clone());
        let unreadable = sides.iter().flat_map(|side| side.unreadable.iter().cloned());
        let mut cautions: Vec<_> = unreadable.map(Caution::Unreadable).collect();
        let mut scenarios = matching::by_scenario(sides, options.force, &mut cautions)?;
        let shared_doubts: Vec<_> =
            cautions.iter().filter_map(|caution| caution.doubt(options.force)).collect();

        let mut sections = Vec::new();
        for (title, runs) in &mut scenarios {
            cautions.extend(pairs::keep_newest(runs));
            let (mut section, found) = Section::measure(title, runs, &names, options);
            section.evidence.limit(shared_doubts.iter().copied());
            cautions.extend(found);
            sections.push(section);
        }
        check_there_is_something_to_judge(&sections, &scenarios, &names, options)?;

        let tries = candidates + options.other_tries;
        verdicts::all(&mut sections, tries, 1.0);
        for (section, (_, runs)) in sections.iter_mut().zip(&scenarios) {
            section.why = why::explain(runs, &section.changes, section.threshold_percent);
        }

        let (missed_limits, mut gaps) = limits::check(&options.require, &scenarios);
        gaps.extend(sides.iter().flat_map(|side| side.gaps.clone()));
        gaps.extend(cautions.iter().filter_map(|caution| caution.gap(options.force)));
        gaps.sort_by_key(|gap| gap.rule);
        let mut warnings: Vec<_> = sides.iter().flat_map(|side| side.warnings.clone()).collect();
        warnings.extend(cautions.iter().map(ToString::to_string));
        Ok(Self {
            titles: titles(sides),
            missed_limits,
            names,
            gaps,
            tries,
            threshold_percent: sections.iter().map(|section| section.threshold_percent).fold(0.0, f64::max),
            sections,
            differences: why::differences(&scenarios),
            warnings: distinct(warnings),
            cautions,
        })
    }

    pub fn verdict(&self) -> Verdict {
        let worst = self.gated().map(|(_, change)| change.effect).max().unwrap_or(Verdict::Inconclusive);
        if self.gaps.is_empty() && self.large_and_unsettled().next().is_none() {
            worst
        } else {
            worst.max(Verdict::Inconclusive)
        }
    }

    pub fn is_comparable(&self) -> bool {
        self.gaps.iter().all(|gap| gap.rule == Rule::NoLargeRegression)
    }

    pub(super) fn all_gaps(&self) -> Vec<Gap> {
        let mut gaps = self.gaps.clone();
        for found in self.large_and_unsettled() {
            let reason = format!("{}, which could be noise", in_mid_sentence(&self.moved(found, "looks")));
            gaps.push(Gap::new(Rule::NoLargeRegression, reason));
        }
        gaps
    }

    pub(super) fn large_and_unsettled(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.gated().filter(|(_, change)| change.is_large_and_unsettled())
    }

    pub fn is_simulated(&self) -> bool {
        self.simulated().into()
    }

    /// What stood in for the model of any run.
    pub fn simulated(&self) -> runs::Simulated {
        self.sections.iter().map(|section| section.simulated).max().unwrap_or_default()
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.sections.iter().flat_map(Section::with_each_change)
    }

    pub(super) fn gated(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.changes().filter(|(_, change)| change.gated)
    }
}

fn titles(sides: [&Side; 2]) -> [String; 2] {
    let versions = sides.map(|side| side.runs.last()?.run.server.version.as_ref());
    SideId::BOTH.map(|side| match versions[side] {
        Some(version) if sides[side].name == side.to_string() && versions[side.other()] != Some(version) => {
            version.clone()
        }
        _ => sides[side].name.clone(),
    })
}

/// Fails if a metric that is to be gated was never measured, or if no gated metric is left.
fn check_there_is_something_to_judge(
    sections: &[Section],
    scenarios: &[(String, Sides)],
    [base, candidate]: &[String; 2],
    options: &Options,
) -> Result<()> {
    let changes = || sections.iter().flat_map(|section| &section.changes);
    let is_measured = |name: &String| {
        changes().any(|change| change.metric.name == *name)
            || scenarios.iter().any(|(_, runs)| comparability::is_measured(name, runs))
    };
    let mut missing = options.gate_on.iter().find(|name| !is_measured(name));

    // A suite may gate on a metric that only its other scenarios have, so one of its list is enough.
    let mut named_by_suites = Vec::new();
    for (_, runs) in scenarios {
        named_by_suites.extend(options.gate().named(newest(&runs[SideId::Candidate])));
    }
    if missing.is_none() && !named_by_suites.iter().any(|name| is_measured(name)) {
        missing = named_by_suites.first().copied();
    }
    if let Some(name) = missing {
        bail!("{name} is to be gated, but neither {base} nor {candidate} measured it; gate on other metrics");
    }

    let all_failed = |change: &Change| {
        change.metric == FAILURE_RATE.metric() && change.base.min(change.candidate) == 100.0
    };
    ensure!(
        changes().any(|change| change.gated && !all_failed(change)),
        "{base} and {candidate} have no metric in common to judge; check that their requests succeeded"
    );
    Ok(())
}
