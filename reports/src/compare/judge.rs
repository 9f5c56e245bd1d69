//! The one judge. Every command that judges hands it the evidence, and ends with the exit code that it decides.
//!
//! A pass is earned. With no evidence, or with a gap in it, the answer is "could not tell".

use std::process::ExitCode;

use runs::Run;

use super::gap::{Gap, Rule};
use super::{Diff, Verdict, soundness};

/// How a command that judges ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The evidence meets every [`Rule`].
    Pass = 0,
    /// A regression was found, or a scenario or a limit failed.
    Fail = 1,
    /// Nothing failed, but the evidence has a gap.
    CannotTell = 2,
}

/// Collects the evidence of one command.
#[derive(Clone, Debug)]
pub struct Judge {
    /// The mildest verdict that fails.
    fail_on: Verdict,
    has_evidence: bool,
    failures: Vec<String>,
    gaps: Vec<Gap>,
}

/// What the judge decided, and why. Only a [`Judge`] makes one.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Decision {
    failures: Vec<String>,
    gaps: Vec<Gap>,
}

impl Default for Judge {
    fn default() -> Self {
        Self::failing_on(Verdict::Suspected)
    }
}

impl Judge {
    /// A judge that fails a comparison whose verdict is `fail_on` or worse.
    pub fn failing_on(fail_on: Verdict) -> Self {
        Self { fail_on, has_evidence: false, failures: Vec::new(), gaps: Vec::new() }
    }

    /// Adds a comparison of a candidate with its base.
    pub fn add_comparison(&mut self, diff: &Diff) {
        self.has_evidence = true;
        let verdict = diff.verdict();
        // An inconclusive verdict on sides that do not compare says nothing against the candidate.
        if verdict >= self.fail_on && (verdict.is_alarm() || diff.is_comparable()) {
            self.failures.push(diff.headline());
        }
        self.failures.extend(diff.comparisons.iter().flat_map(|one| one.missed_limits.iter().cloned()));
        // A user who lets a suspected regression pass has let a less certain one pass too.
        let needs_certainty = self.fail_on == Verdict::Regression;
        for gap in diff.gaps() {
            if gap.rule != Rule::NoLargeRegression || !needs_certainty {
                self.gaps.push(gap);
            }
        }
    }

    /// Adds the repeats of a scenario that has no base. Most of their requests must have succeeded and, if
    /// `checks_replies` is set, most of their replies must be sound.
    pub fn add_measurement(&mut self, repeats: &[&Run], checks_replies: bool) {
        self.has_evidence |= !repeats.is_empty();
        self.gaps.extend(soundness::failed_requests(repeats));
        if checks_replies {
            self.gaps.extend(soundness::unsound_replies(repeats));
        }
    }

    /// Adds that a search established its answer. Each of its steps must have been decided by a judge.
    pub fn add_answer(&mut self) {
        self.has_evidence = true;
    }

    /// Adds something that fails the command, such as an open alert or a missed limit.
    pub fn add_failure(&mut self, reason: impl Into<String>) {
        self.failures.push(reason.into());
    }

    /// Adds something that was asked for and could not be shown.
    pub fn add_gap(&mut self, gap: Gap) {
        self.gaps.push(gap);
    }

    /// Decides from all that was added.
    pub fn decide(mut self) -> Decision {
        if !self.has_evidence && self.failures.is_empty() && self.gaps.is_empty() {
            self.gaps.push(Gap::new(Rule::Coverage, "nothing was measured"));
        }
        Decision { failures: self.failures, gaps: self.gaps }
    }
}

impl Decision {
    /// A failure stands even if the rest of the evidence has gaps.
    pub fn exit(&self) -> Exit {
        if !self.failures.is_empty() {
            Exit::Fail
        } else if !self.gaps.is_empty() {
            Exit::CannotTell
        } else {
            Exit::Pass
        }
    }

    /// Whether the evidence earned a pass.
    pub fn passes(&self) -> bool {
        self.exit() == Exit::Pass
    }

    /// Why the command fails, if it does.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    /// What the evidence lacks.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }
}

impl From<Decision> for ExitCode {
    fn from(decision: Decision) -> Self {
        Self::from(decision.exit() as u8)
    }
}

impl Diff {
    /// The judge's decision on this comparison alone.
    pub fn decision(&self) -> Decision {
        let mut judge = Judge::default();
        judge.add_comparison(self);
        judge.decide()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_evidence_with_no_gap_passes_and_a_failure_outweighs_a_gap() {
        let mut judge = Judge::default();
        assert_eq!(judge.clone().decide().exit(), Exit::CannotTell);
        judge.add_answer();
        assert_eq!(judge.clone().decide().exit(), Exit::Pass);
        judge.add_gap(Gap::new(Rule::Coverage, "the budget ended"));
        assert_eq!(judge.clone().decide().exit(), Exit::CannotTell);
        judge.add_failure("a limit was missed");
        assert_eq!(judge.decide().exit(), Exit::Fail);
    }
}
