//! Finds the first version that is slower. Each step is a comparison as in `ab`.
//!
//! Every step compares with the oldest version, so that small regressions cannot slip through one by one.

mod answer;
mod order;
mod steps;

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use reports::compare::SideId::Candidate;
use reports::compare::{Diff, Options, Verdict};
use reports::text::count;

pub use answer::Answer;
pub use order::Mark;

use super::explain;
use crate::experiment::{Arm, Comparison, Experiment, Journal, OnSide, OutOfTime, stop};
use crate::server::DidNotStart;
use order::Next;
use steps::{Sought, Step, Steps};

const STEPS_KEY: &str = "steps";

pub struct Bisection {
    /// One for each version, oldest first.
    arms: Vec<Arm>,
    options: Options,
    restarts: bool,
    steps: Steps,
    journal: Journal,
}

impl Bisection {
    /// Opens the search among `arms`, where an earlier attempt left it unless `restart` is set.
    pub fn open(experiment: &Experiment, arms: Vec<Arm>, options: Options, restart: bool) -> Result<Self> {
        let mut journal = experiment.journal("bisect", &arms, &options, restart)?;
        let steps: Steps = journal.get(STEPS_KEY)?.unwrap_or_default();
        if !steps.taken.is_empty() {
            experiment
                .say(format!("Resuming after {}; --restart begins anew", count(steps.taken.len(), "step")));
        }
        journal.set(STEPS_KEY, &steps)?;
        Ok(Self { arms, options, restarts: restart, steps, journal })
    }

    /// Searches until a version is found or the budget ends. With `explains`, it goes on to the cause.
    pub fn run(mut self, experiment: &mut Experiment, explains: bool) -> Result<Answer> {
        let mut diff = None;
        let out_of_time = stop::within_budget(self.search(experiment, explains, &mut diff))?.is_none();
        if !out_of_time {
            self.journal.clear()?;
        }
        let versions = self.arms.into_iter().map(|arm| arm.name).collect();
        Ok(Answer { versions, steps: self.steps, diff, out_of_time })
    }

    /// Takes the newest version to be so many `percent` worse in `metric`, so that no step tests that again.
    pub fn assume_regression(&mut self, metric: String, percent: f64) -> Result<()> {
        if !self.steps.taken.is_empty() {
            return Ok(());
        }
        self.steps.sought = Some(Sought { metric, percent });
        self.steps.taken.push(Step {
            version: self.arms[self.arms.len() - 1].name.clone(),
            finding: Mark::Bad,
            verdict: Some(Verdict::Regression),
            passed: false,
            headline: "it was confirmed before".into(),
        });
        self.journal.set(STEPS_KEY, &self.steps)
    }

    /// Whether a version is left to test.
    pub fn has_step(&self) -> bool {
        matches!(self.next(), Next::Test { .. })
    }

    /// Tests the next version, and judges it on as many pairs as the experiment's budget allows.
    pub fn step(&mut self, experiment: &mut Experiment) -> Result<()> {
        if let Next::Test { base, version } = self.next()
            && let Some(comparison) = self.test(experiment, [base, version], false)?
        {
            self.record(experiment, version, &comparison)?;
        }
        Ok(())
    }

    /// The places of the versions of which one brought the regression, once a version is known to have it.
    pub fn suspects(&self) -> Option<RangeInclusive<usize>> {
        order::bounds(&self.marks()).map(|(good, bad)| good + 1..=bad)
    }

    /// Whether any step was a regression, and not only a suspected one.
    pub fn has_shown_regression(&self) -> bool {
        self.steps.taken.iter().any(|step| step.verdict == Some(Verdict::Regression))
    }

    /// Ends the search for good. Returns why it could not narrow the suspects to one, if it could not.
    pub fn end(mut self) -> Result<Option<&'static str>> {
        self.journal.clear()?;
        Ok(match self.next() {
            Next::Found { good, bad } if bad == good + 1 => None,
            Next::Found { .. } | Next::Test { .. } => {
                Some("the commits between did not start, or could not be judged")
            }
            Next::NoRegression => Some("builds of the two nights' commits did not show the regression"),
            Next::TooFew => Some("fewer than two of the commits start"),
        })
    }

    /// Leaves the comparison to show in `shown`.
    fn search(
        &mut self,
        experiment: &mut Experiment,
        explains: bool,
        shown: &mut Option<Diff>,
    ) -> Result<()> {
        let mut last = None;
        loop {
            let pair = match self.next() {
                Next::Test { base, version } => [base, version],
                Next::Found { good, bad } => return self.confirm(experiment, [good, bad], explains, shown),
                Next::NoRegression => {
                    *shown = last;
                    return Ok(());
                }
                Next::TooFew => {
                    self.journal.clear()?;
                    bail!(
                        "fewer than two of the versions start; see their output above, and check the commands"
                    );
                }
            };
            if !experiment.has_time_for_a_pair() {
                bail!(OutOfTime);
            }
            let Some(comparison) = self.test(experiment, pair, true)? else { continue };
            if comparison.out_of_time {
                // The next attempt goes on with the pairs of this step.
                bail!(OutOfTime);
            }
            self.record(experiment, pair[Candidate], &comparison)?;
            last = Some(comparison.diff);
        }
    }

    /// Compares the last good version with the first bad one on every metric. That shows what changed between
    /// them, and would expose a step that went wrong.
    fn confirm(
        &self,
        experiment: &mut Experiment,
        pair: [usize; 2],
        explains: bool,
        shown: &mut Option<Diff>,
    ) -> Result<()> {
        if !experiment.has_time_for_a_pair() {
            bail!(OutOfTime);
        }
        let arms = pair.map(|index| self.arms[index].clone());
        let comparison = if explains {
            explain::compare_and_explain(experiment, &arms, &self.options, self.restarts)?
        } else {
            experiment.compare(&arms, &self.options)?
        };
        let diff = shown.insert(comparison.diff);
        if comparison.out_of_time || diff.explanation().is_some_and(|found| !found.finished) {
            bail!(OutOfTime);
        }
        Ok(())
    }

    /// Compares two versions. If one of them does not start, it is skipped, and there is no comparison. If it
    /// `resumes`, it keeps its pairs for the next attempt.
    fn test(
        &mut self,
        experiment: &mut Experiment,
        pair: [usize; 2],
        resumes: bool,
    ) -> Result<Option<Comparison>> {
        let arms = pair.map(|index| self.arms[index].clone());
        let gate = self.steps.gate(&self.options);
        let compared = if resumes {
            experiment.compare_or_resume(&arms, &gate, self.restarts)
        } else {
            experiment.compare(&arms, &gate)
        };
        let error = match compared {
            Ok(comparison) => return Ok(Some(comparison)),
            Err(error) => error,
        };
        let (Some(on), Some(reason)) = (error.downcast_ref::<OnSide>(), error.downcast_ref::<DidNotStart>())
        else {
            return Err(error);
        };
        // The base can be skipped only while no step has been judged against it.
        if on.side != Candidate && self.steps.sought.is_some() {
            return Err(error);
        }
        let step = Step::skipped(&arms[on.side].name, reason.to_string());
        announce(experiment, &step);
        self.steps.taken.push(step);
        self.journal.set(STEPS_KEY, &self.steps)?;
        Ok(None)
    }

    fn record(&mut self, experiment: &Experiment, version: usize, comparison: &Comparison) -> Result<()> {
        let step = self.steps.add_comparison(&self.arms[version].name, &comparison.sides, &self.options)?;
        announce(experiment, step);
        self.journal.set(STEPS_KEY, &self.steps)
    }

    fn next(&self) -> Next {
        order::next(&self.marks())
    }

    fn marks(&self) -> Vec<Option<Mark>> {
        self.arms.iter().map(|arm| self.steps.about(&arm.name).map(|step| step.finding)).collect()
    }
}

fn announce(experiment: &Experiment, step: &Step) {
    experiment.say(format!("{:?}: {}: {}", step.finding, step.version, step.headline));
}
