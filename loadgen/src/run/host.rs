//! Samples how contended the client's machine is during a run. It reads Linux's `/proc/stat`.

use std::time::Duration;

use runs::{HostLoad, Run, Tally};

use super::observer::{Observer, Sending};

const PERIOD: Duration = Duration::from_millis(250);
/// Fewer samples would mostly show chance.
const MIN_SAMPLES: u32 = 4;
/// The place of the stolen time among the times on the `cpu` line. Those after it repeat earlier ones.
const STEAL_COLUMN: usize = 7;

/// Counts the running threads itself, since the kernel's load average lags by a minute.
pub struct HostSampler {
    first: Reading,
    last: Reading,
    load_sum: f64,
    samples: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Reading {
    load_per_core: f64,
    stolen_ticks: f64,
    all_ticks: f64,
}

impl HostSampler {
    /// Returns `None` on a system that does not say.
    pub fn new() -> Option<Self> {
        Reading::now().map(|first| Self { first, last: first, load_sum: 0.0, samples: 0 })
    }
}

impl Observer for HostSampler {
    fn watch(&mut self, sending: &Sending) {
        while sending.continues_after(PERIOD) {
            self.last = Reading::now().unwrap_or(self.last);
            self.load_sum += self.last.load_per_core;
            self.samples += 1;
        }
    }

    fn finish(self: Box<Self>, run: &mut Run, _: &Tally) {
        let Self { first, last, load_sum, samples } = *self;
        if let Some(client) = run.client.as_mut().filter(|_| samples >= MIN_SAMPLES) {
            let steal =
                (last.stolen_ticks - first.stolen_ticks) / (last.all_ticks - first.all_ticks).max(1.0);
            client.host = Some(HostLoad { load_per_core: load_sum / f64::from(samples), steal });
        }
    }
}

impl Reading {
    fn now() -> Option<Self> {
        Self::parse(&std::fs::read_to_string("/proc/stat").ok()?)
    }

    fn parse(stat: &str) -> Option<Self> {
        let numbers = |name: &str| {
            let line = stat.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().map(|number| number.parse().ok()).collect::<Option<Vec<f64>>>()
        };
        let ticks = numbers("cpu ")?;
        let ticks = ticks.get(..=STEAL_COLUMN)?;
        let cores = stat.lines().filter(|line| line.starts_with("cpu")).count() - 1;
        // The thread that reads the file is one of those that are running.
        let others = (numbers("procs_running ")?.first()? - 1.0).max(0.0);
        Some(Self {
            load_per_core: others / cores.max(1) as f64,
            stolen_ticks: ticks[STEAL_COLUMN],
            all_ticks: ticks.iter().sum(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_has_the_load_for_each_core_and_the_stolen_time() {
        let stat =
            "cpu  50 0 10 15 0 0 0 25 40 0\ncpu0 1\ncpu1 1\nintr 7\nprocs_running 9\nprocs_blocked 0\n";
        let expected = Reading { load_per_core: 4.0, stolen_ticks: 25.0, all_ticks: 100.0 };
        assert_eq!(Reading::parse(stat), Some(expected));
    }
}
