//! What keeps a server running that we started.

use std::time::Instant;

use anyhow::Result;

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
        let fix = if status.success() {
            "whatever it left to a daemon is still running. Give a launcher that detaches as --up-cmd and --down-cmd, use \
             --image, or keep it in the foreground"
        } else {
            "see its output above"
        };
        Ok(Some(format!("its command ended ({status}) before it answered; {fix}")))
    }

    fn log(&mut self) -> &[u8] {
        self.output()
    }
}
