//! What keeps a server running that we started.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::http::Http;
use super::meter::Meter;
use super::process::Process;

/// A server that we started, be it a process or anything else. Dropping it stops the server.
pub trait Instance: Send + Sync {
    fn started_at(&self) -> Instant;

    /// Why the server will never answer, and what to do about it, if it has ended.
    fn failure(&mut self) -> Result<Option<String>>;

    /// What else must happen before a healthy server counts as ready, if anything. It completes "waiting for".
    fn awaits(&mut self, _http: &Http) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// All that the server has printed.
    fn log(&mut self) -> &[u8];

    /// The source of the server's CPU time and memory, if that is not its process tree on this machine.
    fn meter(&self) -> Option<Box<dyn Meter>> {
        None
    }
}

impl Instance for Process {
    fn started_at(&self) -> Instant {
        self.started
    }

    fn failure(&mut self) -> Result<Option<String>> {
        let Some(status) = self.exit_status()? else { return Ok(None) };
        // This error is not that of a failed start, since each new try could leave one more server behind.
        ensure!(
            !status.success(),
            "its command ended ({status}) before it answered. Its processes are ended, and on Linux a container whose id \
             it printed, but anything else that it deployed is still up. Give a launcher that detaches as --up-cmd and \
             --down-cmd, use --image, or keep it in the foreground"
        );
        Ok(Some(format!("its command ended ({status}) before it answered; see its output above")))
    }

    fn log(&mut self) -> &[u8] {
        self.output()
    }
}
