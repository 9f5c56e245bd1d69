//! The machine that the client runs on.

use std::fs::read_to_string;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rand::TryRngCore;
use runs::Machine;

pub fn describe() -> Machine {
    let field = |file: &str, name: &str| {
        let text = read_to_string(file).ok()?;
        let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
        Some(value.trim().to_owned())
    };
    let kib = field("/proc/meminfo", "MemTotal")
        .and_then(|total| total.trim_end_matches(" kB").parse::<f64>().ok());
    let system = nix::sys::utsname::uname().ok();
    Machine {
        hostname: system.map(|system| system.nodename().to_string_lossy().into()),
        cpu: field("/proc/cpuinfo", "model name"),
        cores: Some(cores()),
        memory_gib: kib.map(|kib| (kib / f64::from(1 << 20) * 10.0).round() / 10.0),
        os: system
            .map(|s| [s.sysname(), s.release(), s.machine()].map(|part| part.to_string_lossy()).join(" ")),
    }
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A seed from the system's randomness. It is small enough for any JSON reader to keep exact.
pub fn random_seed() -> u64 {
    rand::rngs::OsRng.try_next_u64().expect("the system has random numbers") >> 11
}

/// Each open request takes a file, and the usual limit of 1024 would cap the load. If the limit
/// cannot be raised, the requests past it fail with a cause of their own.
pub fn raise_open_file_limit() {
    // macOS reports no hard limit, and refuses anything above this.
    const MACOS_MAX: u64 = 10_240;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let raise = |limit| setrlimit(Resource::RLIMIT_NOFILE, limit, hard);
        let _ = raise(hard).or_else(|_| raise(soft.max(MACOS_MAX)));
    }
}

/// Does `work` with transparent huge pages turned off. Each open stream has buffers that it hardly touches, which take
/// no memory on small pages. A child would inherit the setting, so `work` must start none.
pub fn without_huge_pages<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_os = "linux")]
    if nix::sys::prctl::get_thp_disable() == Ok(false) && nix::sys::prctl::set_thp_disable(true).is_ok() {
        let result = work();
        let _ = nix::sys::prctl::set_thp_disable(false);
        return result;
    }
    work()
}
