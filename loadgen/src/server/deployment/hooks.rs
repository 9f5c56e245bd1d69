//! A server that one shell command deploys and another removes, such as a Compose stack or a Helm release.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use formats::tell;
use runs::redact;

use super::leftovers;
use crate::interrupt::{self, Deferred};
use crate::server::LiveServer;
use crate::server::http::Http;
use crate::server::instance::Instance;
use crate::server::process::{Process, Teardown, free_port, show_last_lines};
use crate::server::ready::{REQUESTS_IN_A_ROW, Starting, WORKERS, reaches_a_worker};
use crate::spec::{Hooks, PORT_PLACEHOLDER, ServerSettings};

/// A command that still runs this long after its server became healthy is taken to stay in the foreground.
const FOREGROUND_AFTER: Duration = Duration::from_secs(60);
/// How long an address may go on answering after the teardown, unless `--stop-timeout` says otherwise.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(250);

struct Deployed {
    hooks: Hooks,
    up: Process,
    /// The run of the ready command that has not ended yet.
    check: Option<Process>,
    has_passed_check: bool,
    healthy_since: Option<Instant>,
    has_answered: bool,
    http: Http,
    settings: ServerSettings,
    /// Ctrl-C waits for the teardown.
    _deferred: Deferred,
}

pub fn start(hooks: &Hooks, settings: &ServerSettings) -> Result<LiveServer> {
    leftovers::check_none()?;
    let port = settings.port.map_or_else(free_port, Ok)?;
    let filled = hooks.filled(|text| text.replace(PORT_PLACEHOLDER, &port.to_string()), hooks.folder.clone());
    let url = filled.url.clone().unwrap_or_else(|| settings.host_and_port(port));
    let http = Http::new(&url, settings)?;
    // Whatever replies from now on is of this start. And the teardown must not remove what somebody else deployed.
    ensure!(
        filled.url.is_some() || TcpStream::connect(&url).is_err(),
        "something already listens at {url}; stop it, or leave out --port"
    );
    ensure!(
        is_silent(&http, settings),
        "a server already replies at {}, and could be taken for the new version; if it may go, remove it with: {}",
        http.address.public(),
        redact::for_terminal(&filled.down)
    );

    let deferred = Deferred::begin();
    let subject = format!("The deployment at {}", http.address.public());
    let teardown = Teardown { line: &filled.down, timeout: hooks.patience.stop_timeout, subject: &subject };
    let mut deployed = Deployed {
        up: Process::deploying(&filled.up, filled.folder.as_deref(), teardown)?,
        hooks: filled,
        check: None,
        has_passed_check: false,
        healthy_since: None,
        has_answered: false,
        http: Http::new(&url, settings)?,
        settings: settings.clone(),
        _deferred: deferred,
    };
    let instance = Some((&mut deployed as &mut dyn Instance, hooks.patience.startup_timeout));
    let mut server = match LiveServer::when_ready(Starting { http: Some(http), instance, settings }) {
        Ok(server) => server,
        Err(error) => {
            if !interrupt::requested() {
                deployed.up.show_last_lines();
            }
            return Err(error);
        }
    };
    deployed.has_answered = true;
    server.take_snapshot(&hooks.up, &[]);
    server.info.environment.insert("command".into(), redact::command(&hooks.up));
    server.info.environment.insert("deployment".into(), "hooks".into());
    server.settle_for(hooks.patience.settle_time);
    server.warming.get_or_insert_default().may_have_workers = true;
    Ok(server.owning(deployed))
}

fn is_silent(http: &Http, settings: &ServerSettings) -> bool {
    // A gateway that asks for a key, or redirects, does so whether or not anything is behind it.
    let is_turned_away = || {
        let listed = http.call(reqwest::Method::GET, http.address.in_api("/models"));
        listed.is_ok_and(|(status, _)| status.is_redirection() || [401, 403].contains(&status.as_u16()))
    };
    (0..REQUESTS_IN_A_ROW).all(|_| !reaches_a_worker(http, settings)) || is_turned_away()
}

impl Deployed {
    /// Runs the ready command again and again, without waiting for it. Returns whether it has exited 0.
    fn passes_check(&mut self) -> Result<bool> {
        let Some(line) = self.hooks.ready.as_ref().filter(|_| !self.has_passed_check) else {
            return Ok(true);
        };
        let mut check = match self.check.take() {
            Some(check) => check,
            None => Process::shell(line, self.hooks.folder.as_deref())?,
        };
        match check.wait_at_most(PAUSE)? {
            Some(status) if status.success() => self.has_passed_check = true,
            Some(_) => std::thread::sleep(PAUSE),
            None => self.check = Some(check),
        }
        Ok(self.has_passed_check)
    }

    /// A teardown may return while its servers still drain. Returns whether the address fell silent.
    fn wait_until_silent(&self) -> bool {
        let began = Instant::now();
        while !is_silent(&self.http, &self.settings) {
            if began.elapsed() > self.hooks.patience.stop_timeout.unwrap_or(DRAIN_TIMEOUT) {
                return false;
            }
            std::thread::sleep(PAUSE);
        }
        true
    }
}

impl Instance for Deployed {
    fn started_at(&self) -> Instant {
        self.up.started
    }

    fn failure(&mut self) -> Result<Option<String>> {
        let failed = self.up.exit_status()?.filter(|status| !status.success());
        Ok(failed.map(|status| format!("--up-cmd failed ({status}); see its output above")))
    }

    fn awaits(&mut self, http: &Http) -> Result<Option<&'static str>> {
        if self.up.exit_status()?.is_none()
            && self.healthy_since.get_or_insert_with(Instant::now).elapsed() < FOREGROUND_AFTER
        {
            return Ok(Some("--up-cmd to end"));
        }
        if !self.passes_check()? {
            return Ok(Some("--ready-cmd to exit 0"));
        }
        let all_reply = (0..REQUESTS_IN_A_ROW).all(|_| reaches_a_worker(http, &self.settings));
        Ok(if all_reply { None } else { Some(WORKERS) })
    }

    fn log(&mut self) -> &[u8] {
        self.up.output()
    }
}

impl Drop for Deployed {
    fn drop(&mut self) {
        let address = self.http.address.public();
        if interrupt::requested() {
            tell!("Removing the deployment at {address}");
        }
        let printed = self.up.output().len();
        let is_down = if self.up.stop() {
            let is_silent = self.wait_until_silent();
            if !is_silent {
                tell!(
                    "warning: {address} still replies after --down-cmd. Correct that command, or raise --stop-timeout"
                );
            }
            is_silent
        } else {
            show_last_lines(&self.up.output()[printed..]);
            // The teardown of a deployment that never came up often fails, for want of anything to remove.
            !self.has_answered && is_silent(&self.http, &self.settings)
        };
        if !is_down {
            leftovers::note(format!("the deployment at {address}"));
        }
    }
}
