//! A search that its caller drives a step at a time, as the nightly job does for an alert.

use std::ops::RangeInclusive;

use anyhow::Result;
use reports::compare::Verdict;

use super::Bisection;
use super::search::{self, Finding, Next};

impl Bisection {
    /// Takes the newest version to have a `loss` of so many percent in `metric`, so that no step tests that again.
    pub fn assume_loss(&mut self, metric: String, loss: f64) -> Result<()> {
        if !self.journal.steps.is_empty() {
            return Ok(());
        }
        self.journal.loss = Some((metric, loss));
        self.add_step(
            self.builder.versions.len() - 1,
            Finding::Bad,
            Some(Verdict::Regression),
            "it was confirmed before".into(),
        )
    }

    /// Whether a version is left to test.
    pub fn has_step(&self) -> bool {
        matches!(self.next(), Next::Test { .. })
    }

    /// Tests the next version, on as many pairs as the runner's budget allows.
    pub fn step(&mut self) -> Result<()> {
        let Next::Test { base, version } = self.next() else { return Ok(()) };
        match self.compare([base, version], &self.step_options()) {
            Ok(result) => self.judge(version, result).map(drop),
            Err(error) => self.skip([base, version], error),
        }
    }

    /// The places of the versions of which one brought the loss, once a version is known to have it.
    pub fn suspects(&self) -> Option<RangeInclusive<usize>> {
        search::bounds(&self.journal.findings(&self.builder.versions)).map(|(good, bad)| good + 1..=bad)
    }

    /// Whether any step was a regression, and not only a suspected one.
    pub fn has_shown_loss(&self) -> bool {
        self.journal.steps.iter().any(|step| step.verdict == Some(Verdict::Regression))
    }

    /// Ends the search for good. Returns why it could not narrow the suspects to one, if it could not.
    pub fn end(self) -> Result<Option<&'static str>> {
        self.journal.remove()?;
        Ok(match self.next() {
            Next::Found { good, bad } if bad == good + 1 => None,
            Next::Found { .. } | Next::Test { .. } => {
                Some("the commits between did not start, or could not be judged")
            }
            Next::NoLoss => Some("builds of the two nights' commits did not show the loss"),
            Next::TooFew => Some("fewer than two of the commits start"),
        })
    }

    fn next(&self) -> Next {
        search::next(&self.journal.findings(&self.builder.versions))
    }
}
