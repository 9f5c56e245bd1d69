//! Starts a server, and tries again if that fails. One failed start must not cost a comparison its earlier pairs.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use reports::text::count;
use runs::Server;

use super::Experiment;
use super::arm::Arm;
use crate::interrupt::{self, Interrupted};
use crate::server::{DidNotStart, Launch, LiveServer, Secrets};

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
        let mut tries = 0;
        loop {
            if interrupt::requested() {
                bail!(Interrupted);
            }
            let began = Instant::now();
            let started = arm.deployment.start(&self.spec().server);
            tries += 1;
            let mut all = self.starts.borrow_mut();
            let starts = all.entry(arm.name.clone()).or_default();
            let error = match started {
                Ok(server) => {
                    starts.succeeded += 1;
                    starts.last = Some(LastStart::of(&server, began.elapsed()));
                    return Ok(server);
                }
                Err(error) => error,
            };
            starts.failed += 1;
            let allowed = match starts.succeeded {
                // A server that has never answered in all its time most likely needs more time, or another port.
                0 if began.elapsed() >= self.pairs.startup_timeout => 1,
                0 => FIRST_TRIES,
                _ => TRIES,
            };
            if tries >= allowed || !error.is::<DidNotStart>() {
                return Err(error);
            }
            self.say(format!("Trying again, since {} did not start: {error}", arm.name));
        }
    }

    /// The arm's last start, if it was as the user wrote it. A duet gives its servers variables of its own.
    pub fn last_start(&self, arm: &Arm) -> Option<LastStart> {
        if self.pairs.duet {
            return None;
        }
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
