//! One side's server: started afresh for each run, or someone else's.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use runs::redact;

use super::process::Process;
use crate::bench::new_id;
use crate::cli::flags::TargetFlags;
use crate::target::{self, Target};

const PORT: &str = "{port}";
const POLL: Duration = Duration::from_millis(20);
/// A free port can be taken by another process before a slow server binds it.
const ATTEMPTS: usize = 3;

/// Where a side's server comes from.
#[derive(Clone)]
pub enum Source {
    Url(String),
    Command { line: String, folder: Option<PathBuf> },
}

/// A server that answers. If it is ours, dropping this stops it.
pub struct Serving {
    pub target: Target,
    _process: Option<Process>,
}

/// The error of a server that never answered, or of a version that did not build.
#[derive(Debug)]
pub struct DidNotStart(pub String);

impl Source {
    /// Fails now if we could not know where a command's server listens.
    pub fn check(command: &str, flags: &TargetFlags) -> Result<()> {
        ensure!(
            command.contains(PORT) || flags.port.is_some(),
            "the command {:?} has no {PORT}; put that where its port goes, or give its fixed port with --port",
            redact::text(command)
        );
        Ok(())
    }

    pub fn open(&self, flags: &TargetFlags, patience: Duration) -> Result<Serving> {
        let (line, folder) = match self {
            Self::Url(url) => return Ok(Serving { target: Target::at(url, flags)?, _process: None }),
            Self::Command { line, folder } => (line, folder.as_deref()),
        };
        let mut attempts = 1..=ATTEMPTS;
        let (mut process, url) = loop {
            let port = flags.port.map_or_else(free_port, Ok)?;
            let url = flags.address(port);
            ensure!(
                TcpStream::connect(&url).is_err(),
                "something already listens at {url}; stop it, or leave out --port"
            );
            let mut process = Process::start(&line.replace(PORT, &port.to_string()), folder)?;
            let Some(failure) = wait_until_ready(&mut process, &url, patience)? else { break (process, url) };
            let lost_its_port = String::from_utf8_lossy(process.output()).contains("ddress already in use");
            if !lost_its_port || attempts.next() == Some(ATTEMPTS) {
                process.show_last_lines();
                bail!(DidNotStart(failure));
            }
        };
        let mut target = Target::at(&url, flags)?;
        reports::describe_from_log(&mut target.server, process.output());
        target.server.start_id = Some(new_id());
        target.server.environment.insert("command".into(), redact::text(line));
        Ok(Serving { target, _process: Some(process) })
    }
}

fn free_port() -> Result<u16> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot find a free port; give --port")?;
    Ok(listener.local_addr()?.port())
}

/// Why the server is not ready, if it never was.
fn wait_until_ready(process: &mut Process, url: &str, patience: Duration) -> Result<Option<String>> {
    let start = Instant::now();
    loop {
        let is_ready = TcpStream::connect(url).is_ok() && target::is_healthy(url);
        // Asked second, so that another's answer on a contested port is not taken for ours.
        if let Some(status) = process.ended()? {
            let fix = if status.success() { "keep it in the foreground" } else { "see its output above" };
            return Ok(Some(format!("its command ended ({status}) before it answered; {fix}")));
        }
        if is_ready {
            return Ok(None);
        }
        if start.elapsed() >= patience {
            return Ok(Some(format!(
                "nothing was ready at {url} within {patience:?}; raise --startup-timeout"
            )));
        }
        std::thread::sleep(POLL);
    }
}

impl fmt::Display for DidNotStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DidNotStart {}
