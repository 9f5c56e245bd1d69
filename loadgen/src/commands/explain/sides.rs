//! Starts the base and the candidate for an explanation, as the user wrote them or with a change, within its budget.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use formats::tell;
use reports::compare::Side;
use runs::{Run, Server, Store};

use crate::commands::ab::AbRunner;
use crate::interrupt::Interrupted;
use crate::run::Profiled;
use crate::server::{Help, Launch, LiveServer, Scratch, Secrets};
use crate::spec::ServerSource;

pub const ROLES: [&str; 2] = ["base", "candidate"];
/// A Python server takes about as long to print its help as to start. Past this, that is not spent on equal packages.
const SLOW_START: Duration = Duration::from_secs(20);
/// The time that `--help` gets, beyond twice the server's start.
const HELP_TIMEOUT: Duration = Duration::from_secs(2);

/// The time that a changed server gets to start, beyond four times an unchanged one's.
const START_MARGIN: Duration = Duration::from_secs(60);

/// The error that ends an explanation when its budget has no room for another run.
#[derive(Debug)]
pub struct OutOfTime;

/// What a start of one side showed.
pub struct Inspected {
    pub launch: Launch,
    pub info: Server,
    pub help: Help,
    pub secrets: Secrets,
}

pub struct Sides<'a> {
    pub runner: &'a mut AbRunner,
    source: &'a mut dyn FnMut(usize) -> Result<ServerSource>,
    scratch: Scratch,
    ends: Instant,
    last_took: Duration,
    /// The longest that either side took to start as the user wrote it.
    slowest_start: Duration,
}

impl<'a> Sides<'a> {
    pub fn new(
        runner: &'a mut AbRunner,
        source: &'a mut dyn FnMut(usize) -> Result<ServerSource>,
        ends: Instant,
    ) -> Result<Self> {
        Ok(Self {
            runner,
            source,
            scratch: Scratch::new()?,
            ends,
            last_took: Duration::ZERO,
            slowest_start: Duration::ZERO,
        })
    }

    /// A folder that lasts as long as the explanation.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Starts each side once, to see how its process is launched. The inner error says why one cannot be.
    pub fn inspect(&mut self, confirmed: &[Side; 2]) -> Result<Result<[Inspected; 2], String>> {
        let [base, candidate] = confirmed.each_ref().map(|side| &side.runs[0].run.server);
        if base.start_id.is_none() || candidate.start_id.is_none() {
            return Ok(Err(
                "a server that is given by its URL cannot be started again; give its command".into()
            ));
        }
        let packages =
            |server: &Server| server.snapshot.as_ref().map(|own| own.packages.clone()).unwrap_or_default();
        let is_one_program = base.version == candidate.version
            && !packages(base).is_empty()
            && packages(base) == packages(candidate);
        let mut inspect = |side: usize| {
            tell!("Looking into the {}", ROLES[side]);
            let began = Instant::now();
            let started = self.with_server(side, None, |_, server| {
                Ok((server.launch.clone(), server.info.clone(), server.secrets.clone()))
            });
            let ((Some(launch), info, secrets), took) = (started?, began.elapsed()) else { return Ok(None) };
            self.slowest_start = self.slowest_start.max(took);
            let asks = !is_one_program || took < SLOW_START;
            let help = if asks { Help::of(&launch, 2 * took + HELP_TIMEOUT)? } else { Help::default() };
            anyhow::Ok(Some(Inspected { launch, info, help, secrets }))
        };
        let both = inspect(0)?.zip(inspect(1)?).map(Into::into);
        Ok(both.ok_or_else(|| "no process of the server's command could be read in /proc".into()))
    }

    /// One run of a `side`, which is not stored. It is `None` if a changed `launch` does not work.
    pub fn measure(&mut self, side: usize, launch: Option<&Launch>) -> Result<Option<Run>> {
        let store = Store::new(self.scratch().join("runs"));
        match self.with_server(side, launch, |runner, server| runner.runner.trial(server, &store)) {
            Err(error) if launch.is_some() && !error.is::<Interrupted>() && !error.is::<OutOfTime>() => {
                tell!("The candidate does not work like that: {error:#}");
                Ok(None)
            }
            run => run.map(Some),
        }
    }

    pub fn profile(&mut self, side: usize, launch: Option<&Launch>) -> Result<Profiled> {
        self.with_server(side, launch, |runner, server| runner.runner.profile(server))
    }

    fn with_server<T>(
        &mut self,
        side: usize,
        launch: Option<&Launch>,
        work: impl FnOnce(&mut AbRunner, &LiveServer) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        ensure!(began + self.last_took < self.ends, OutOfTime);
        // This builds the side's version too, where each build replaces the last.
        let source = match ((self.source)(side)?, launch) {
            (ServerSource::Command(typed), Some(launch)) => {
                // A change that leaves the server hanging must not eat the budget.
                let timeout = typed.startup_timeout.min(4 * self.slowest_start + START_MARGIN);
                ServerSource::Command(launch.command(timeout)?)
            }
            (typed, _) => typed,
        };
        let server = LiveServer::start(&source, &self.runner.spec().server)?;
        let result = work(self.runner, &server);
        self.last_took = began.elapsed();
        result
    }
}

impl std::fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the budget ended")
    }
}

impl std::error::Error for OutOfTime {}
