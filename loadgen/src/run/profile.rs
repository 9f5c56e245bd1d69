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
use crate::profiler::Profiler;
use crate::server::LiveServer;

#[derive(Default)]
pub struct Profiled {
    pub profiles: Vec<Profile>,
    /// Why each profiler that should have worked did not, and how to mend that.
    pub failures: Vec<String>,
}

impl Runner {
    pub fn profile(&mut self, server: &LiveServer) -> Result<Profiled> {
        let (mut setup, mut profiled) = (self.set_up(server)?, Profiled::default());
        for profiler in Profiler::all_for(server) {
            // A server's own profiler would go on recording if we ended without stopping it.
            let _deferred = Deferred::begin();
            let recorded = profiler.start(server).and_then(|recording| {
                let Some(recording) = recording else { return Ok(Vec::new()) };
                let completed = self.send_again(&mut setup, profiler.conversations());
                let parts = recording.stop()?;
                Ok(profiles::summed(parts, 1.0 / completed? as f64))
            });
            match recorded {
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
        match session.send(plan, &mut [])?.1.iter().filter(|record| record.completed()).count() {
            0 => bail!("no request succeeded under the profiler; see the server's log"),
            completed => Ok(completed),
        }
    }
}
