//! Starts a server from any source: a URL, the built-in engine or a shell command.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use runs::redact;

use super::http::Http;
use super::process::Process;
use super::ready::{DidNotStart, Starting};
use super::{Exporter, LiveServer, Secrets, identity};
use crate::spec::{ServerCommand, ServerSettings, ServerSource};

/// Another process can take a free port before a slow server binds it, so a start is tried this often.
const ATTEMPTS: usize = 3;

impl LiveServer {
    /// Starts the server if it is ours to start, waits until it answers, and asks it what it is.
    pub fn start(source: &ServerSource, settings: &ServerSettings) -> Result<Self> {
        match source {
            ServerSource::Url(url) => Self::reach(url, settings),
            ServerSource::DefaultUrl(url) => Self::reach(url, settings).map_err(|error| {
                let model = settings.model.as_deref().unwrap_or("NAME");
                anyhow!("{error:#}. For the built-in engine, use --engine-args \"--model {model}\"")
            }),
            ServerSource::BuiltIn(arguments) => Self::start_engine(arguments, settings),
            ServerSource::Command(command) => Self::start_command(command, settings),
        }
    }

    fn reach(url: &str, settings: &ServerSettings) -> Result<Self> {
        let mut server =
            Self::when_ready(Starting { http: Some(Http::new(url, settings)?), process: None, settings })?;
        server.inspect_running(settings).map(|()| server)
    }

    fn start_engine(arguments: &[String], settings: &ServerSettings) -> Result<Self> {
        let mut process = Process::program(&engine_command(arguments)?)?;
        // The engine may have to download its model, so it has no time limit.
        match Self::when_ready(Starting {
            http: None,
            process: Some((&mut process, Duration::MAX)),
            settings,
        }) {
            Ok(mut server) => {
                server.inspect_started(process.family(), "", &[]);
                Ok(Self { is_built_in: true, ..server.owning(process) })
            }
            Err(error) if error.is::<DidNotStart>() => {
                bail!("the built-in engine did not start; see its message above, and --engine-args")
            }
            Err(error) => Err(error),
        }
    }

    fn start_command(command: &ServerCommand, settings: &ServerSettings) -> Result<Self> {
        let mut attempts = 1..=ATTEMPTS;
        loop {
            let port = settings.port.map_or_else(free_port, Ok)?;
            let url = settings.host_and_port(port);
            ensure!(
                TcpStream::connect(&url).is_err(),
                "something already listens at {url}; stop it, or leave out --port"
            );
            let mut process = Process::server(command, port)?;
            let http = Some(Http::new(&url, settings)?);
            match Self::when_ready(Starting {
                http,
                process: Some((&mut process, command.startup_timeout)),
                settings,
            }) {
                Ok(mut server) => {
                    server.inspect_started(process.family(), &command.line, process.output());
                    server.info.environment.insert("command".into(), redact::text(&command.line));
                    return Ok(server.owning(process));
                }
                Err(error) => {
                    let output = String::from_utf8_lossy(process.output()).to_lowercase();
                    if !output.contains("address already in use") || attempts.next() == Some(ATTEMPTS) {
                        process.show_last_lines();
                        return Err(error);
                    }
                }
            }
        }
    }

    fn when_ready(starting: Starting) -> Result<Self> {
        let (settings, began) =
            (starting.settings, starting.process.as_ref().map(|(process, _)| process.started));
        let (http, socket) = starting.wait()?;
        let startup_s = began.map(|began| began.elapsed().as_millis() as f64 / 1e3);
        let models = identity::models(&http)?;
        let info = runs::Server { startup_s, ..identity::describe(&http, &models) };
        let exporters =
            settings.metrics_url.iter().map(|url| Exporter::open(url, settings)).collect::<Result<_>>()?;
        Ok(Self {
            http,
            socket,
            models,
            exporters,
            info,
            is_built_in: false,
            has_served: false.into(),
            launch: None,
            processes: None,
            secrets: Secrets::default(),
            process: None,
        })
    }

    fn owning(mut self, process: Process) -> Self {
        self.info.start_id = Some(runs::random_id());
        Self { process: Some(process), ..self }
    }
}

/// Fails if the built-in engine would refuse `arguments`. It loads no model.
pub fn check_engine_arguments(arguments: &[String]) -> Result<()> {
    // The engine reads its flags in order, and stops at the first bad one or at --help.
    let words = engine_command(arguments)?;
    let output = Command::new(&words[0]).args(&words[1..]).arg("--help").output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    let first_line = message.lines().next().unwrap_or_default().trim_start_matches("error: ");
    ensure!(output.status.success(), "the built-in engine refuses its flags: {first_line}");
    Ok(())
}

/// The engine is beside our own executable. It picks a free port, and prints its address once it is ready.
fn engine_command(arguments: &[String]) -> Result<Vec<OsString>> {
    let program = std::env::current_exe()?.canonicalize()?.with_file_name("engine");
    ensure!(
        program.is_file(),
        "{} is missing; install all three commands together, or give --base-url",
        program.display()
    );
    let ours = ["serve", "--port", "0", "--exit-with-parent"].map(OsString::from);
    Ok([program.into()].into_iter().chain(ours).chain(arguments.iter().map(OsString::from)).collect())
}

pub(super) fn free_port() -> Result<u16> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot find a free port; give --port")?;
    Ok(listener.local_addr()?.port())
}
