//! How much each of a server's threads has worked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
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

    /// How many cores the threads need. Other work can starve one of two threads while the other spins, which lowers
    /// their [`parallelism`](Self::parallelism), so each busy thread counts as a whole core.
    pub fn cores_needed(&self, least_demand: Duration) -> usize {
        let Some(parallelism) = self.parallelism(least_demand) else { return 1 };
        self.busy_count().max(parallelism.round() as usize)
    }

    /// How many threads are busy.
    pub fn busy_count(&self) -> usize {
        let runs = || self.0.values().map(|&[run, _]| run);
        let least = runs().max().unwrap_or_default().mul_f64(BUSY_SHARE);
        runs().filter(|&run| run > least).count()
    }

    /// The `count` busiest threads, the oldest first. Unlike their ranks, their ages are the same in every start.
    pub(super) fn busiest(&self, count: usize) -> BTreeSet<u32> {
        let mut threads: Vec<_> = self.0.keys().copied().collect();
        threads.sort_by_key(|thread| Reverse(self.0[thread]));
        threads.into_iter().take(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(run_ms: [u64; 3]) -> ThreadTimes {
        ThreadTimes(
            (1..).zip(run_ms).map(|(id, ms)| (id, [Duration::from_millis(ms), Duration::ZERO])).collect(),
        )
    }

    #[test]
    fn a_thread_that_other_work_has_starved_still_needs_a_core() {
        assert_eq!(times([1000, 400, 10]).cores_needed(Duration::ZERO), 2);
        assert_eq!(times([1000, 100, 10]).cores_needed(Duration::ZERO), 1);
    }

    #[test]
    fn threads_that_only_assist_add_little_parallelism_and_are_not_busy() {
        let worked = times([5100, 900, 1000]).since(&times([5000, 0, 0]));
        assert_eq!(worked.busiest(worked.busy_count()), [2, 3].into());
        assert_eq!(worked.parallelism(Duration::from_secs(1)), Some(2.0));
        assert_eq!(worked.parallelism(Duration::from_secs(2)), None);
    }
}
