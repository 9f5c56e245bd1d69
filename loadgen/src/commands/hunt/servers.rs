//! The two resident servers of a hunt, which take its trials in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use formats::tell;
use runs::{Amount, Run, Store};

use super::pace::Load;
use super::trials::{Bench, Trial, metrics};
use super::workload::{Axis, BURSTINESS, Workload};
use crate::commands::ab::AbSide;
use crate::interrupt::{self, Interrupted};
use crate::run::{NotTried, Runner};
use crate::server::{LiveServer, Scratch};
use crate::spec::{BenchSpec, ServerSource};

pub struct Servers<'a> {
    spec: &'a BenchSpec,
    sides: &'a [AbSide; 2],
    sources: &'a [ServerSource; 2],
    /// A server that went down is `None` until its next trial.
    running: [Option<LiveServer>; 2],
    runner: Runner,
    scratch: Scratch,
    began: Instant,
    trials: u64,
}

/// `spec` with the requests of `workload`.
pub fn spec_for(spec: &BenchSpec, workload: Workload, Load { requests, rate }: Load) -> BenchSpec {
    let mut spec = spec.variant(workload.features);
    spec.data.random_input_len = Some(workload.level(Axis::InputLen));
    spec.data.random_output_len = Some(workload.level(Axis::OutputLen));
    spec.load.max_concurrency = Some(workload.level(Axis::Concurrency) as usize);
    spec.load.num_prompts = Some(requests);
    if let Some(rate) = rate {
        (spec.load.request_rate, spec.load.burstiness) = (Some(Amount(rate)), Amount(BURSTINESS));
    }
    spec
}

impl<'a> Servers<'a> {
    pub fn start(
        spec: &'a BenchSpec,
        sides: &'a [AbSide; 2],
        sources: &'a [ServerSource; 2],
        budget: Duration,
    ) -> Result<Self> {
        let (mut runner, began) = (Runner::new(spec.clone())?, Instant::now());
        (runner.is_quiet, runner.budget_ends) = (true, Some(began + budget));
        let mut servers = Self {
            spec,
            sides,
            sources,
            running: [None, None],
            runner,
            scratch: Scratch::new()?,
            began,
            trials: 0,
        };
        for side in [0, 1] {
            servers.running[side] = Some(servers.start_side(side)?);
        }
        Ok(servers)
    }

    pub fn is_simulated(&self) -> bool {
        self.running.iter().flatten().any(|server| server.info.is_simulated())
    }

    fn start_side(&self, side: usize) -> Result<LiveServer> {
        let name = &self.sides[side].name;
        tell!("Starting {name}");
        LiveServer::start(&self.sources[side], &self.spec.server)
            .with_context(|| format!("cannot start {name}"))
    }

    /// A side's run of the runner's workload, or why it could not serve that.
    fn run(&mut self, side: usize) -> Result<Result<Run, String>> {
        let server = self.running[side].take().map_or_else(|| self.start_side(side), Ok)?;
        let run = self.runner.trial(&server, &Store::new(self.scratch.path()));
        if interrupt::requested() {
            bail!(Interrupted);
        }
        let is_lost =
            run.as_ref().map_or_else(|_| server.http.reach().is_err(), |run| run.cut_short.is_some());
        self.running[side] = Some(server).filter(|_| !is_lost);
        Ok(match run {
            _ if is_lost => Err("the server went down".into()),
            Ok(run) if run.all_failed() => Err("every request failed".into()),
            run => run.map_err(|error| {
                error
                    .downcast_ref::<NotTried>()
                    .map_or_else(|| format!("{error:#}"), |refused| refused.reason.clone())
            }),
        })
    }
}

impl Bench for Servers<'_> {
    fn trial(&mut self, workload: Workload, load: Load) -> Result<Trial> {
        let mut spec = spec_for(self.spec, workload, load);
        spec.load.seed = spec.load.seed.wrapping_add(self.trials);
        self.runner.set_spec(spec)?;
        self.trials += 1;
        let first = (self.trials % 2) as usize;
        let mut runs = [self.run(first)?, self.run(1 - first)?];
        runs.rotate_left(first);
        let trial = match &runs {
            [Err(reason), _] => Trial::Unsupported(reason.clone()),
            [Ok(base), candidate] => Trial::of(base, candidate.as_ref().ok()),
        };
        let outcome = in_words(&trial);
        let seconds = self.elapsed().as_secs();
        tell!("{}:{:02} Trial {}, {workload}: {outcome}", seconds / 60, seconds % 60, self.trials);
        Ok(trial)
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

fn in_words(trial: &Trial) -> String {
    let Trial::Measured { losses, .. } = trial else { return "not served by the base".into() };
    let measured = metrics().into_iter().zip(losses).filter_map(|(metric, loss)| Some((metric, (*loss)?)));
    match measured.max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((metric, _)) if metric.is_counted() => "the candidate fails".into(),
        Some((metric, loss)) => format!("at worst {:.2} times as slow, in {}", loss.exp(), metric.name),
        None => "nothing could be measured".into(),
    }
}
