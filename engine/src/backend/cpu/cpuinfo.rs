//! What Linux says about the CPU.

use std::sync::LazyLock;

static TEXT: LazyLock<String> =
    LazyLock::new(|| std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default());

/// The first line of `/proc/cpuinfo` that starts with `name`. It is empty if there is none.
pub fn line(name: &str) -> &'static str {
    TEXT.lines().find(|line| line.starts_with(name)).unwrap_or_default()
}
