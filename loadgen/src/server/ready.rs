//! Waits until a server answers, whether it was already running or we started it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use formats::tell;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::http::Http;
use super::instance::Instance;
use crate::interrupt::{self, Interrupted};
use crate::spec::ServerSettings;

/// How long a server that was already running may say that it is loading, unless a flag says otherwise.
const LOADING_TIMEOUT: Duration = Duration::from_secs(600);
/// The pause between two attempts grows from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(200));
/// A router takes its workers in turn, so one request does not tell of them all.
pub const REQUESTS_IN_A_ROW: usize = 8;
pub const WORKERS: &str = "a worker to reply";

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
    /// It is healthy, and something else has yet to happen.
    Awaiting(&'static str),
    Unreachable(String),
}

impl Starting<'_> {
    /// Returns a client for the server, the socket address at which it answered, and whether it was healthy before its
    /// workers were.
    pub fn wait(mut self) -> Result<(Http, SocketAddr, bool)> {
        let mut is_router = false;
        let start = Instant::now();
        let mut has_told = self.instance.is_some();
        loop {
            let state = self.state()?;
            // The process is checked second, so that another program on a contested port is not taken for it.
            if let Some((instance, _)) = &mut self.instance
                && let Some(failure) = instance.failure()?
            {
                bail!(DidNotStart(failure));
            }
            if let State::Ready(socket) = state {
                return Ok((self.http.expect("a ready server has an address"), socket, is_router));
            }
            is_router |= matches!(state, State::Awaiting(WORKERS));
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
            _ => match &mut self.instance {
                Some((instance, _)) => match instance.awaits(http)? {
                    Some(what) => State::Awaiting(what),
                    None if (0..REQUESTS_IN_A_ROW).any(|_| lacks_workers(http, self.settings)) => {
                        State::Awaiting(WORKERS)
                    }
                    None => State::Ready(socket),
                },
                None => State::Ready(socket),
            },
        })
    }

    /// Fails if the server may not stay in `state` any longer.
    fn check_time(&self, state: &State, elapsed: Duration) -> Result<()> {
        let (url, asked) = (self.url(), self.settings.ready_check_timeout_sec);
        match (&self.instance, state) {
            (Some((_, timeout)), State::Awaiting(what)) if elapsed >= *timeout => {
                bail!(DidNotStart(format!(
                    "{url} is healthy, but {timeout:?} passed in waiting for {what}; raise --startup-timeout"
                )))
            }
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

/// Whether a gateway says with this `status` that nothing behind it answers.
pub fn is_unavailable(status: u16) -> bool {
    (502..=504).contains(&status)
}

/// Whether the list of models shows a router that is healthy before its workers.
fn lacks_workers(http: &Http, settings: &ServerSettings) -> bool {
    let Ok((status, body)) = http.call(Method::GET, http.address.in_api("/models")) else { return false };
    let listed: Value = serde_json::from_str(&body).unwrap_or_default();
    let names_model = settings.model.is_some() || settings.served_model_name.is_some();
    is_unavailable(status.as_u16()) || (!names_model && listed["data"].as_array().is_some_and(Vec::is_empty))
}

/// Whether a request for one token reaches a worker. One that a worker refuses has reached it.
pub fn reaches_a_worker(http: &Http, settings: &ServerSettings) -> bool {
    let Ok((_, listed)) = http.call(Method::GET, http.address.in_api("/models")) else { return false };
    let listed: Value = serde_json::from_str(&listed).unwrap_or_default();
    let first_listed = listed["data"][0]["id"].as_str();
    let model = settings.served_model_name.as_deref().or(settings.model.as_deref()).or(first_listed);
    let text = json!({"model": model, "prompt": "Hello", "max_tokens": 1});
    let chat = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1});
    for (path, body) in [("/completions", text), ("/chat/completions", chat)] {
        match http.status_of_post(http.address.in_api(path), &body) {
            Some(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) => {}
            // A router that knows no worker knows no model either, and refuses every name.
            Some(StatusCode::BAD_REQUEST) => return first_listed.is_some() || !listed["data"].is_array(),
            status => return status.is_some_and(|status| !status.is_server_error()),
        }
    }
    // A server of embeddings has neither route, and an ingress with nothing behind it has no models.
    first_listed.is_some()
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
