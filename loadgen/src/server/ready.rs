//! Waits until a server answers, whether it was already running or we started it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use formats::tell;
use reqwest::StatusCode;
use serde_json::Value;

use super::http::Http;
use super::instance::Instance;
use crate::interrupt::{self, Interrupted};
use crate::spec::ServerSettings;

/// How long a server that was already running may say that it is loading, unless a flag says otherwise.
const LOADING_TIMEOUT: Duration = Duration::from_secs(600);
/// The pause between two attempts grows from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(200));

/// The error of a server that we started and that never answered, or of a version that did not build.
#[derive(Debug)]
pub struct DidNotStart(pub String);

/// A server that may not be ready yet.
pub struct Starting<'a> {
    /// This is `None` for the built-in engine, until it has printed its address.
    pub http: Option<Http>,
    /// What runs the server and how long it may take to start, if we started it.
    pub instance: Option<(&'a mut dyn Instance, Duration)>,
    pub settings: &'a ServerSettings,
}

enum State {
    Ready(SocketAddr),
    Loading,
    Unreachable(String),
}

impl Starting<'_> {
    /// Returns a client for the server, and the socket address at which it answered.
    pub fn wait(mut self) -> Result<(Http, SocketAddr)> {
        let start = Instant::now();
        let mut has_told = self.instance.is_some();
        loop {
            let state = self.state()?;
            // The process is checked second, so that another program on a contested port is not taken for it.
            if let Some((instance, _)) = &mut self.instance
                && let Some(status) = instance.ending()?
            {
                let fix = if status.success() { "keep it in the foreground" } else { "see its output above" };
                bail!(DidNotStart(format!("its command ended ({status}) before it answered; {fix}")));
            }
            if let State::Ready(socket) = state {
                return Ok((self.http.expect("a ready server has an address"), socket));
            }
            if interrupt::requested() {
                bail!(Interrupted);
            }
            self.check_time(&state, start.elapsed())?;
            if matches!(state, State::Loading) && !std::mem::replace(&mut has_told, true) {
                tell!("Waiting for {}, whose /health says 503", self.url());
            }
            std::thread::sleep((start.elapsed() / 50).clamp(PAUSES.0, PAUSES.1));
        }
    }

    fn state(&mut self) -> Result<State> {
        if let (None, Some((instance, _))) = (&self.http, &mut self.instance) {
            let line: Value = serde_json::from_slice(instance.log()).unwrap_or_default();
            self.http = line["url"].as_str().map(|url| Http::new(url, self.settings)).transpose()?;
        }
        let Some(http) = &self.http else { return Ok(State::Loading) };
        let socket = match http.reach() {
            Ok(socket) => socket,
            Err(error) => return Ok(State::Unreachable(error.to_string())),
        };
        // A server with no `/health` answers 404. One that we started gets until its timeout to stop failing,
        // but another's errors are for the requests that follow to explain.
        Ok(match http.health() {
            Some(StatusCode::SERVICE_UNAVAILABLE) => State::Loading,
            health if self.instance.is_some() && health.is_none_or(|status| status.is_server_error()) => {
                State::Loading
            }
            _ => State::Ready(socket),
        })
    }

    /// Fails if the server may not stay in `state` any longer.
    fn check_time(&self, state: &State, elapsed: Duration) -> Result<()> {
        let (url, asked) = (self.url(), self.settings.ready_check_timeout_sec);
        match (&self.instance, state) {
            (Some((_, timeout)), _) if elapsed >= *timeout => {
                bail!(DidNotStart(format!(
                    "nothing was ready at {url} within {timeout:?}; raise --startup-timeout"
                )))
            }
            (None, State::Loading) if elapsed >= asked.unwrap_or(LOADING_TIMEOUT) => {
                bail!("{url} is still not healthy; see its log, or raise --ready-check-timeout-sec")
            }
            (None, State::Unreachable(error)) if elapsed >= asked.unwrap_or_default() => {
                let waited = asked.map_or(String::new(), |time| format!(" after {time:?}"));
                let fix = "start the server, or correct --base-url or --port";
                bail!("nothing answers at {url}{waited} ({error}); {fix}{}", proxy_advice())
            }
            _ => Ok(()),
        }
    }

    fn url(&self) -> String {
        self.http.as_ref().map(|http| http.address.public()).unwrap_or_default()
    }
}

fn proxy_advice() -> &'static str {
    let proxies = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
    if proxies.iter().any(|name| std::env::var_os(name).is_some()) {
        ". A proxy would be measured too, so none is used: run from a machine that reaches the server directly"
    } else {
        ""
    }
}

impl std::fmt::Display for DidNotStart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DidNotStart {}
