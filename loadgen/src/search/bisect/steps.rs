//! What a bisection has learned of each version, and what a comparison says of one. It starts no server.

use anyhow::Result;
use reports::compare::{Diff, Options, Side, Verdict};
use serde::{Deserialize, Serialize};

use super::order::Mark;

/// What the search learned about one version.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub version: String,
    pub finding: Mark,
    /// A version that was skipped has no verdict.
    pub verdict: Option<Verdict>,
    /// Whether the judge passed it against the oldest version.
    pub passed: bool,
    pub headline: String,
}

/// The regression that is searched for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sought {
    pub metric: String,
    /// How much worse the metric is at the end of the range.
    pub percent: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Steps {
    /// In the order that they were taken.
    pub taken: Vec<Step>,
    pub sought: Option<Sought>,
}

impl Step {
    pub fn skipped(version: &str, reason: String) -> Self {
        Self {
            version: version.into(),
            finding: Mark::Skipped,
            verdict: None,
            passed: false,
            headline: reason,
        }
    }
}

impl Steps {
    pub fn about(&self, version: &str) -> Option<&Step> {
        self.taken.iter().find(|step| step.version == version)
    }

    /// Once a regression is known, a step gates on its metric alone, so that noise in the others cannot mislead it.
    pub fn gate(&self, options: &Options) -> Options {
        match &self.sought {
            Some(sought) => Options { gate_on: vec![sought.metric.clone()], ..options.clone() },
            None => options.clone(),
        }
    }

    /// Judges `version` by the runs of its comparison with the oldest version.
    pub fn add_comparison(&mut self, version: &str, sides: &[Side; 2], options: &Options) -> Result<&Step> {
        let gate = self.gate(options);
        let diff = Diff::between(sides, &gate)?;
        let mut step = Step {
            version: version.into(),
            finding: Mark::Undecided,
            verdict: Some(diff.verdict()),
            passed: diff.decision().passes(),
            headline: diff.headline(),
        };
        if diff.verdict().is_alarm() {
            step.finding = Mark::Bad;
        } else if diff.verdict() != Verdict::Inconclusive {
            step.finding = Mark::Good;
        } else if let Some(sought) = &self.sought {
            // A version may be too near the threshold to clear it, and still plainly lack the regression that we seek.
            let half = sought.percent / 2.0;
            if Diff::between(sides, &gate.with_threshold(half))?.verdict() < Verdict::Inconclusive {
                step.finding = Mark::Good;
                step.headline += &format!("; they do rule out {half:.1}%, half the regression sought");
            }
        }
        if self.sought.is_none() {
            self.sought = diff.loss().map(|(metric, percent)| Sought { metric, percent });
        }
        self.taken.push(step);
        Ok(&self.taken[self.taken.len() - 1])
    }
}
