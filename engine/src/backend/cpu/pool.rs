//! A pool of persistent threads, since a step is hundreds of jobs of a few microseconds each.
//!
//! The caller works too, and never waits for a thread that has not yet joined a job. So a thread that
//! has lost its core, say to a load generator, delays nothing but the tasks it holds.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::cores;

/// Longer than the gaps within a step and between steps; a parked thread takes about as long to wake.
const PARK_AFTER: Duration = Duration::from_millis(1);
const SPINS_PER_YIELD: usize = 256;
/// A worker checks whether it shares a core once in this many jobs.
const JOBS_PER_CORE_CHECK: u64 = 32;

/// The gate counts the workers inside a job in its low bits, and the jobs so far in its high bits.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const NEXT_JOB: u64 = OPEN << 1;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// One thread's tasks. They are consecutive, so that a task can prefetch for the next.
#[derive(Default)]
#[repr(align(128))]
struct TaskRange {
    next: AtomicUsize,
    end: AtomicUsize,
    /// The core on which the thread last ran.
    core: AtomicUsize,
}

#[derive(Default)]
struct PoolState {
    gate: AtomicU64,
    /// Points to a [`Task`] while the gate is open or anyone is inside.
    task: AtomicPtr<()>,
    ranges: Vec<TaskRange>,
    parked: AtomicUsize,
    closing: AtomicBool,
}

pub struct Pool {
    state: Arc<PoolState>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// `threads` includes the caller's.
    pub fn new(threads: usize) -> Result<Self> {
        assert!((1..=INSIDE as usize).contains(&threads));
        let ranges = (0..threads).map(|_| TaskRange::default()).collect();
        let mut pool =
            Self { state: Arc::new(PoolState { ranges, ..PoolState::default() }), workers: Vec::new() };
        for own in 1..threads {
            let state = pool.state.clone();
            let worker = thread::Builder::new().name("compute".into()).spawn(move || state.serve(own));
            pool.workers.push(worker.context("cannot start a thread; lower --threads")?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.state.ranges.len()
    }

    /// Calls `task` once with each number below `count`, and returns when all calls have.
    pub fn run(&mut self, count: usize, task: Task) {
        if count <= 1 || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let state = &self.state;
        for (index, range) in state.ranges.iter().enumerate() {
            range.next.store(index * count / self.threads(), Relaxed);
            range.end.store((index + 1) * count / self.threads(), Relaxed);
        }
        state.ranges[0].core.store(cores::current().unwrap_or(0), Relaxed);
        state.task.store((&raw const task).cast_mut().cast(), Relaxed);
        state.gate.fetch_add(NEXT_JOB + OPEN, SeqCst);
        if state.parked.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        state.work(0, task);
        state.gate.fetch_sub(OPEN, SeqCst);
        while !spin(|| state.gate.load(SeqCst) & INSIDE == 0) {}
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.state.closing.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

impl PoolState {
    fn serve(&self, own: usize) {
        let (mut done, mut next_check) = (0, 0);
        while self.wait_for_job_after(done) {
            if done >= next_check {
                self.leave_shared_core(own);
                next_check = done + JOBS_PER_CORE_CHECK;
            }
            let enter = |gate| (gate & OPEN != 0).then_some(gate + 1);
            let entry = self.gate.fetch_update(SeqCst, SeqCst, enter);
            done = entry.unwrap_or_else(|closed| closed) / NEXT_JOB;
            if entry.is_ok() {
                // SAFETY: `run` set the pointer before it opened the gate, and keeps the task alive
                // until everyone who entered has left.
                self.work(own, unsafe { *self.task.load(Relaxed).cast::<Task>() });
                self.gate.fetch_sub(1, SeqCst);
            }
        }
    }

    /// If other programs keep the cores busy, the system can wake a worker on its waker's core, and be slow
    /// to move it. Until then, the two run at half speed.
    fn leave_shared_core(&self, own: usize) {
        let Some(core) = cores::current() else { return };
        self.ranges[own].core.store(core, Relaxed);
        let cores = self.ranges.iter().map(|range| range.core.load(Relaxed));
        if cores.clone().take(own).any(|other| other == core) {
            cores::avoid(cores);
        }
    }

    /// False if the pool is closing.
    fn wait_for_job_after(&self, done: u64) -> bool {
        let ready = || self.gate.load(SeqCst) / NEXT_JOB != done || self.closing.load(SeqCst);
        let mut idle_since = None;
        while !spin(ready) {
            if idle_since.get_or_insert_with(Instant::now).elapsed() > PARK_AFTER {
                self.parked.fetch_add(1, SeqCst);
                if !ready() {
                    thread::park();
                }
                self.parked.fetch_sub(1, SeqCst);
            }
        }
        !self.closing.load(SeqCst)
    }

    /// Does the thread's own share, then helps with the others'.
    fn work(&self, own: usize, task: Task) {
        let claim_all = || {
            for TaskRange { next, end, .. } in self.ranges[own..].iter().chain(&self.ranges[..own]) {
                let end = end.load(Relaxed);
                // A claim waits for the last task's writes, so each takes half of the tasks that are left.
                let claim_end = |first: usize| first + ((end - first) / 2).max(1);
                let claim = |first| (first < end).then(|| claim_end(first));
                while let Ok(first) = next.fetch_update(Relaxed, Relaxed, claim) {
                    (first..claim_end(first)).for_each(task);
                }
            }
        };
        // Unwinding would free what the other threads are still using, or leave them waiting for ever.
        if catch_unwind(AssertUnwindSafe(claim_all)).is_err() {
            std::process::abort();
        }
    }
}

/// Polls for a few microseconds. If `ready` is still false, yields the core and returns false.
fn spin(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_has_run_once_when_run_returns() {
        let mut pool = Pool::new(5).unwrap();
        for count in (0..40).cycle().take(4000) {
            let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            pool.run(count, &|task| _ = runs[task].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
        }
    }

    #[test]
    fn idle_workers_park_and_wake_for_the_next_job() {
        let mut pool = Pool::new(3).unwrap();
        while pool.state.parked.load(SeqCst) < 2 {
            thread::sleep(PARK_AFTER);
        }
        // Only three threads at once can get past this.
        let all_here = std::sync::Barrier::new(3);
        let leaders = AtomicUsize::new(0);
        pool.run(3, &|_| _ = leaders.fetch_add(all_here.wait().is_leader().into(), Relaxed));
        assert_eq!(leaders.into_inner(), 1);
    }
}
