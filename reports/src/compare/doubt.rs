//! The reasons why runs cannot carry every verdict.

use super::Verdict;
use super::gap::{Gap, Rule};

/// Which verdicts the runs can carry, from all to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Full,
    /// Some noise is out of sight, so a regression is at most suspected.
    Partial,
    /// The figures may hide a regression too, so they clear nothing.
    AlarmsOnly,
    /// Part of the comparison could not be made. A regression can still be seen, but nothing can pass.
    Incomplete,
    /// The figures cannot be compared at all.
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
    Blocks,
    Unreadable,
    Unmatched,
    Unmeasured,
    Threads,
}

impl Doubt {
    /// The gap that it leaves in the evidence for a pass. Unknown noise leaves none, since it hides no large regression.
    pub fn gap(self) -> Option<Gap> {
        let rule = match self {
            Self::BaseCrashed | Self::Unreadable | Self::Unmatched | Self::Unmeasured | Self::Threads => {
                Rule::Coverage
            }
            Self::Tools | Self::Workloads | Self::NoSuccess => Rule::EqualWork,
            Self::ClientBottleneck => Rule::NoLargeRegression,
            Self::Processors
            | Self::FewRuns
            | Self::SharedStart
            | Self::Machines
            | Self::Days
            | Self::Blocks => {
                return None;
            }
        };
        Some(Gap::new(rule, self.effect().1))
    }

    /// The trust that it leaves, and the words that follow "since".
    pub fn effect(self) -> (Trust, &'static str) {
        match self {
            Self::Tools => (Trust::None, "the sides were measured by different tools"),
            Self::Workloads => (Trust::Incomplete, "the sides did different amounts of work"),
            Self::BaseCrashed => (Trust::Incomplete, "the base's server went down"),
            Self::ClientBottleneck => (Trust::AlarmsOnly, "the client was the bottleneck"),
            Self::NoSuccess => (Trust::Incomplete, "no request succeeded on one side"),
            Self::Unreadable => (Trust::Incomplete, "a run could not be read, or did not finish"),
            Self::Unmatched => (Trust::Incomplete, "each side ran a scenario that the other did not"),
            Self::Unmeasured => (Trust::Incomplete, "a gated metric is missing on one side"),
            Self::Threads => {
                (Trust::Incomplete, "a duet cannot judge servers that keep unlike numbers of threads busy")
            }
            Self::Blocks => {
                (Trust::Partial, "one side ran before the other, and the machine may have drifted")
            }
            Self::Processors => (Trust::Partial, "the runs were made on different processors"),
            Self::FewRuns => (Trust::Partial, "the noise between runs is unknown"),
            Self::SharedStart => (Trust::Partial, "the runs are not known to have had a fresh server each"),
            Self::Machines => (Trust::Partial, "the runs were made on different machines"),
            Self::Days => (Trust::Partial, "the sides ran on different days"),
        }
    }
}

impl Trust {
    /// What is left of a verdict.
    pub fn allows(self, verdict: Verdict) -> Verdict {
        match self {
            Self::Full => verdict,
            Self::Partial => verdict.min(Verdict::Suspected),
            Self::AlarmsOnly | Self::Incomplete => verdict.clamp(Verdict::Inconclusive, Verdict::Suspected),
            Self::None => Verdict::Inconclusive,
        }
    }
}
