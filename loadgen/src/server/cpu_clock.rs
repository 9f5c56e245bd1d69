//! The CPU time that a server's processes have used. Only Linux tells.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::procfs::Pid;

pub struct CpuClock(Vec<ClockId>);

impl CpuClock {
    #[cfg(target_os = "linux")]
    pub(super) fn of(pids: &[Pid]) -> Option<Self> {
        let clock = |pid: &Pid| ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid.0 as i32)).ok();
        Some(Self(pids.iter().filter_map(clock).collect()))
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn of(_pids: &[Pid]) -> Option<Self> {
        None
    }

    /// The time falls when a process ends.
    pub fn read(&self) -> Duration {
        self.0.iter().filter_map(|&clock| clock_gettime(clock).ok()).map(Duration::from).sum()
    }
}
