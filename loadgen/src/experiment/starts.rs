//! Starts a server, and tries again if that fails. One failed start must not cost a comparison its earlier pairs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reports::text::count;
use runs::Server;

use super::Experiment;
use super::arm::Arm;
use crate::interrupt::{self, Interrupted};
use crate::server::{Deployment, DidNotStart, Launch, LiveServer, Secrets};
use crate::spec::ServerSettings;

/// How often a start is tried, for a server that has started before and for one that has not.
const TRIES: usize = 3;
const FIRST_TRIES: usize = 2;

/// What has become of the starts of one arm.
#[derive(Default)]
pub struct Starts {
    pub succeeded: usize,
    failed: usize,
    last: Option<LastStart>,
}

/// What the last start of an arm showed of its server.
#[derive(Clone)]
pub struct LastStart {
    pub launch: Option<Launch>,
    pub info: Server,
    pub secrets: Secrets,
    pub took: Duration,
}

impl LastStart {
    pub fn of(server: &LiveServer, took: Duration) -> Self {
        Self {
            launch: server.launch.clone(),
            info: server.info.clone(),
            secrets: server.secrets.clone(),
            took,
        }
    }

    /// The same without the variables that we `added`, as a duet does. They cannot be taken out of a container, whose
    /// configuration holds them too.
    fn without(mut self, added: &BTreeMap<String, String>) -> Option<Self> {
        if let Some(launch) = &mut self.launch {
            if launch.origin.is_some() && !added.is_empty() {
                return None;
            }
            launch.variables.retain(|name, value| added.get(name) != Some(value));
        }
        Some(self)
    }
}

/// One try at starting a server.
pub struct Try {
    started: Result<LiveServer>,
    took: Duration,
}

impl Try {
    fn of(deployment: &dyn Deployment, settings: &ServerSettings) -> Self {
        let began = Instant::now();
        let started =
            if interrupt::requested() { Err(Interrupted.into()) } else { deployment.start(settings) };
        Self { started, took: began.elapsed() }
    }
}

impl Experiment {
    /// Builds the arm's server if need be, and starts it.
    pub fn start(&self, arm: &Arm) -> Result<LiveServer> {
        ensure!(
            self.spec().server.emulate_gpu.is_none() || arm.deployment.abilities().can_emulate_gpu,
            "--emulate-gpu needs the shell command that starts vLLM on this machine, as `loadgen ab --server-cmd` \
             and a suite's `command` give it"
        );
        arm.deployment.prepare()?;
        self.retry_if_failed(arm, Try::of(arm.deployment.as_ref(), &self.spec().server))
    }

    /// Tries the starts of two arms that have been built at the same time, if their GPUs are emulated. Such a start
    /// is one thread's imports, and its time is not measured. Real servers would take memory and cores from each other.
    pub(super) fn try_at_once(&self, arms: [&Arm; 2]) -> Option<[Try; 2]> {
        let settings = &self.spec().server;
        settings.emulate_gpu.as_ref()?;
        let first = arms[0].deployment.command()?;
        let second = arms[1].deployment.command()?;
        self.say(format!("Starting {} and {}", arms[0].name, arms[1].name));
        Some(std::thread::scope(|scope| {
            let of_first = scope.spawn(|| Try::of(&first, settings));
            let of_second = Try::of(&second, settings);
            [of_first.join().expect("a start does not panic"), of_second]
        }))
    }

    /// The server of the arm's `first` try, or else of a later one.
    pub(super) fn retry_if_failed(&self, arm: &Arm, first: Try) -> Result<LiveServer> {
        let mut last = first;
        let mut tries = 1;
        loop {
            let mut all = self.starts.borrow_mut();
            let starts = all.entry(arm.name.clone()).or_default();
            let error = match last.started {
                Ok(server) => {
                    starts.succeeded += 1;
                    starts.last =
                        LastStart::of(&server, last.took).without(&self.spec().server.default_variables);
                    return Ok(server);
                }
                Err(error) => error,
            };
            starts.failed += 1;
            let allowed = match starts.succeeded {
                // A server that has never answered in all its time most likely needs more time, or another port.
                0 if last.took >= self.pairs.startup_timeout => 1,
                0 => FIRST_TRIES,
                _ => TRIES,
            };
            if tries >= allowed || !error.is::<DidNotStart>() {
                return Err(error);
            }
            self.say(format!("Trying again, since {} did not start: {error}", arm.name));
            last = Try::of(arm.deployment.as_ref(), &self.spec().server);
            tries += 1;
        }
    }

    /// The arm's last start, as the user wrote it.
    pub fn last_start(&self, arm: &Arm) -> Option<LastStart> {
        self.starts.borrow().get(&arm.name)?.last.clone()
    }

    /// Says that the arm's server does not always start, if so. Its figures would not show that.
    pub(super) fn warning_of_failed_starts(&self, arm: &Arm) -> Option<String> {
        let by_arm = self.starts.borrow();
        let starts = by_arm.get(&arm.name)?;
        let all = count(starts.failed + starts.succeeded, "start");
        (starts.failed > 0)
            .then(|| format!("{} failed {} of its {all}, and was started again.", arm.name, starts.failed))
    }
}
