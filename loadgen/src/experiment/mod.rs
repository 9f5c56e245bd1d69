//! An [`Experiment`] starts the servers of named [`Arm`]s and measures them, within one [`Budget`].
//!
//! It is the only code that starts a server. It prints nothing, and tells a [`Progress`] what it is doing.

mod arm;
mod budget;
mod comparison;
mod dear_starts;
mod duet;
mod idle;
mod journal;
mod pairs;
mod resident;
mod resume;
mod settings;
mod starts;
pub mod stop;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use runs::{Pair, Purpose, Run, Store, SuitePlace};

pub use arm::{Arm, OnSide};
pub use budget::{Budget, OutOfTime};
pub use comparison::Comparison;
pub use journal::Journal;
pub use settings::PairSettings;
pub use starts::LastStart;

use crate::profiler::Profiler;
use crate::run::{ActiveRun, Measurement, Profiled, Reference, Runner, Setup};
use crate::server::{Launch, LiveServer, Scratch, with_fitted_costs};
use crate::spec::{BenchSpec, Features};

/// Hears each line about what a command is doing.
pub type Progress = fn(&str);

pub struct Experiment {
    /// Why its runs are made.
    pub purpose: Purpose,
    /// The step of a suite that its runs belong to, if they do.
    pub suite_step: Option<SuiteStep>,
    pub progress: Progress,
    /// The limits of its interleaved comparisons.
    pub pairs: PairSettings,
    runner: Runner,
    budget: Budget,
    /// How long the last pair of runs took, which is the estimate for the next.
    last_pair_took: Option<Duration>,
    /// The store for trials that are not kept. It is made when it is first needed.
    scratch: Option<Scratch>,
    /// By the names of the arms.
    starts: RefCell<BTreeMap<String, starts::Starts>>,
}

/// Where a run stands in a suite.
#[derive(Clone)]
pub struct SuiteStep {
    pub place: SuitePlace,
    /// The name of its server in the suite.
    pub server: String,
}

impl Experiment {
    /// Checks everything that can be checked without a server.
    pub fn new(spec: BenchSpec, purpose: Purpose, budget: Budget, progress: Progress) -> Result<Self> {
        let mut experiment = Self {
            purpose,
            suite_step: None,
            progress,
            pairs: PairSettings::default(),
            runner: Runner::new(with_fitted_costs(spec)?)?,
            budget,
            last_pair_took: None,
            scratch: None,
            starts: RefCell::default(),
        };
        experiment.set_budget(budget);
        Ok(experiment)
    }

    /// An experiment that makes interleaved comparisons. Its budget is that of `pairs`, from now.
    pub fn for_comparisons(mut spec: BenchSpec, pairs: &PairSettings, progress: Progress) -> Result<Self> {
        spec.fix_reply_lengths();
        pairs.check(&spec)?;
        let mut experiment = Self::new(spec, Purpose::Comparison, Budget::from_now(pairs.budget), progress)?;
        experiment.pairs = pairs.clone();
        Ok(experiment)
    }

    pub fn spec(&self) -> &BenchSpec {
        self.runner.spec()
    }

    /// Goes on with another load.
    pub fn set_spec(&mut self, spec: BenchSpec) -> Result<()> {
        self.runner.set_spec(with_fitted_costs(spec)?)
    }

    /// Goes on with the scenario that has these `features`. If the server refuses them, they are sent anyway when
    /// `sends_refused` is set, so that the failures are measured.
    pub fn set_features(&mut self, features: Features, sends_refused: bool) {
        self.runner.set_features(features);
        self.runner.sends_refused = sends_refused;
    }

    /// Whether each run shows its own progress.
    pub fn show_runs(&mut self, shows: bool) {
        self.runner.is_quiet = !shows;
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
        self.runner.budget_ends = budget.end();
    }

    pub fn store(&self) -> Store {
        self.spec().output.store()
    }

    pub fn say(&self, line: impl AsRef<str>) {
        (self.progress)(line.as_ref());
    }

    /// Fails unless all of `arms` can be up at once, which `feature` needs.
    pub fn check_side_by_side(arms: &[Arm], feature: &str) -> Result<()> {
        ensure!(
            arms.iter().all(|arm| arm.deployment.abilities().can_run_beside_others),
            "{feature} runs two versions at once; build each in {{dir}}, and start it from there. Hooks need {{port}} in \
             --up-cmd and in --down-cmd"
        );
        Ok(())
    }

    /// Starts the arm's server with a changed `launch`, which gets at most `timeout` to answer.
    pub fn start_changed(&self, arm: &Arm, launch: &Launch, timeout: Duration) -> Result<LiveServer> {
        arm.deployment.prepare()?;
        arm.deployment.start_changed(launch, timeout, &self.spec().server)
    }

    /// Makes one run on a fresh start of the arm's server, and stores it.
    pub fn measure(&mut self, arm: &Arm) -> Result<Measurement> {
        let server = self.start(arm)?;
        self.measure_on(arm, &server)
    }

    /// Makes one run on a server of the arm that has started, and stores it.
    pub fn measure_on(&mut self, arm: &Arm, server: &LiveServer) -> Result<Measurement> {
        let active = self.send(arm, server, None)?;
        Ok(self.runner.finish(active))
    }

    /// Makes one run of a round in which several arms take turns, and stores it. With a `reference`, the server
    /// then answers the reply check.
    pub fn measure_in_round(
        &mut self,
        arm: &Arm,
        round: Pair,
        reference: Option<&mut Reference>,
    ) -> Result<Measurement> {
        let server = self.start(arm)?;
        let mut active = self.send(arm, &server, Some(round))?;
        if let Some(reference) = reference {
            reference.check_or_write(&mut active, Duration::ZERO)?;
        }
        Ok(self.runner.finish(active))
    }

    /// Makes one run that is not stored. With a `reference`, the server then answers the reply check.
    pub fn trial(&mut self, server: &LiveServer, reference: Option<&mut Reference>) -> Result<Run> {
        let scratch = match self.scratch.take() {
            Some(scratch) => scratch,
            None => Scratch::new()?,
        };
        let store = Store::new(self.scratch.insert(scratch).path());
        let mut active = ActiveRun::send_whole(self.runner.set_up(server)?, &store)?;
        if let Some(reference) = reference {
            reference.check_or_write(&mut active, Duration::ZERO)?;
        }
        self.runner.finish_unstored(active)
    }

    /// Sends the start of the load again under each of the `profilers`.
    pub fn profile(&mut self, server: &LiveServer, profilers: &[Profiler]) -> Result<Profiled> {
        self.runner.profile(server, profilers)
    }

    fn send<'s>(&mut self, arm: &Arm, server: &'s LiveServer, pair: Option<Pair>) -> Result<ActiveRun<'s>> {
        let setup = self.set_up(arm, server, pair)?;
        ActiveRun::send_whole(setup, &self.store())
    }

    /// Probes and warms the server, and says what the run is part of.
    fn set_up<'s>(&mut self, arm: &Arm, server: &'s LiveServer, pair: Option<Pair>) -> Result<Setup<'s>> {
        let mut setup = self.runner.set_up(server)?;
        let run = &mut setup.run;
        run.set_purpose(self.purpose);
        run.pair = pair;
        if let Some(label) = &arm.label {
            run.label.clone_from(label);
        }
        if let Some(step) = &self.suite_step {
            run.suite = Some(step.place.clone());
            run.server.testbed = Some(step.server.clone());
        }
        Ok(setup)
    }
}
