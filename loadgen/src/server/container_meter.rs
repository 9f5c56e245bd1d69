//! The CPU time and memory of a container on another machine, from its cgroup.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use runs::UsageSource;

use super::meter::{Memory, Meter};

const SCRIPT: &str = include_str!("container_meter.sh");

/// One shell in the container answers every question, so that a reading costs the server next to nothing.
pub struct ContainerMeter {
    shell: Child,
    answers: BufReader<ChildStdout>,
}

impl ContainerMeter {
    /// `None` if the container with this `name` has no shell, or does not show its cgroup.
    pub fn open(name: &str) -> Option<Self> {
        let mut docker = Command::new("docker");
        docker.args(["exec", "--interactive", name, "sh", "-c", SCRIPT]);
        let mut shell =
            docker.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let mut meter = Self { answers: BufReader::new(shell.stdout.take()?), shell };
        meter.read()?;
        Some(meter)
    }

    /// The microseconds of CPU time, and the bytes of anonymous and of mapped memory.
    fn read(&mut self) -> Option<[u64; 3]> {
        writeln!(self.shell.stdin.as_mut()?).ok()?;
        let mut line = String::new();
        self.answers.read_line(&mut line).ok()?;
        let numbers: Option<Vec<_>> = line.split_whitespace().map(|word| word.parse().ok()).collect();
        numbers?.try_into().ok()
    }
}

impl Meter for ContainerMeter {
    fn source(&self) -> UsageSource {
        UsageSource::Cgroup
    }

    fn cpu_time(&mut self) -> Option<Duration> {
        let [microseconds, ..] = self.read()?;
        Some(Duration::from_micros(microseconds))
    }

    fn memory(&mut self) -> Option<Memory> {
        let [_, anonymous, mapped] = self.read()?;
        let private_mb = anonymous as f64 / 1e6;
        Some(Memory {
            resident_mb: private_mb + mapped as f64 / 1e6,
            private_mb: vec![("the container".into(), private_mb)],
        })
    }

    fn period(&self) -> Duration {
        Duration::from_secs(1)
    }
}

impl Drop for ContainerMeter {
    /// Waiting closes the shell's stdin, which ends it.
    fn drop(&mut self) {
        let _ = self.shell.wait();
    }
}
