//! Records where a server's time goes while a load is sent: with `perf`, with `py-spy`, or by the server's own routes.

mod routes;
mod sampler;

use anyhow::Result;
use runs::Profile;

pub use routes::{enable_tracing, tracing_flag};
pub use sampler::FellBehind;

use crate::server::LiveServer;

/// A sampler's pass has at most this many conversations.
const SAMPLED_CONVERSATIONS: usize = 64;
/// A trace grows by tens of megabytes with each request.
const TRACED_CONVERSATIONS: usize = 4;
/// The samples a second to try, one after another. An odd rate does not keep step with a server's timers.
const RATES: [u32; 3] = [199, 47, 11];
/// At the rates above, a few percent of a server that mostly waits for its GPU get only two or three samples in a pass.
const RATE_FOR_SHARES: u32 = 599;

#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    Perf,
    PySpy,
    /// py-spy, where only each function's share of the samples is used. So it may fall behind.
    PySpyShares,
    /// py-spy with its `--idle`, which also sees a thread that sleeps or waits.
    PySpyIdle,
    /// `/start_profile` and `/stop_profile`.
    Routes,
}

/// A profiler that has started.
pub trait Recording {
    /// Stops, and returns the milliseconds in all.
    fn stop(self: Box<Self>) -> Result<Vec<Profile>>;
}

impl Profiler {
    /// Those that may work on `server`, the most telling first.
    pub fn all_for(server: &LiveServer) -> Vec<Self> {
        match &server.processes {
            Some(processes) if processes.main.is_python() => vec![Self::PySpy, Self::PySpyIdle, Self::Routes],
            Some(_) => vec![Self::Perf, Self::Routes],
            None => vec![Self::Routes],
        }
    }

    /// The sampler that shows how the CPU time of `server` is shared among its functions.
    pub fn of_cpu_shares(server: &LiveServer) -> Self {
        let is_python = server.processes.as_ref().is_some_and(|processes| processes.main.is_python());
        if is_python { Self::PySpyShares } else { Self::Perf }
    }

    /// How many conversations its pass has at most.
    pub fn conversations(self) -> usize {
        if self == Self::Routes { TRACED_CONVERSATIONS } else { SAMPLED_CONVERSATIONS }
    }

    /// The samples a second to try, until the sampler keeps up.
    pub fn rates(self) -> &'static [u32] {
        if self == Self::PySpyShares { &[RATE_FOR_SHARES] } else { &RATES }
    }

    /// Returns `None` if the server has no such profiler. An error says how to get or allow it. A sampler takes
    /// `rate` samples a second.
    pub fn start(self, server: &LiveServer, rate: u32) -> Result<Option<Box<dyn Recording + '_>>> {
        Ok(match (self, &server.processes) {
            (Self::Routes, _) => routes::start(server)?.map(|tracing| Box::new(tracing) as _),
            (_, Some(processes)) => Some(Box::new(sampler::start(self, processes, rate)?)),
            (_, None) => None,
        })
    }
}
