//! What keeps a server running that we started.

use std::process::ExitStatus;
use std::time::Instant;

use anyhow::Result;

use super::cpu_clock::CpuClock;
use super::process::Process;

/// A server that we started, be it a process or anything else. Dropping it stops the server.
pub trait Instance: Send + Sync {
    fn started_at(&self) -> Instant;

    /// How the server ended, if it has.
    fn ending(&mut self) -> Result<Option<ExitStatus>>;

    /// All that the server has printed.
    fn log(&mut self) -> &[u8];

    /// The clock of the server's CPU time, if that can be read.
    fn cpu_clock(&self) -> Option<CpuClock>;
}

impl Instance for Process {
    fn started_at(&self) -> Instant {
        self.started
    }

    fn ending(&mut self) -> Result<Option<ExitStatus>> {
        self.exit_status()
    }

    fn log(&mut self) -> &[u8] {
        self.output()
    }

    fn cpu_clock(&self) -> Option<CpuClock> {
        CpuClock::of(&self.family())
    }
}
