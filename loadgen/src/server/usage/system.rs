//! The system calls that only Linux has.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::time::ClockId;

use crate::server::procfs::Pid;

/// The CPU time of a process, with that of its threads that have ended.
pub fn cpu_time(pid: Pid) -> Option<Duration> {
    Some(ClockId::pid_cpu_clock_id(raw(pid)).ok()?.now().ok()?.into())
}

pub fn set_affinity(thread: Pid, cpus: &BTreeSet<u32>) -> nix::Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu as usize)?;
    }
    sched_setaffinity(raw(thread), &set)
}

/// Asks the kernel to drop the cached pages of a file. Those that a process has mapped stay.
pub fn evict_from_page_cache(path: &Path) -> std::io::Result<()> {
    let file = File::open(path)?;
    // The kernel keeps a page that has not reached the disk.
    file.sync_data()?;
    Ok(posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
}

fn raw(pid: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(pid.0 as i32)
}
