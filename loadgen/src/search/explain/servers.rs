//! The trials of an explanation: each side as the user wrote it or with a change, within the budget.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use reports::compare::Side;
use reports::compare::SideId::{self, Base, Candidate};
use runs::{Run, Server};

use super::duet::Duets;
use super::imports::Imports;
use crate::experiment::{Arm, Experiment, LastStart, stop};
use crate::profiler::Profiler;
use crate::run::Profiled;
use crate::server::{Help, Launch, LiveServer, Scratch, Secrets};

/// A Python server takes about as long to print its help as to start. Past this, that is not spent on equal packages.
const SLOW_START: Duration = Duration::from_secs(20);
/// The time that `--help` gets, beyond twice the server's start.
const HELP_TIMEOUT: Duration = Duration::from_secs(5);
/// The time that a changed server gets to start, beyond four times an unchanged one's.
const START_MARGIN: Duration = Duration::from_secs(60);

/// What a start of one side showed.
pub struct Inspected {
    pub launch: Launch,
    pub info: Server,
    pub help: Help,
    pub secrets: Secrets,
}

pub struct Servers<'a> {
    pub experiment: &'a mut Experiment,
    arms: &'a [Arm; 2],
    duets: Option<Duets>,
    scratch: Scratch,
    last_took: Duration,
    /// The longest that either side took to start as the user wrote it.
    slowest_start: Duration,
}

impl<'a> Servers<'a> {
    pub fn new(experiment: &'a mut Experiment, arms: &'a [Arm; 2], duets: Option<Duets>) -> Result<Self> {
        let scratch = Scratch::new()?;
        Ok(Self {
            experiment,
            arms,
            duets,
            scratch,
            last_took: Duration::ZERO,
            slowest_start: Duration::ZERO,
        })
    }

    /// A folder that lasts as long as the explanation.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Sees how each side's process is launched, and starts it only if the comparison has not. The inner error says why one cannot be changed.
    pub fn inspect(&mut self, confirmed: &[Side; 2]) -> Result<Result<[Inspected; 2], &'static str>> {
        if !self.arms.iter().all(|arm| arm.deployment.abilities().can_change) {
            return Ok(Err(
                "a server that is given by its URL or by hooks cannot be started with a change; give its command or its image",
            ));
        }
        let [base, candidate] = confirmed.each_ref().map(|side| &side.runs[0].run.server);
        let is_one_program = is_one_program(base, candidate);
        let base = self.inspect_side(Base, is_one_program)?;
        let candidate = self.inspect_side(Candidate, is_one_program)?;
        Ok(match (base, candidate) {
            (Some(base), Some(candidate)) => Ok([base, candidate]),
            _ => Err("no process of the server's command could be read in /proc"),
        })
    }

    /// One run of a `side`, which is not stored. It is `None` if a changed `launch` does not work.
    pub fn measure(&mut self, side: SideId, launch: Option<&Launch>) -> Result<Option<Run>> {
        let run = match self.duets.clone() {
            Some(duets) => {
                let base = &self.arms[Base];
                self.timed(side, launch, |experiment, start| duets.trial(experiment, base, start))
            }
            None => self.with_server(side, launch, |experiment, server| experiment.trial(server, None)),
        };
        match stop::unless_stopped(run)? {
            Err(error) if launch.is_some() => {
                self.experiment.say(format!("The candidate does not work like that: {error:#}"));
                Ok(None)
            }
            run => run.map(Some),
        }
    }

    /// What a side loads while it starts and serves the load, if that can be told.
    pub fn imports(&mut self, side: SideId, launch: &Launch) -> Result<Option<Imports>> {
        self.experiment.say(format!("Listing the modules that the {side} imports"));
        let imports = self.with_server(side, Some(&Imports::logging(launch)), |experiment, server| {
            experiment.trial(server, None)?;
            let mapped = server.mapped_file_names();
            Ok(Imports::read(server.log(), mapped))
        });
        Ok(stop::unless_stopped(imports)?.ok().flatten())
    }

    /// Starts a side, and makes a pass under each of the `profilers` that suit its server.
    pub fn profile(
        &mut self,
        side: SideId,
        launch: Option<&Launch>,
        profilers: impl FnOnce(&LiveServer) -> Vec<Profiler>,
    ) -> Result<Profiled> {
        self.with_server(side, launch, |experiment, server| experiment.profile(server, &profilers(server)))
    }

    fn inspect_side(&mut self, side: SideId, is_one_program: bool) -> Result<Option<Inspected>> {
        self.experiment.say(format!("Looking into the {side}"));
        let arm = &self.arms[side];
        let LastStart { launch, info, secrets, took } = match self.experiment.last_start(arm) {
            Some(last) => {
                self.experiment.budget().require(last.took)?;
                // The other side's build may have replaced this one's, whose help is asked for.
                arm.deployment.prepare()?;
                last
            }
            None => {
                let began = Instant::now();
                self.with_server(side, None, |_, server| Ok(LastStart::of(server, began.elapsed())))?
            }
        };
        let Some(launch) = launch else { return Ok(None) };
        self.slowest_start = self.slowest_start.max(took);
        let help = if is_one_program && took >= SLOW_START {
            Help::default()
        } else {
            Help::of(&launch, 2 * took + HELP_TIMEOUT, &self.experiment.spec().server)?
        };
        Ok(Some(Inspected { launch, info, help, secrets }))
    }

    fn with_server<T>(
        &mut self,
        side: SideId,
        launch: Option<&Launch>,
        work: impl FnOnce(&mut Experiment, &mut LiveServer) -> Result<T>,
    ) -> Result<T> {
        self.timed(side, launch, |experiment, start| {
            let mut server = start(experiment)?;
            work(experiment, &mut server)
        })
    }

    /// Does `work` if the budget has room, and gives it a function that starts the `side`.
    fn timed<T>(
        &mut self,
        side: SideId,
        launch: Option<&Launch>,
        work: impl FnOnce(&mut Experiment, &dyn Fn(&Experiment) -> Result<LiveServer>) -> Result<T>,
    ) -> Result<T> {
        self.experiment.budget().require(self.last_took)?;
        let began = Instant::now();
        let arm = &self.arms[side];
        // A change that leaves the server hanging must not eat the budget.
        let timeout = 4 * self.slowest_start + START_MARGIN;
        let start = |experiment: &Experiment| match launch {
            Some(launch) => experiment.start_changed(arm, launch, timeout),
            None => experiment.start(arm),
        };
        let result = work(self.experiment, &start)?;
        self.last_took = began.elapsed();
        Ok(result)
    }
}

/// Whether both servers are one version of a Python program, whose help would be the same.
fn is_one_program(base: &Server, candidate: &Server) -> bool {
    let [base_packages, candidate_packages] =
        [base, candidate].map(|server| server.snapshot.as_ref().map(|snapshot| &snapshot.packages));
    base.version == candidate.version
        && base_packages.is_some_and(|packages| !packages.is_empty())
        && base_packages == candidate_packages
}
