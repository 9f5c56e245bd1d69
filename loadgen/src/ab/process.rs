//! A user's shell command that cannot outlive us, and nor can anything that it starts.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use reports::text::printable;
use runs::redact;
use tempfile::NamedTempFile;

use crate::bench::new_id;

const WATCHDOG: &str = include_str!("watchdog.sh");
/// The command waits for a line, so that it never runs before its watchdog knows of it.
const GATE: &str = r#"read -r _ && exec sh -c "$1""#;
/// From SIGTERM to SIGKILL.
const GRACE_SECONDS: u32 = 10;
const LAST_LINES: usize = 10;

pub struct Process {
    shell: Child,
    watchdog: Child,
    /// Reads the command's output, from a file that has no name and so cannot be left behind.
    log: File,
    output: Vec<u8>,
}

impl Process {
    /// Starts `command` with `sh`, in `folder` if there is one.
    pub fn start(command: &str, folder: Option<&Path>) -> Result<Self> {
        let unnamed = NamedTempFile::new().context("cannot make a temporary file; check TMPDIR")?;
        let (log, written) = (unnamed.reopen()?, unnamed.into_file());
        let mark = format!("SERVEMARK_PROCESS_{}", new_id());
        let sh = |arguments: &[&str]| {
            let mut sh = Command::new("sh");
            // Ctrl-C must reach neither, or open requests would count as failures.
            sh.arg("-c").args(arguments).stdin(Stdio::piped()).process_group(0);
            sh
        };
        let missing = "cannot start sh; put it on the PATH";
        let watchdog =
            sh(&[WATCHDOG, "watchdog", &mark, &GRACE_SECONDS.to_string()]).stdout(Stdio::null()).spawn();
        let watchdog = watchdog.context(missing)?;
        let mut shell = sh(&[GATE, "sh", command]);
        shell.env(&mark, "1").stdout(written.try_clone()?).stderr(written);
        let shell = shell.current_dir(folder.unwrap_or(Path::new("."))).spawn().context(missing)?;
        let mut process = Self { shell, watchdog, log, output: Vec::new() };
        writeln!(process.watchdog.stdin.as_mut().expect("it is piped"), "{}", process.shell.id())?;
        writeln!(process.shell.stdin.as_mut().expect("it is piped"))?;
        Ok(process)
    }

    /// How the command ended, if it has.
    pub fn ended(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.shell.try_wait()?)
    }

    /// Waits for the command to end by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.shell.wait()?)
    }

    /// All that it has printed.
    pub fn output(&mut self) -> &[u8] {
        // The log only adds detail, so what could be read is enough.
        let _ = self.log.read_to_end(&mut self.output);
        &self.output
    }

    /// Shows the end of its output, which is where a failure says why.
    pub fn show_last_lines(&mut self) {
        let output = String::from_utf8_lossy(self.output());
        let lines: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
        for line in &lines[lines.len().saturating_sub(LAST_LINES)..] {
            eprintln!("  | {:.300}", printable(&redact::text(line)));
        }
    }
}

impl Drop for Process {
    /// Returns once all of it is gone, so that the next server has the port and the GPU to itself.
    fn drop(&mut self) {
        drop(self.watchdog.stdin.take());
        // Either may have ended already, and there is nothing more to do if so.
        let _ = self.shell.wait();
        let _ = self.watchdog.wait();
    }
}
