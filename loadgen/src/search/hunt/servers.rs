//! The two resident servers of a hunt, which take its trials in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reports::compare::SideId::{self, Base, Candidate};
use runs::{Amount, Run};

use super::pace::Load;
use super::trials::{Bench, Trial, metrics};
use super::workload::{Axis, BURSTINESS, Workload};
use crate::experiment::{Arm, Experiment, stop};
use crate::run::{NotTried, Reference};
use crate::server::LiveServer;
use crate::spec::BenchSpec;

/// The candidate's replies are a lead if their agreement is this far below the base's own.
const AGREEMENT_MARGIN: f64 = 0.1;

pub struct Servers<'a> {
    experiment: &'a mut Experiment,
    /// The settings that every workload starts from.
    spec: &'a BenchSpec,
    arms: &'a [Arm; 2],
    /// A server that went down is `None` until its next trial.
    running: [Option<LiveServer>; 2],
    began: Instant,
    trials: u64,
}

/// `spec` with the requests of `workload`.
pub fn spec_for(spec: &BenchSpec, workload: Workload, load: Load) -> BenchSpec {
    let mut spec = spec.variant(workload.features);
    spec.data.random_input_len = Some(workload.level(Axis::InputLen));
    spec.data.random_output_len = Some(workload.level(Axis::OutputLen));
    spec.load.max_concurrency = Some(workload.level(Axis::Concurrency) as usize);
    spec.load.num_prompts = Some(load.requests);
    if let Some(rate) = load.rate {
        spec.load.request_rate = Some(Amount(rate));
        spec.load.burstiness = Amount(BURSTINESS);
    }
    spec
}

impl<'a> Servers<'a> {
    pub fn start(experiment: &'a mut Experiment, spec: &'a BenchSpec, arms: &'a [Arm; 2]) -> Result<Self> {
        let mut servers =
            Self { experiment, spec, arms, running: [None, None], began: Instant::now(), trials: 0 };
        for side in SideId::BOTH {
            servers.running[side] = Some(servers.start_side(side)?);
        }
        Ok(servers)
    }

    pub fn simulated(&self) -> runs::Simulated {
        self.running.iter().flatten().map(|server| server.info.simulated()).max().unwrap_or_default()
    }

    /// Whether the candidate answers the real text of the reply check otherwise than the base does.
    pub fn replies_differ(&mut self, load: Load) -> Result<bool> {
        self.experiment.say("Checking the replies");
        self.experiment.set_spec(spec_for(self.spec, Workload::default(), load))?;
        let mut reference = Reference::default();
        let agreement = |run: Result<Run, String>| run.ok()?.reply_check?.agreement();
        let Some(base) = agreement(self.run(Base, Some(&mut reference))?) else { return Ok(false) };
        let candidate = agreement(self.run(Candidate, Some(&mut reference))?);
        Ok(candidate.is_none_or(|candidate| candidate < base - AGREEMENT_MARGIN))
    }

    fn start_side(&self, side: SideId) -> Result<LiveServer> {
        let arm = &self.arms[side];
        self.experiment.say(format!("Starting {}", arm.name));
        self.experiment.start(arm).with_context(|| format!("cannot start {}", arm.name))
    }

    /// A side's run of the current workload. The inner error says why it could not serve that.
    fn run(&mut self, side: SideId, reference: Option<&mut Reference>) -> Result<Result<Run, String>> {
        let server = match self.running[side].take() {
            Some(server) => server,
            None => self.start_side(side)?,
        };
        let run = stop::unless_stopped(self.experiment.trial(&server, reference))?;
        let went_down = match &run {
            Ok(run) => run.cut_short.is_some(),
            Err(_) => server.http.reach().is_err(),
        };
        if went_down {
            return Ok(Err("the server went down".into()));
        }
        self.running[side] = Some(server);
        Ok(match run {
            Ok(run) if run.all_failed() => Err("every request failed".into()),
            Ok(run) => Ok(run),
            Err(error) => match error.downcast::<NotTried>() {
                Ok(refused) => Err(refused.reason),
                Err(error) => Err(format!("{error:#}")),
            },
        })
    }
}

impl Bench for Servers<'_> {
    fn trial(&mut self, workload: Workload, load: Load) -> Result<Trial> {
        let mut spec = spec_for(self.spec, workload, load);
        spec.load.seed = spec.load.seed.wrapping_add(self.trials);
        self.experiment.set_spec(spec)?;
        self.trials += 1;
        let base;
        let candidate;
        if self.trials.is_multiple_of(2) {
            base = self.run(Base, None)?;
            candidate = self.run(Candidate, None)?;
        } else {
            candidate = self.run(Candidate, None)?;
            base = self.run(Base, None)?;
        }
        let trial = match base {
            Ok(base) => Trial::between(&base, candidate.as_ref().ok()),
            Err(reason) => Trial::Unsupported(reason),
        };
        let seconds = self.elapsed().as_secs();
        let clock = format!("{}:{:02}", seconds / 60, seconds % 60);
        self.experiment.say(format!("{clock} Trial {}, {workload}: {}", self.trials, in_words(&trial)));
        Ok(trial)
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

fn in_words(trial: &Trial) -> String {
    let Trial::Measured { slowdowns, .. } = trial else { return "not served by the base".into() };
    let measured = metrics().into_iter().zip(slowdowns).filter_map(|(metric, size)| Some((metric, (*size)?)));
    match measured.max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((metric, _)) if metric.is_counted() => "the candidate fails, or its replies are broken".into(),
        Some((metric, size)) => format!("at worst {:.2} times as slow, in {}", size.exp(), metric.name),
        None => "nothing could be measured".into(),
    }
}
