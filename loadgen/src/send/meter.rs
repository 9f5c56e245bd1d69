//! Measures how hard the sending thread worked, and how late it woke.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// How busy the sending thread was during a run.
#[derive(Clone, Debug, Default)]
pub struct ThreadLoad {
    pub wall: Duration,
    /// CPU time, less what went on polling with nothing to do.
    pub busy: Duration,
    /// How late the loop was for each of its regular ticks.
    pub tick_delays: TickDelays,
}

/// Delays in a form that does not grow with the length of a run.
#[derive(Clone, Debug, Default)]
pub struct TickDelays {
    /// The sum of the delays that had so many whole milliseconds.
    by_ms: BTreeMap<u128, Duration>,
    pub longest: Duration,
}

impl TickDelays {
    pub fn add(&mut self, delay: Duration) {
        *self.by_ms.entry(delay.as_millis()).or_default() += delay;
        self.longest = self.longest.max(delay);
    }

    /// The sum of the delays that are longer than `ms`, rounded up to a whole number.
    pub fn sum_above_ms(&self, ms: f64) -> Duration {
        self.by_ms.range(ms.ceil() as u128..).map(|(_, sum)| sum).sum()
    }
}

impl ThreadLoad {
    /// The share of the time in which the thread had nothing to do.
    pub fn headroom(&self) -> f64 {
        (1.0 - self.busy.as_secs_f64() / self.wall.as_secs_f64().max(f64::MIN_POSITIVE)).max(0.0)
    }

    /// The load of the busier of two threads, with the ticks of the one that was later.
    pub fn or_busier(self, other: Self) -> Self {
        let lateness = |load: &Self| load.tick_delays.sum_above_ms(0.0);
        let busy = self.busy.max(other.busy);
        Self { busy, ..if lateness(&other) > lateness(&self) { other } else { self } }
    }

    /// Adds the load of another slice of the same run.
    pub fn add(&mut self, other: Self) {
        self.wall += other.wall;
        self.busy += other.busy;
        for (ms, sum) in other.tick_delays.by_ms {
            *self.tick_delays.by_ms.entry(ms).or_default() += sum;
        }
        self.tick_delays.longest = self.tick_delays.longest.max(other.tick_delays.longest);
    }
}

pub struct LoadMeter {
    started: Instant,
    cpu_at_start: Duration,
    polling: Duration,
    tick_delays: TickDelays,
}

impl LoadMeter {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            cpu_at_start: thread_cpu(),
            polling: Duration::ZERO,
            tick_delays: TickDelays::default(),
        }
    }

    pub fn add_tick_delay(&mut self, delay: Duration) {
        self.tick_delays.add(delay);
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
