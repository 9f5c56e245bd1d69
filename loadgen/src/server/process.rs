//! A child process that cannot outlive us, and nor can anything that it starts.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use formats::tell;
use jiff::Timestamp;
use nix::sys::signal::{Signal, kill};
use runs::redact;
use socket2::{Domain, Socket, Type};
use tempfile::NamedTempFile;

use super::procfs::{self, Pid};
use crate::spec::{PORT_PLACEHOLDER, ServerCommand};

/// How the name of the variable begins that marks a command's processes.
pub const MARK_PREFIX: &str = "SERVEMARK_PROCESS_";
const WATCHDOG: &str = include_str!("watchdog.sh");
/// The launcher waits for a line on stdin, so that the command never runs before its watchdog knows of it.
const LAUNCHER: &str = r#"read -r _ && exec "$@""#;
/// The time from SIGTERM to SIGKILL, for a server and for any other command.
const SERVER_GRACE: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(10);
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(600);
/// The watchdog of a deployment has our process id in this variable, so that its files outlast it.
pub const TEARDOWN_VARIABLE: &str = "SERVEMARK_TEARDOWN_FOR";
const LAST_LINES: usize = 10;

pub struct Process {
    pub started: Instant,
    child: Child,
    watchdog: Child,
    /// The name of a variable that all the command's descendants inherit.
    mark: String,
    /// The command's output, in a file that has no name and so cannot be left behind.
    log: File,
    output: Vec<u8>,
}

/// How to remove what a command has deployed.
pub struct Teardown<'a> {
    pub line: &'a str,
    pub timeout: Option<Duration>,
    /// What is still up if it fails, such as "The container x".
    pub subject: &'a str,
}

/// What the watchdog does when the command is to end.
enum Stop<'a> {
    Signal {
        grace: Duration,
    },
    /// The same, and then it removes the containers that the command has left to Docker.
    Server {
        grace: Duration,
    },
    Teardown(Teardown<'a>, &'a Path),
}

impl Process {
    /// Starts a shell command that may detach. The `teardown` runs in the same folder, however we end.
    pub fn deploying(line: &str, folder: Option<&Path>, teardown: Teardown) -> Result<Self> {
        let folder = folder.unwrap_or(Path::new("."));
        // A command that asks a question must not wait for an answer.
        let line = format!("exec </dev/null\n{line}");
        Self::start(&["/bin/sh", "-c", &line], Stop::Teardown(teardown, folder), |command, log| {
            command.current_dir(folder).stderr(log);
        })
    }

    /// Starts a user's shell command, in `folder` if there is one. Its stdout and stderr go to the log.
    pub fn shell(line: &str, folder: Option<&Path>) -> Result<Self> {
        Self::start(&["sh", "-c", line], Stop::Signal { grace: GRACE }, |command, log| {
            command.current_dir(folder.unwrap_or(Path::new("."))).stderr(log);
        })
    }

    /// Starts a server's command, with `port` for its placeholder. It gets those `default_variables` that it lacks.
    pub fn server(
        ServerCommand { line, folder, variables, patience }: &ServerCommand,
        port: u16,
        default_variables: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let fill = |text: &str| text.replace(PORT_PLACEHOLDER, &port.to_string());
        let stop = Stop::Server { grace: patience.stop_timeout.unwrap_or(SERVER_GRACE) };
        Self::start(&["/bin/sh", "-c", &fill(line)], stop, |command, log| {
            command.current_dir(folder.as_deref().unwrap_or(Path::new("."))).stderr(log);
            command.env_clear().envs(default_variables);
            match variables {
                Some(variables) => command.envs(variables.iter().map(|(name, value)| (name, fill(value)))),
                None => command.envs(std::env::vars_os()),
            };
        })
    }

    /// Starts a program with its arguments. Its stdout goes to the log, and its stderr is ours.
    pub fn program(words: &[impl AsRef<OsStr>]) -> Result<Self> {
        Self::start(words, Stop::Signal { grace: GRACE }, |_, _| {})
    }

    fn start(
        words: &[impl AsRef<OsStr>],
        stop: Stop,
        configure: impl FnOnce(&mut Command, File),
    ) -> Result<Self> {
        let unnamed = NamedTempFile::new().context("cannot make a temporary file; check TMPDIR")?;
        let (log, written) = (unnamed.reopen()?, unnamed.into_file());
        let mark = format!("{MARK_PREFIX}{}", runs::random_id());
        let sh = |arguments: &[&str]| {
            let mut sh = Command::new("/bin/sh");
            // Ctrl-C must not reach the server before the run has stopped, or open requests would fail.
            sh.arg("-c").args(arguments).stdin(Stdio::piped()).process_group(0);
            sh
        };
        let seconds = |time: Duration| time.as_secs_f64().ceil().to_string();
        let mut watchdog = sh(&[WATCHDOG, "watchdog", &mark]);
        match stop {
            Stop::Signal { grace } => watchdog.arg(seconds(grace)),
            Stop::Server { grace } => watchdog
                .arg(seconds(grace))
                .env("SERVEMARK_SERVER_SINCE", Timestamp::now().as_second().to_string()),
            Stop::Teardown(Teardown { line, timeout, subject }, folder) => {
                let advice =
                    format!("{subject} may still be up. To remove it, run: {}", redact::for_terminal(line));
                watchdog.args([
                    &seconds(GRACE),
                    line,
                    &seconds(timeout.unwrap_or(TEARDOWN_TIMEOUT)),
                    &advice,
                ]);
                watchdog.current_dir(folder).env(TEARDOWN_VARIABLE, std::process::id().to_string())
            }
        };
        let watchdog = watchdog.stdout(written.try_clone()?).spawn().context("cannot start /bin/sh")?;
        let mut command = sh(&[LAUNCHER, "sh"]);
        command.args(words).stdout(written.try_clone()?);
        configure(&mut command, written);
        let child = command.env(&mark, "1").spawn().context("cannot start /bin/sh")?;
        let mut process = Self { started: Instant::now(), child, watchdog, mark, log, output: Vec::new() };
        writeln!(process.watchdog.stdin.as_mut().expect("stdin is piped"), "{}", process.child.id())?;
        writeln!(process.child.stdin.as_mut().expect("stdin is piped"))?;
        Ok(process)
    }

    /// The command's processes as they are now, the oldest first.
    pub fn family(&self) -> Vec<Pid> {
        procfs::family(self.child.id(), &self.mark)
    }

    /// Sends SIGINT to the command, unless it has ended.
    pub fn interrupt(&mut self) -> Result<()> {
        if self.exit_status()?.is_none() {
            kill(nix::unistd::Pid::from_raw(self.child.id() as i32), Signal::SIGINT)?;
        }
        Ok(())
    }

    /// Waits for the command to end by itself, and returns `None` if it has not after `timeout`.
    pub fn wait_at_most(&mut self, timeout: Duration) -> Result<Option<ExitStatus>> {
        let began = Instant::now();
        while self.exit_status()?.is_none() && began.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.exit_status()
    }

    /// How the command ended, if it has.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Waits for the command to end by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait()?)
    }

    /// Ends the command, and returns whether its teardown, if it has one, succeeded. Every process is then gone, so that
    /// the next server has the port and the GPU to itself.
    pub fn stop(&mut self) -> bool {
        drop(self.watchdog.stdin.take());
        // Waiting fails only for a process that has already been reaped.
        let _ = self.child.wait();
        self.watchdog.wait().is_ok_and(|status| status.success())
    }

    /// All that the command has written to the log.
    pub fn output(&mut self) -> &[u8] {
        // The log only adds detail, so what could be read is enough.
        let _ = self.log.read_to_end(&mut self.output);
        &self.output
    }

    /// Shows the end of the log, which is where a failure says why.
    pub fn show_last_lines(&mut self) {
        show_last_lines(self.output());
    }
}

pub fn show_last_lines(log: &[u8]) {
    let log = String::from_utf8_lossy(log);
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    for line in &lines[lines.len().saturating_sub(LAST_LINES)..] {
        tell!("  | {:.300}", redact::for_terminal(line));
    }
}

/// A port of the loopback address that nothing listens on.
pub fn free_port() -> Result<u16> {
    let (_, address) = bound_socket().context("cannot find a free port; give --port")?;
    Ok(address.port())
}

/// The socket does not listen. A process that another thread is starting holds a copy of it for a moment, and would
/// then pass for a server at that port.
fn bound_socket() -> Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    let address = socket.local_addr()?.as_socket().context("the socket has no IP address")?;
    Ok((socket, address))
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

#[test]
fn a_free_port_refuses_connections_while_the_socket_that_found_it_is_still_open() {
    let (_socket, address) = bound_socket().unwrap();
    let error = std::net::TcpStream::connect(address).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);
}
