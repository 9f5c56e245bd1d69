//! The result of comparing one or more candidates with a base.

use anyhow::Result;

use super::change::{Change, Test};
use super::comparison::Comparison;
use super::gap::Gap;
use super::options::Options;
use super::section::Section;
use super::side::Side;
use super::why::Difference;
use super::{NEAR_ALARM, Verdict, verdicts};
use crate::text::distinct;

/// One or more candidates, each judged against one base.
#[derive(Clone, Debug)]
pub struct Diff {
    pub(crate) comparisons: Vec<Comparison>,
}

impl Diff {
    /// Compares each candidate with `base`. It fails if one of them has nothing comparable.
    pub fn of(base: &Side, candidates: &[Side], options: &Options) -> Result<Self> {
        let compare = |candidate| Comparison::new([base, candidate], options, candidates.len());
        Ok(Self { comparisons: candidates.iter().map(compare).collect::<Result<_>>()? })
    }

    /// Compares the second of `sides` with the first.
    pub fn between(sides: &[Side; 2], options: &Options) -> Result<Self> {
        Ok(Self { comparisons: vec![Comparison::new(sides.each_ref(), options, 1)?] })
    }

    /// Compares each of `sides` with the one before it.
    pub(crate) fn consecutive(sides: &[Side], options: &Options) -> Result<Self> {
        let compare = |pair: &[Side]| Comparison::new([&pair[0], &pair[1]], options, sides.len() - 1);
        Ok(Self { comparisons: sides.windows(2).map(compare).collect::<Result<_>>()? })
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

    /// The ids of both sides' runs in the scenario of that metric.
    pub fn runs_of_loss(&self) -> Vec<String> {
        self.worst().and_then(Comparison::culprit).map_or_else(Vec::new, |(section, _)| section.runs.concat())
    }

    /// The change in that metric, in percent or for a share in points, with its interval if it has one.
    pub fn size_of_loss(&self) -> Option<(f64, Option<[f64; 2]>)> {
        let (_, change) = self.worst()?.culprit()?;
        Some((change.worse_sign() * change.loss(), change.interval_percent))
    }

    /// What differs between the base and the candidate that fared worst, the most suspicious first.
    pub fn differences(&self) -> &[Difference] {
        self.worst().map_or(&[], |comparison| &comparison.differences)
    }

    /// Whether everything that was asked for could be read and compared. If not, the comparison never passes.
    pub fn is_comparable(&self) -> bool {
        self.comparisons.iter().all(Comparison::is_comparable)
    }

    /// Everything that keeps it from passing, apart from an alarm. The gravest comes first.
    pub fn gaps(&self) -> Vec<Gap> {
        distinct(self.comparisons.iter().flat_map(Comparison::all_gaps))
    }

    /// The same, without the large changes that could be noise.
    pub(crate) fn gaps_in_evidence(&self) -> Vec<Gap> {
        distinct(self.comparisons.iter().flat_map(|comparison| comparison.gaps.clone()))
    }

    pub(super) fn gated(&self) -> impl Iterator<Item = (&Section, &Change)> {
        self.comparisons.iter().flat_map(Comparison::gated)
    }

    /// Whether it has a regression that more pairs could not undo.
    pub(super) fn is_decisive(&self) -> bool {
        self.gated().any(|(_, change)| {
            let by_counts =
                matches!(change.test, Test::Counts(counts) if counts.alarm == Some(Verdict::Regression));
            change.verdict.is_alarm() && (by_counts || change.is_huge())
        })
    }

    /// Whether a deciding metric raises an alarm, and is worse by more than `factor` times its threshold.
    pub(super) fn has_alarm_past(&self, factor: f64) -> bool {
        self.gated().any(|(_, change)| {
            change.decides && change.verdict.is_alarm() && change.loss() > factor * change.threshold
        })
    }

    /// Whether its runs are of a comparison whose starts are dear.
    pub(super) fn has_dear_starts(&self) -> bool {
        self.gated().any(|(section, _)| section.evidence.few_starts.is_some())
    }

    /// Whether a gated metric is past the threshold, and more pairs may well show that to be real.
    pub(super) fn has_open_regression(&self) -> bool {
        self.gated().any(|(_, change)| {
            change.loss() > change.threshold && change.p_value().is_some_and(|p| p <= NEAR_ALARM)
        })
    }

    /// The same comparison, judged with only the share `spent` of its error rate.
    pub(super) fn at_interim_check(&self, spent: f64) -> Self {
        let mut early = self.clone();
        for comparison in &mut early.comparisons {
            verdicts::all(&mut comparison.sections, comparison.tries, spent);
        }
        early
    }

    pub(super) fn worst(&self) -> Option<&Comparison> {
        self.comparisons.iter().max_by_key(|comparison| (comparison.verdict(), comparison.all_gaps().len()))
    }
}
