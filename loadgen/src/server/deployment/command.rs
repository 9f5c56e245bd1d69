//! A server that a shell command starts, and that stays in the foreground.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use formats::tell;
use runs::redact;

use super::{Abilities, Deployment, fingerprint, leftovers};
use crate::server::emulation::Hook;
use crate::server::http::Http;
use crate::server::instance::Instance;
use crate::server::process::{Process, free_port};
use crate::server::ready::Starting;
use crate::server::{Launch, LiveServer};
use crate::spec::{ServerCommand, ServerSettings};

/// Another process can take a free port before a slow server binds it, so a start is tried this often.
const ATTEMPTS: usize = 3;
/// How long a port may stay open after its command has ended, as that of a container does while Docker removes it.
const CLOSING_TIME: Duration = Duration::from_secs(10);

/// The command of a server that has answered at `address`.
struct Running {
    process: Process,
    address: SocketAddr,
}

impl Deployment for ServerCommand {
    fn start(&self, settings: &ServerSettings) -> Result<LiveServer> {
        leftovers::check_none()?;
        let mut attempt = 1;
        loop {
            let port = settings.port.map_or_else(free_port, Ok)?;
            let url = settings.host_and_port(port);
            ensure!(
                TcpStream::connect(&url).is_err(),
                "something already listens at {url}; stop it, or leave out --port"
            );
            let hook = Hook::new(settings)?;
            let mut process =
                Process::server(&Hook::added_to(hook.as_ref(), self)?, port, &settings.default_variables)?;
            let http = Some(Http::new(&url, settings)?);
            let starting =
                Starting { http, instance: Some((&mut process, self.patience.startup_timeout)), settings };
            let error = match LiveServer::when_ready(starting) {
                Ok(mut server) => {
                    server.inspect_started(process.family(), &self.line, process.output());
                    server.info.environment.insert("command".into(), redact::command(&self.line));
                    server.settle_for(self.patience.settle_time);
                    let server = server.emulated_by(hook).inspect_err(|_| process.show_last_lines())?;
                    let address = server.socket;
                    return Ok(server.owning(Running { process, address }));
                }
                Err(error) => hook.iter().try_for_each(Hook::check).err().unwrap_or(error),
            };
            let output = String::from_utf8_lossy(process.output()).to_lowercase();
            if !output.contains("address already in use") || attempt == ATTEMPTS {
                process.show_last_lines();
                return Err(error);
            }
            attempt += 1;
        }
    }

    fn start_changed(
        &self,
        launch: &Launch,
        timeout: Duration,
        settings: &ServerSettings,
    ) -> Result<LiveServer> {
        launch.command(self.patience.starting_within(timeout))?.start(settings)
    }

    fn abilities(&self) -> Abilities {
        Abilities { can_change: true, can_run_beside_others: true, can_emulate_gpu: true }
    }

    fn command(&self) -> Option<ServerCommand> {
        Some(self.clone())
    }

    fn fingerprint(&self, _settings: &ServerSettings) -> String {
        fingerprint::of_commands(&[&self.line])
    }
}

impl Instance for Running {
    fn started_at(&self) -> Instant {
        self.process.started
    }

    fn failure(&mut self) -> Result<Option<String>> {
        self.process.failure()
    }

    fn log(&mut self) -> &[u8] {
        self.process.output()
    }
}

impl Drop for Running {
    /// A script may hand its server to a daemon, and end only once that server is healthy.
    fn drop(&mut self) {
        self.process.stop();
        let stopped = Instant::now();
        while TcpStream::connect_timeout(&self.address, Duration::from_secs(1)).is_ok() {
            if stopped.elapsed() > CLOSING_TIME {
                tell!(
                    "warning: the server at {} outlived its command. Remove it, and give a launcher that detaches as \
                     --up-cmd and --down-cmd",
                    self.address
                );
                leftovers::note(format!("the server at {}", self.address));
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}
