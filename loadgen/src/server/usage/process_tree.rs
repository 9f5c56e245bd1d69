//! All the processes of a server on this machine, with those that it starts later.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use runs::{UsageSource, redact};

use super::system;
use super::threads::ThreadTimes;
use crate::server::meter::{Memory, Meter, QUIET_CORES};
use crate::server::procfs::{self, Pid};

/// Finding new processes reads all of `/proc`, so a sample of the memory does that only this often.
const RESCAN_PERIOD: Duration = Duration::from_secs(2);
/// The kernel adds to a running thread's CPU time only at its ticks, so a reading of it takes this long.
const READING: Duration = Duration::from_millis(10);
/// A process that computes on a GPU or another accelerator has a device open whose path begins with one of these.
const GPU_DEVICES: [&str; 5] = ["/dev/nvidia-uvm", "/dev/kfd", "/dev/dri/render", "/dev/accel", "/dev/dxg"];

pub struct ProcessTree {
    members: Vec<Pid>,
    scanned: Instant,
}

/// While it lives, a server's threads run only on the cores that they were given.
pub struct Pinned {
    tree: ProcessTree,
    before: BTreeMap<u32, BTreeSet<u32>>,
}

impl ProcessTree {
    pub fn new(members: Vec<Pid>) -> Self {
        Self { members: procfs::with_descendants(&members), scanned: Instant::now() }
    }

    pub fn uses_gpu(&self) -> bool {
        let is_gpu =
            |file: PathBuf| GPU_DEVICES.iter().any(|device| file.to_string_lossy().starts_with(device));
        self.members.iter().any(|pid| pid.open_files().any(is_gpu))
    }

    pub fn mapped_files(&self) -> BTreeSet<PathBuf> {
        self.members.iter().flat_map(|pid| pid.mapped_files()).collect()
    }

    /// The cores that its busiest process may use. A launcher that only waits for that process may have others.
    pub fn cpus(&self) -> BTreeSet<u32> {
        let busiest = self.members.iter().max_by_key(|&&pid| system::cpu_time(pid));
        busiest.map(|pid| pid.cpus()).unwrap_or_default()
    }

    pub fn thread_times(&self) -> ThreadTimes {
        ThreadTimes::read(self.threads())
    }

    /// Confines its threads to `cpus`. The `busy` threads that worked most in `times` each get one of those cores,
    /// in turn, so that two servers which are pinned alike are placed alike.
    pub fn pin(&self, cpus: &BTreeSet<u32>, times: &ThreadTimes, busy: usize) -> Result<Pinned> {
        let own_cpu: BTreeMap<_, _> = times.busiest(busy).into_iter().zip(cpus.iter().cycle()).collect();
        let mut pinned = Pinned { tree: Self::new(self.members.clone()), before: BTreeMap::new() };
        for thread in pinned.tree.threads() {
            pinned.before.insert(thread.0, thread.own_cpus());
            let allowed = own_cpu.get(&thread.0).map_or_else(|| cpus.clone(), |&&cpu| [cpu].into());
            match system::set_affinity(thread, &allowed) {
                // The thread has just ended.
                Err(Errno::ESRCH) => {}
                set => {
                    set.context("cannot choose the cores of the server's threads; run as the server's user")?
                }
            }
        }
        Ok(pinned)
    }

    fn threads(&self) -> impl Iterator<Item = Pid> + '_ {
        self.members.iter().flat_map(|pid| pid.threads())
    }

    fn rescan(&mut self) {
        *self = Self::new(std::mem::take(&mut self.members));
    }

    fn cpu_time_of_members(&self) -> Duration {
        let with_ended_children =
            |&pid: &Pid| Some(system::cpu_time(pid)? + pid.cpu_time_of_ended_children());
        self.members.iter().filter_map(with_ended_children).sum()
    }
}

impl Meter for ProcessTree {
    fn source(&self) -> UsageSource {
        UsageSource::Processes
    }

    fn cpu_time(&mut self) -> Option<Duration> {
        self.rescan();
        if self.members.is_empty() { None } else { Some(self.cpu_time_of_members()) }
    }

    /// It reads `status`, since `smaps_rollup` walks the server's page tables and holds a lock of the server's meanwhile.
    fn memory(&mut self) -> Option<Memory> {
        if self.scanned.elapsed() > RESCAN_PERIOD {
            self.rescan();
        }
        let mut private_mb = Vec::new();
        // The processes of a server map mostly the same libraries, weights and queues, so those count once.
        let mut shared_mb: f64 = 0.0;
        for (pid, memory) in self.members.iter().filter_map(|&pid| Some((pid, pid.memory()?))) {
            private_mb.push((redact::name(&pid.name()), memory.private_mb));
            shared_mb = shared_mb.max(memory.shared_mb);
        }
        let resident_mb = private_mb.iter().map(|(_, mb)| *mb).reduce(|a, b| a + b)? + shared_mb;
        Some(Memory { resident_mb, private_mb })
    }

    fn period(&self) -> Duration {
        Duration::from_millis(100)
    }

    fn is_quiet(&mut self) -> bool {
        let start = Instant::now();
        let before = self.cpu_time_of_members();
        std::thread::sleep(READING);
        let cores = self.cpu_time_of_members().saturating_sub(before).div_duration_f64(start.elapsed());
        // On a busy machine, a thread that has work may have waited for a core all that time.
        cores < QUIET_CORES && !self.threads().any(Pid::is_runnable)
    }
}

impl Drop for Pinned {
    /// A thread that began meanwhile gets every core that any thread had.
    fn drop(&mut self) {
        let all_cpus = self.before.values().flatten().copied().collect();
        self.tree.rescan();
        for thread in self.tree.threads() {
            // This fails only for a thread that has ended.
            let _ = system::set_affinity(thread, self.before.get(&thread.0).unwrap_or(&all_cpus));
        }
    }
}
