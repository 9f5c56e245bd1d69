//! Watches a resident server while the other side takes the load. CPU that it burns then would slow the other.

use std::time::{Duration, Instant};

use crate::machine;
use crate::server::{CpuClock, LiveServer};

/// A server is quiet when it uses less than this share of a core. Above it, the comparison warns.
const QUIET_CORES: f64 = 0.1;
/// An idle server that uses this share of all the cores makes the comparison unsound.
const MAX_SHARE_OF_MACHINE: f64 = 0.1;
/// The kernel adds to a running thread's CPU time only at its ticks, so a reading takes this long.
const READING: Duration = Duration::from_millis(10);
/// Thread pools spin for a while after their last work. One that spins for longer than this is not waited for again.
const MAX_SPIN: Duration = Duration::from_secs(3);
/// A shorter watch may have seen nothing but one stray burst.
const MIN_WATCH: Duration = Duration::from_secs(2);

pub struct IdleWatch {
    /// This is `None` for a server that we did not start.
    clock: Option<CpuClock>,
    goes_quiet: bool,
    watched: Duration,
    burnt: Duration,
}

impl IdleWatch {
    pub fn new(server: &LiveServer) -> Self {
        Self { clock: server.cpu_clock(), goes_quiet: true, watched: Duration::ZERO, burnt: Duration::ZERO }
    }

    /// Waits for the server to go quiet, and then does `work` while counting the server's CPU time.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let Some(clock) = &self.clock else { return work() };
        let start = Instant::now();
        while self.goes_quiet && !is_quiet(clock) {
            self.goes_quiet = start.elapsed() < MAX_SPIN;
        }
        let start = Instant::now();
        let before = clock.read();
        let result = work();
        self.burnt += clock.read().saturating_sub(before);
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

fn is_quiet(clock: &CpuClock) -> bool {
    let start = Instant::now();
    let before = clock.read();
    std::thread::sleep(READING);
    clock.read().saturating_sub(before).div_duration_f64(start.elapsed()) < QUIET_CORES
}
