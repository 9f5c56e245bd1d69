//! A server that a shell command starts, and that stays in the foreground.

use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use runs::redact;

use super::{Abilities, Deployment, fingerprint};
use crate::server::emulation::Hook;
use crate::server::http::Http;
use crate::server::process::{Process, free_port};
use crate::server::ready::Starting;
use crate::server::{Launch, LiveServer};
use crate::spec::{ServerCommand, ServerSettings};

/// Another process can take a free port before a slow server binds it, so a start is tried this often.
const ATTEMPTS: usize = 3;

impl Deployment for ServerCommand {
    fn start(&self, settings: &ServerSettings) -> Result<LiveServer> {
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
                    return Ok(server.owning(process));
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

    fn fingerprint(&self, _settings: &ServerSettings) -> String {
        fingerprint::of_commands(&[&self.line])
    }
}
