//! A [`Meter`] is one source of a server's CPU time and memory.

use std::time::{Duration, Instant};

use runs::UsageSource;

/// A server is quiet when it uses less than this share of a core.
pub const QUIET_CORES: f64 = 0.1;
/// Work after a reply gets this long to end. A server that is busy for longer spins, or has other clients.
const MAX_WORK_AFTER_REPLY: Duration = Duration::from_millis(500);

pub trait Meter: Send {
    fn source(&self) -> UsageSource;

    /// All the CPU time that the server has used.
    fn cpu_time(&mut self) -> Option<Duration>;

    fn memory(&mut self) -> Option<Memory>;

    /// The least time between two readings of the memory, which keeps their cost small.
    fn period(&self) -> Duration;

    /// Watches the server for a moment, and tells whether it was idle. A source that cannot tell says that it was.
    fn is_quiet(&mut self) -> bool {
        true
    }

    /// Waits at most `limit` for the server to go quiet, and tells whether it did.
    fn wait_until_quiet(&mut self, limit: Duration) -> bool {
        let began = Instant::now();
        while !self.is_quiet() {
            if began.elapsed() > limit {
                return false;
            }
        }
        true
    }

    /// The CPU time of a server that has just sent its last reply, with the work that follows that reply.
    fn cpu_time_after_work(&mut self) -> Option<CpuAfterWork> {
        let at_reply = self.cpu_time()?;
        if self.wait_until_quiet(MAX_WORK_AFTER_REPLY) {
            Some(CpuAfterWork { time: self.cpu_time()?, spins: false })
        } else {
            Some(CpuAfterWork { time: at_reply, spins: true })
        }
    }
}

pub struct CpuAfterWork {
    pub time: Duration,
    /// Whether the server stayed busy. The time is then that of its last reply.
    pub spins: bool,
}

/// A server's memory at one moment.
pub struct Memory {
    /// All that is resident, with the files that are mapped.
    pub resident_mb: f64,
    /// The name and the private memory of each process.
    pub private_mb: Vec<(String, f64)>,
}

impl Memory {
    pub fn all_private_mb(&self) -> f64 {
        self.private_mb.iter().map(|(_, mb)| mb).sum()
    }
}
