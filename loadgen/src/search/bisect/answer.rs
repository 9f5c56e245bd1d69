//! What a bisection found, and the judge's decision on it.

use reports::compare::{Decision, Diff, Gap, Judge, Rule};

use super::order::{self, Mark};
use super::steps::Steps;

pub struct Answer {
    /// Oldest first.
    pub versions: Vec<String>,
    pub steps: Steps,
    /// The last good version against the first bad one or, with no regression, the ends of the range.
    pub diff: Option<Diff>,
    pub out_of_time: bool,
}

impl Answer {
    /// The last good version, and the versions of which one brought the regression.
    pub fn suspects(&self) -> Option<(&String, &[String])> {
        let marks: Vec<_> = self.versions.iter().map(|version| self.mark(version)).collect();
        let (good, bad) = order::bounds(&marks)?;
        Some((&self.versions[good], &self.versions[good + 1..=bad]))
    }

    pub fn first_bad(&self) -> Option<&String> {
        match self.suspects() {
            Some((_, [only])) => Some(only),
            _ => None,
        }
    }

    /// Whether the first bad version raised an alarm against the last good one too.
    pub fn is_confirmed(&self) -> bool {
        self.suspects().is_some() && self.diff.as_ref().is_some_and(|diff| diff.verdict().is_alarm())
    }

    pub fn mark(&self, version: &str) -> Option<Mark> {
        self.steps.about(version).map(|step| step.finding)
    }

    /// Whether the whole range was compared, and the judge passed its newest version.
    pub fn clears_the_range(&self) -> bool {
        let all_started = self.steps.taken.iter().all(|step| step.finding != Mark::Skipped);
        let newest = self.versions.last().and_then(|version| self.steps.about(version));
        all_started && newest.is_some_and(|step| step.passed)
    }

    /// A bisection succeeds by naming a version, and fails if it shows that it can name none.
    pub fn decision(&self) -> Decision {
        let mut judge = Judge::default();
        if self.out_of_time && !(self.is_confirmed() && self.first_bad().is_some()) {
            judge.add_gap(Gap::new(Rule::Coverage, "the budget ended"));
        } else if self.first_bad().is_some() {
            judge.add_answer();
        } else if self.suspects().is_some() {
            judge.add_failure("several versions could have brought the regression");
        } else if self.clears_the_range() {
            judge.add_failure("the range has no regression");
        } else {
            judge.add_gap(Gap::new(Rule::Coverage, "the two ends of the range could not be compared"));
        }
        judge.decide()
    }
}
