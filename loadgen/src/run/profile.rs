//! Sends the start of a run's load again under each profiler. A profiler slows a server, so these passes are not timed.

use anyhow::{Result, bail};
use formats::tell;
use reports::profiles;
use reports::text::count;
use runs::Profile;

use super::session::Session;
use super::setup::Setup;
use super::{Runner, prefix_cache};
use crate::interrupt::{self, Deferred, Interrupted};
use crate::plan::BodyBuilder;
use crate::profiler::{FellBehind, Profiler};
use crate::server::LiveServer;

#[derive(Default)]
pub struct Profiled {
    pub profiles: Vec<Profile>,
    /// Why each profiler that should have worked did not, and how to fix that.
    pub failures: Vec<String>,
}

impl Runner {
    /// Makes one pass under each of the `profilers`.
    pub fn profile(&mut self, server: &LiveServer, profilers: &[Profiler]) -> Result<Profiled> {
        let (mut setup, mut profiled) = (self.set_up(server)?, Profiled::default());
        for &profiler in profilers {
            // A server's own profiler would go on recording if we ended without stopping it.
            let _deferred = Deferred::begin();
            match self.record(profiler, &mut setup) {
                _ if interrupt::requested() => bail!(Interrupted),
                Ok(profiles) => profiled.profiles.extend(profiles),
                Err(error) => profiled.failures.push(format!("{error:#}")),
            }
        }
        profiled.failures.dedup();
        if server.processes.is_none() {
            profiled.failures.push(
                "perf and py-spy need the server's process; if it runs on this machine, give --server-pid"
                    .into(),
            );
        }
        Ok(profiled)
    }

    /// The milliseconds for each request in one pass. A sampler that falls behind gets another pass, at a lower rate.
    fn record(&self, profiler: Profiler, setup: &mut Setup) -> Result<Vec<Profile>> {
        for &rate in profiler.rates() {
            let Some(recording) = profiler.start(setup.server, rate)? else { return Ok(Vec::new()) };
            let completed = self.send_again(setup, profiler.conversations());
            match recording.stop() {
                Err(error) if error.is::<FellBehind>() && !interrupt::requested() => {
                    tell!("py-spy fell behind at {rate} samples a second");
                }
                in_all => return Ok(profiles::summed(in_all?, 1.0 / completed? as f64)),
            }
        }
        bail!(FellBehind)
    }

    /// Sends at most so many `conversations`, with a salt of their own. Returns how many requests succeeded.
    fn send_again(
        &self,
        Setup { planner, sender, server, .. }: &mut Setup,
        conversations: usize,
    ) -> Result<usize> {
        let mut builder = BodyBuilder::clone(&planner.builder);
        prefix_cache::salt_anew(&self.spec, server, &mut builder);
        planner.builder = builder.into();
        let plan = planner.slice(0..conversations.min(planner.arrivals.len()));
        tell!("Profiling {}", count(plan.size.requests, "request"));
        let session = Session::unmeasured(sender);
        match session.send(plan, &mut [])?.1.records.iter().filter(|record| record.completed()).count() {
            0 => bail!("no request succeeded under the profiler; see the server's log"),
            completed => Ok(completed),
        }
    }
}
