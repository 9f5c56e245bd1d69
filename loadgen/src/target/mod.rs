//! The server under test: starting or finding it, and learning what it is before the clock starts.

mod address;
mod engine;
mod gauges;
mod http;
mod identity;
mod probe;

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::libc::ECONNREFUSED;
use reqwest::{Method, StatusCode};
use runs::{Cause, Record, Server};

pub use gauges::Sampler;
pub use identity::Model;
pub use probe::{Asked, Dialect, probe};

use crate::cli::flags::{Choice, TargetFlags, parse};
use address::Address;
use engine::Engine;
use http::Http;

/// How long a server may say that it is still loading.
const LOADING_TIMEOUT: Duration = Duration::from_secs(600);
const NO_PROXY: &str =
    ". A proxy would be measured too, so none is used: run from a machine that reaches the server directly";
const RETRY: Duration = Duration::from_millis(200);

/// A server that answers.
pub struct Target {
    pub http: Http,
    pub socket: SocketAddr,
    pub models: Vec<Model>,
    /// What is stored about it. Whoever started it sets `start_id`, and must use it for one run only,
    /// since its prefix cache is then taken to be empty.
    pub server: Server,
    engine: Option<Engine>,
}

impl Target {
    /// Finds the server that the flags name, or starts the built-in engine.
    pub fn open(flags: &TargetFlags) -> Result<Self> {
        match flags.choice()? {
            Choice::Url(url) => Self::at(&url, flags),
            Choice::Implied(url) => Self::at(&url, flags).map_err(|error| {
                let model = flags.model.as_deref().unwrap_or("NAME");
                anyhow::anyhow!("{error:#}. For the built-in engine, use --engine-args \"--model {model}\"")
            }),
            Choice::Engine(arguments) => {
                let engine = Engine::start(&arguments)?;
                let mut target = Self::at(&engine.url, flags)?;
                target.server.start_id = Some(crate::bench::new_id());
                Ok(Self { engine: Some(engine), ..target })
            }
        }
    }

    /// The server at `url`, with the key, headers and endpoint of the flags.
    pub fn at(url: &str, flags: &TargetFlags) -> Result<Self> {
        let address = Address::parse(url, flags.endpoint.as_deref())?;
        let headers: Vec<_> =
            flags.header.iter().map(|header| parse::header(header)).collect::<Result<_>>()?;
        let http = Http::new(address, std::env::var("OPENAI_API_KEY").ok().as_deref(), &headers)?;
        let socket = wait_until_ready(&http, flags.ready_check_timeout_sec)?;
        let models = identity::models(&http)?;
        Ok(Self { server: identity::describe(&http, &models), http, socket, models, engine: None })
    }

    pub fn is_built_in(&self) -> bool {
        self.engine.is_some()
    }

    /// The most tokens that it takes in a prompt and reply to `model`, if it says.
    pub fn context(&self, model: &str) -> Option<u32> {
        self.listed(model).and_then(|model| model.context).or_else(|| identity::context(&self.server))
    }

    /// Names that its tokenizer might be loaded by, the likeliest first.
    pub fn tokenizer_names(&self, model: &str) -> Vec<String> {
        let settings = ["tokenizer_path", "model_id"].map(|key| self.server.settings.get(key).cloned());
        let listed = self.listed(model).map(|model| [model.root.clone(), Some(model.id.clone())]);
        settings.into_iter().chain(listed.into_iter().flatten()).flatten().collect()
    }

    /// Empties its prefix cache, and tells whether it could.
    pub fn reset_prefix_cache(&self) -> bool {
        ["/reset_prefix_cache", "/flush_cache"].iter().any(|path| {
            let answer = self.http.call(Method::POST, self.http.address.in_root(path));
            answer.is_ok_and(|(status, body)| {
                status.is_success() && !body.replace(' ', "").contains("\"success\":false")
            })
        })
    }

    /// Whether the failures among `records` come of a server that went down, for good or for a while.
    pub fn was_lost(&self, records: &[Record]) -> bool {
        let mut failures = records.iter().filter_map(Record::failure).peekable();
        if failures.peek().is_none() {
            return false;
        }
        // A server that is only overwhelmed lets connections wait. Where nothing listens, they are refused.
        let refused = io::Error::from_raw_os_error(ECONNREFUSED).to_string();
        let is_unwell = || {
            let answer = self.http.call(Method::GET, self.http.address.in_root("/health"));
            records.iter().any(Record::completed) && answer.is_ok_and(|(status, _)| status.is_server_error())
        };
        failures.any(|failure| failure == (Cause::Connect, &refused))
            || self.http.reach().is_err()
            || is_unwell()
    }

    /// The entry for `model`, or the only one: some servers answer to any name.
    fn listed(&self, model: &str) -> Option<&Model> {
        self.models
            .iter()
            .find(|listed| listed.id == model)
            .or(self.models.first().filter(|_| self.models.len() == 1))
    }
}

/// Whether the server at `url` has finished starting. One with no `/health` route answers 404.
pub fn is_healthy(url: &str) -> bool {
    let http = Address::parse(url, None).and_then(|address| Http::new(address, None, &[]));
    let answer = http.and_then(|http| http.call(Method::GET, http.address.in_root("/health")));
    answer.is_ok_and(|(status, _)| !status.is_server_error())
}

/// Waits while the server says that it is loading, and for up to `patience` while nothing answers.
fn wait_until_ready(http: &Http, patience: Option<Duration>) -> Result<SocketAddr> {
    let (start, server) = (Instant::now(), http.address.public());
    let socket = loop {
        match http.reach() {
            Err(_) if start.elapsed() < patience.unwrap_or_default() => std::thread::sleep(RETRY),
            reached => {
                break reached.map_err(|error| {
                    let proxies = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
                    let is_behind_proxy = proxies.iter().any(|name| std::env::var_os(name).is_some());
                    let proxy = if is_behind_proxy { NO_PROXY } else { "" };
                    let waited = patience.map_or(String::new(), |time| format!(" after {time:?}"));
                    anyhow::anyhow!(
                        "nothing answers at {server}{waited} ({error}); start the server, or correct --base-url or --port{proxy}"
                    )
                })?;
            }
        }
    };
    let is_loading = || {
        let answer = http.call(Method::GET, http.address.in_root("/health"));
        answer.is_ok_and(|(status, _)| status == StatusCode::SERVICE_UNAVAILABLE)
    };
    if is_loading() {
        eprintln!("Waiting for {server}, whose /health says 503");
    }
    while is_loading() {
        (start.elapsed() < patience.unwrap_or(LOADING_TIMEOUT))
            .then(|| std::thread::sleep(RETRY))
            .with_context(|| {
                format!("{server} is still not healthy; see its log, or raise --ready-check-timeout-sec")
            })?;
    }
    Ok(socket)
}
