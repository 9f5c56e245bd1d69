//! The CPU time that a server's processes have used. Only Linux tells.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

pub struct CpuClock(Vec<ClockId>);

impl CpuClock {
    /// The clock of the processes that are in `group` now, or that have left it but have `mark` in their environment.
    #[cfg(target_os = "linux")]
    pub(super) fn of(group: u32, mark: &str) -> Option<Self> {
        use nix::unistd::{Pid, getpgid};

        let has_mark = |pid: Pid| {
            std::fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|environment| memchr::memmem::find(&environment, mark.as_bytes()).is_some())
        };
        let folders = std::fs::read_dir("/proc").ok()?.flatten();
        let pids = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
        let ours = pids.filter(|&pid| getpgid(Some(pid)) == Ok(Pid::from_raw(group as i32)) || has_mark(pid));
        Some(Self(ours.filter_map(|pid| ClockId::pid_cpu_clock_id(pid).ok()).collect()))
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn of(_group: u32, _mark: &str) -> Option<Self> {
        None
    }

    /// The time falls when a process ends.
    pub fn read(&self) -> Duration {
        self.0.iter().filter_map(|&clock| clock_gettime(clock).ok()).map(Duration::from).sum()
    }
}
