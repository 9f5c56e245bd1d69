//! How much each of a server's threads has worked.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::server::procfs::Pid;

/// A thread is busy if it has run for at least this share of the time of the busiest.
const BUSY_SHARE: f64 = 0.25;

/// For each thread's id, how long it has run, and how long it has waited for a core.
pub struct ThreadTimes(BTreeMap<u32, [Duration; 2]>);

impl ThreadTimes {
    pub fn read(threads: impl Iterator<Item = Pid>) -> Self {
        Self(threads.filter_map(|thread| Some((thread.0, thread.run_and_wait()?))).collect())
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        for (thread, [run, wait]) in &mut self.0 {
            let [run_before, wait_before] = earlier.0.get(thread).copied().unwrap_or_default();
            *run = run.saturating_sub(run_before);
            *wait = wait.saturating_sub(wait_before);
        }
        self
    }

    /// The CPU time of all threads over that of the busiest. It is `None` unless that thread wanted a core for at
    /// least `least_demand`.
    pub fn parallelism(&self, least_demand: Duration) -> Option<f64> {
        let &[most_run, its_wait] = self.0.values().max()?;
        if most_run.is_zero() || most_run + its_wait < least_demand {
            return None;
        }
        Some(self.0.values().map(|[run, _]| run).sum::<Duration>().div_duration_f64(most_run))
    }

    /// The busy threads, the busiest first.
    pub(super) fn busy(&self) -> Vec<Pid> {
        let mut threads: Vec<_> = self.0.iter().map(|(&thread, &[run, _])| (run, thread)).collect();
        threads.sort_by(|a, b| b.cmp(a));
        let least = threads.first().map_or(Duration::ZERO, |(most, _)| most.mul_f64(BUSY_SHARE));
        threads.into_iter().take_while(|&(run, _)| run > least).map(|(_, thread)| Pid(thread)).collect()
    }
}

#[test]
fn threads_that_only_assist_add_little_parallelism_and_are_not_busy() {
    let times = |run_ms: [u64; 3]| {
        ThreadTimes(
            (1..).zip(run_ms).map(|(id, ms)| (id, [Duration::from_millis(ms), Duration::ZERO])).collect(),
        )
    };
    let worked = times([5100, 900, 1000]).since(&times([5000, 0, 0]));
    assert_eq!(worked.busy(), [Pid(3), Pid(2)]);
    assert_eq!(worked.parallelism(Duration::from_secs(1)), Some(2.0));
    assert_eq!(worked.parallelism(Duration::from_secs(2)), None);
}
