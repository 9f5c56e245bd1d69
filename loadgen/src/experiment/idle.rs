//! Watches a resident server while the other side takes the load. CPU that it burns then would slow the other.

use std::time::{Duration, Instant};

use crate::machine;
use crate::server::{LiveServer, Meter, ProcessTree, QUIET_CORES};

/// An idle server that uses this share of all the cores makes the comparison unsound.
const MAX_SHARE_OF_MACHINE: f64 = 0.1;
/// Thread pools spin for a while after their last work. One that spins for longer than this is not waited for again.
const MAX_SPIN: Duration = Duration::from_secs(3);
/// A shorter watch may have seen nothing but one stray burst.
const MIN_WATCH: Duration = Duration::from_secs(2);

pub struct IdleWatch {
    /// This is `None` for a server whose processes we cannot see.
    tree: Option<ProcessTree>,
    goes_quiet: bool,
    watched: Duration,
    burnt: Duration,
}

impl IdleWatch {
    pub fn new(server: &LiveServer) -> Self {
        Self { tree: server.process_tree(), goes_quiet: true, watched: Duration::ZERO, burnt: Duration::ZERO }
    }

    /// Waits for the server to go quiet, and then does `work` while counting the server's CPU time.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let Some(tree) = &mut self.tree else { return work() };
        self.goes_quiet = self.goes_quiet && tree.wait_until_quiet(MAX_SPIN);
        let start = Instant::now();
        let before = tree.cpu_time().unwrap_or_default();
        let result = work();
        self.burnt += tree.cpu_time().unwrap_or_default().saturating_sub(before);
        self.watched += start.elapsed();
        result
    }

    /// The cores that the server has used while idle, if that is enough to mention.
    pub fn cores_burnt(&self) -> Option<f64> {
        let cores = self.burnt.div_duration_f64(self.watched);
        if self.watched >= MIN_WATCH && cores > QUIET_CORES { Some(cores) } else { None }
    }

    /// Whether the server takes so much of the machine that the other side's figures are not its own.
    pub fn disturbs(&self) -> bool {
        self.cores_burnt().is_some_and(|cores| cores > MAX_SHARE_OF_MACHINE * machine::cores() as f64)
    }
}
