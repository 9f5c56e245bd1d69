//! The trials for a regression that a duet found. Each is a duet with the base.
//!
//! The machine's speed drifts from one duet to the next, so only the ratio within a duet counts. Every figure is
//! restated as that ratio times the base's typical figure, and the search then treats it like any other.

use anyhow::Result;
use reports::compare::Side;
use reports::compare::SideId::{Base, Candidate};
use runs::Run;
use runs::metrics::Metric;
use runs::sample::median;

use crate::experiment::{Arm, Experiment};
use crate::server::LiveServer;

#[derive(Clone)]
pub struct Duets {
    metric: Metric,
    typical_base: f64,
    cores: usize,
}

impl Duets {
    /// Restates `metric` in the pairs of `sides`. It returns `None` unless duets measured that metric.
    pub fn restating(sides: &mut [Side; 2], metric: &Metric) -> Option<Self> {
        if !metric.is_of_duet() {
            return None;
        }
        let [base, candidate] = sides;
        let duets = Self {
            metric: metric.clone(),
            typical_base: median(base.runs.iter().filter_map(|data| data.run.metric(metric)))?,
            cores: base.runs.iter().filter_map(|data| Some(data.run.duet?.cores)).max()?,
        };
        for (base, candidate) in base.runs.iter_mut().zip(&mut candidate.runs) {
            duets.restate([&mut base.run, &mut candidate.run]);
        }
        Some(duets)
    }

    /// The run of the server that `start` gives, in a duet with the `base`.
    pub fn trial(
        &self,
        experiment: &mut Experiment,
        base: &Arm,
        start: impl Fn(&Experiment) -> Result<LiveServer>,
    ) -> Result<Run> {
        let mut runs = experiment.duet_trial(self.cores, |experiment, side| match side {
            Base => experiment.start(base),
            Candidate => start(experiment),
        })?;
        self.restate(runs.each_mut());
        let [_, run] = runs;
        Ok(run)
    }

    fn restate(&self, runs: [&mut Run; 2]) {
        let of_base = runs[Base].metric(&self.metric);
        for run in runs {
            let restated =
                run.metric(&self.metric).zip(of_base).map(|(own, base)| self.typical_base * own / base);
            run.metrics.insert(self.metric.name.clone(), restated);
        }
    }
}
