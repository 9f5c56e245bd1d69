//! Measures how hard the sending thread worked, and how late it woke.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// How busy the sending thread was during a run.
#[derive(Clone, Debug, Default)]
pub struct ThreadLoad {
    pub wall: Duration,
    /// CPU time, less what went on polling with nothing to do.
    pub busy: Duration,
    /// How late the loop was for each of its regular ticks.
    pub tick_delays: Vec<Duration>,
}

impl ThreadLoad {
    /// The share of the time in which the thread had nothing to do.
    pub fn headroom(&self) -> f64 {
        (1.0 - self.busy.as_secs_f64() / self.wall.as_secs_f64().max(f64::MIN_POSITIVE)).max(0.0)
    }

    /// The load of the busier of two threads, with the ticks of the one that was later.
    pub fn or_busier(self, other: Self) -> Self {
        let lateness = |load: &Self| load.tick_delays.iter().sum::<Duration>();
        let busy = self.busy.max(other.busy);
        Self { busy, ..if lateness(&other) > lateness(&self) { other } else { self } }
    }

    /// Adds the load of another slice of the same run.
    pub fn add(&mut self, other: Self) {
        self.wall += other.wall;
        self.busy += other.busy;
        self.tick_delays.extend(other.tick_delays);
    }
}

pub struct LoadMeter {
    started: Instant,
    cpu_at_start: Duration,
    polling: Duration,
    tick_delays: Vec<Duration>,
}

impl LoadMeter {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            cpu_at_start: thread_cpu(),
            polling: Duration::ZERO,
            tick_delays: Vec::new(),
        }
    }

    pub fn add_tick_delay(&mut self, delay: Duration) {
        self.tick_delays.push(delay);
    }

    pub fn add_idle_polling(&mut self, time: Duration) {
        self.polling += time;
    }

    pub fn stop(&mut self) -> ThreadLoad {
        let busy = thread_cpu().saturating_sub(self.cpu_at_start + self.polling);
        ThreadLoad { wall: self.started.elapsed(), busy, tick_delays: std::mem::take(&mut self.tick_delays) }
    }
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("every supported system has this clock").into()
}
