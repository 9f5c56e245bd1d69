//! Runs a search's trials, and sums it up in a run of the kind `capacity`.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use runs::metrics::{
    CAPACITY, CAPACITY_UPPER_BOUND, CONCURRENCY_CAPACITY, INTENDED_SLO_ATTAINMENT, REQUEST_THROUGHPUT,
    SLO_ATTAINMENT, Total,
};
use runs::sample::median;
use runs::{Amount, Fleet, Kind, Run, Scenario, Server, Workload};

use super::capacity::{self, Capacity, Trial, TrialResult};
use super::{Conclusion, Ending, Point, Sweep, SweepSettings, most, users};

impl Sweep<'_> {
    pub(super) fn find_capacity(&mut self, first_rate: f64, settings: &SweepSettings) -> Result<Conclusion> {
        let found = capacity::search(first_rate, |trial| {
            let (point, attainment) = match trial {
                Trial::Short(rate) => (Point::Rate(Amount(rate)), settings.slo_attainment),
                Trial::Long(rate) => (settings.long_run(rate), settings.slo_attainment),
                // So few requests settle it only if none of them meets the SLOs.
                Trial::Idle => (Point::Idle, f64::MIN_POSITIVE),
            };
            let result = self.try_out(point, attainment)?;
            if let Trial::Short(rate) | Trial::Long(rate) = trial {
                self.bracket.note(rate, result.passed);
            }
            anyhow::Ok(result)
        })?;
        let mut text = found.describe(settings.slo_attainment, self.simulated());
        ensure!(!matches!(found, Capacity::Unknown { .. }), text);
        let mut capacity = match found {
            Capacity::Found { rate, lowest_fail, .. } => {
                self.answer(settings, &[(CAPACITY, rate), (CAPACITY_UPPER_BOUND, lowest_fail)])
            }
            _ => None,
        };
        if let Some((answer, rate)) = capacity.as_mut().zip(settings.target_rate) {
            answer.set_target_rate(rate);
            text.extend(Fleet::of(&[answer]).map(|fleet| format!(" {rate} req/s takes {fleet}.")));
        }
        Ok(Conclusion { text, ending: capacity.map_or(Ending::NoCapacity, Ending::Capacity) })
    }

    pub(super) fn find_concurrency(&mut self, first: usize, settings: &SweepSettings) -> Result<Conclusion> {
        let found = users::search(first, |users| {
            let runs = self.measure(Point::Concurrency(users))?;
            let passed = most(runs, |run| run.metric(SLO_ATTAINMENT) >= Some(settings.slo_attainment));
            ensure!(
                passed || !most(runs, |run| run.client_bottleneck().is_some()),
                "the capacity is unknown, since with {users} users the client was the bottleneck; give it a core of its own"
            );
            self.bracket.note(users as f64, passed);
            Ok(passed)
        })?;
        let kind = self.simulated().aside();
        let attainment = settings.slo_attainment;
        let text = match found {
            0 => format!(
                "No capacity found{kind}: the server misses the SLOs even with one user. Loosen --goodput."
            ),
            users::MOST_USERS => format!(
                "No capacity found{kind}: even {found} users passed. Raise --num-prompts, or tighten --goodput."
            ),
            _ => format!(
                "Capacity{kind}: {found} users at once, with at least {attainment}% of the requests within the SLOs. {} did not pass.",
                found + 1
            ),
        };
        let ending = match self.answer(settings, &[(CONCURRENCY_CAPACITY, found as f64)]) {
            Some(answer) if (1..users::MOST_USERS).contains(&found) => Ending::Capacity(answer),
            _ => Ending::NoCapacity,
        };
        Ok(Conclusion { text, ending })
    }

    fn try_out(&mut self, point: Point, attainment: f64) -> Result<TrialResult> {
        let runs = self.measure(point)?;
        let passed = most(runs, |run| {
            run.metric(INTENDED_SLO_ATTAINMENT).or(run.metric(SLO_ATTAINMENT)) >= Some(attainment)
                && !run.is_overloaded()
        });
        let is_burst = |run: &Run| run.analysis.as_ref().is_some_and(|found| found.backlog.is_burst());
        let doubt = if passed && most(runs, is_burst) {
            Some("the requests were one short burst; raise --num-prompts")
        } else if !passed && most(runs, |run| run.client_bottleneck().is_some()) {
            Some("the client was the bottleneck; give it a core of its own")
        } else {
            None
        };
        let throughput = median(runs.iter().filter_map(|run| run.metric(REQUEST_THROUGHPUT))).unwrap_or(0.0);
        Ok(TrialResult { passed, throughput, doubt })
    }

    fn simulated(&self) -> runs::Simulated {
        runs::Simulated::of(self.runs.iter())
    }

    /// A run that holds these `figures`, and what all the trials had in common.
    fn answer(&self, settings: &SweepSettings, figures: &[(Total, f64)]) -> Option<Box<Run>> {
        let trial = self.runs.last()?.clone();
        let limits: Vec<_> = trial.workload.slos?.limits().map(|(key, ms)| format!("{key}:{ms}")).collect();
        let mut slo = format!("{}% within {}", settings.slo_attainment, limits.join(" "));
        let mut max_concurrency = trial.scenario.max_concurrency;
        if settings.find_concurrency {
            slo = format!("users with {slo}");
            max_concurrency = Some(Amount::INFINITE);
        }
        Some(Box::new(Run {
            purpose: self.purpose,
            spec: trial.spec,
            schema: trial.schema,
            id: runs::random_id(),
            label: trial.label,
            started_at: Timestamp::now(),
            tool: trial.tool,
            scenario: Scenario {
                kind: Kind::Capacity,
                request_rate: None,
                num_prompts: None,
                max_concurrency,
                slo: Some(slo),
                ..trial.scenario
            },
            workload: Workload { num_prompts: None, plan_hash: None, salt: None, ..trial.workload },
            server: Server { samples: Vec::new(), usage: None, ..trial.server },
            machine: trial.machine,
            metadata: trial.metadata,
            metrics: figures.iter().map(|(total, value)| (total.metric().name, Some(*value))).collect(),
            suite: trial.suite,
            ..Run::default()
        }))
    }
}
