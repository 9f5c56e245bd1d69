//! Stands in for `system.rs` on a system other than Linux, where no server has a process tree.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use crate::server::procfs::Pid;

pub fn cpu_time(_pid: Pid) -> Option<Duration> {
    None
}

pub fn set_affinity(_thread: Pid, _cpus: &BTreeSet<u32>) -> nix::Result<()> {
    Err(nix::errno::Errno::ENOSYS)
}

pub fn evict_from_page_cache(_path: &Path) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
