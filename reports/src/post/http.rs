//! One request and its answer, and the waits that rate limits ask for.

use std::fmt;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use formats::tell;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};

use crate::text::count;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: u64 = 32 << 20;
const ATTEMPTS: u32 = 4;
/// A job should fail rather than sit out an hour's limit.
const LONGEST_WAIT: u64 = 300;
/// What GitHub asks for when a limit names no time.
const UNSTATED_WAIT: u64 = 60;

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

/// The error of an attempt that is worth making again, after this many seconds if the server says.
#[derive(Debug)]
enum Transient {
    Limited(Option<u64>),
    Fault(String),
}

pub fn client(url: &Url) -> Result<Client> {
    hub::install_tls_provider();
    let client =
        Client::builder().user_agent(concat!("servemark/", env!("CARGO_PKG_VERSION"))).timeout(TIMEOUT);
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let client = if is_local { client.no_proxy() } else { client };
    // Reading the system's roots fails on a machine that has none.
    let client = if url.scheme() == "https" { client } else { client.tls_certs_only([]) };
    client.build().context("cannot set up HTTPS")
}

/// A rate limit, a server's error and a broken connection are errors that [`with_retries`] knows.
pub fn send(request: RequestBuilder) -> Result<Answer> {
    let fault = |error: anyhow::Error| Transient::Fault(error.root_cause().to_string());
    let response = request.send().map_err(|error| fault(error.without_url().into()))?;
    let (status, headers, mut body) = (response.status(), response.headers().clone(), Vec::new());
    response.take(MAX_BODY_BYTES).read_to_end(&mut body).map_err(|error| fault(error.into()))?;
    let answer = Answer { status, headers, body: String::from_utf8_lossy(&body).into() };
    match answer.transient() {
        Some(transient) => Err(transient.into()),
        None => Ok(answer),
    }
}

/// Calls `attempt` until it ends in anything but a passing fault, waiting longer each time.
pub fn with_retries<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut made = 0;
    loop {
        made += 1;
        let transient = match attempt() {
            Ok(done) => return Ok(done),
            Err(error) => error.downcast::<Transient>()?,
        };
        let wait = match transient {
            Transient::Limited(stated) => stated.unwrap_or(UNSTATED_WAIT << (made - 1)),
            Transient::Fault(_) => 1 << (made - 1),
        };
        if wait > LONGEST_WAIT {
            bail!(
                "{transient} for {} more; post again after that",
                count(wait.div_ceil(60) as usize, "minute")
            );
        }
        if made == ATTEMPTS {
            bail!("{transient}, in {ATTEMPTS} attempts; post again later");
        }
        tell!("warning: {}; trying again in {wait} s", super::without_secrets(&transient.to_string()));
        std::thread::sleep(Duration::from_secs(wait));
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn transient(&self) -> Option<Transient> {
        let number = |name| self.header(name)?.trim().parse::<u64>().ok();
        let is_spent = number("x-ratelimit-remaining") == Some(0);
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let reset = number("x-ratelimit-reset")
            .filter(|_| is_spent)
            .map(|at| at.saturating_sub(now).saturating_add(1));
        let stated = number("retry-after").or(reset);
        // GitHub answers 403 both to a limit and to a lack of permission.
        let is_limit = stated.is_some() || is_spent || self.body.contains("rate limit");
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some(Transient::Limited(stated)),
            StatusCode::FORBIDDEN if is_limit => Some(Transient::Limited(stated)),
            status => status.is_server_error().then(|| Transient::Fault(format!("it answered {status}"))),
        }
    }
}

impl fmt::Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Limited(_) => "its rate limit is reached",
            Self::Fault(what) => what,
        })
    }
}

impl std::error::Error for Transient {}
