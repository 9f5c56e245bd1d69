//! The hub's HTTP interface: what a file is, and its bytes from an offset.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use formats::{pattern, tell};
use reqwest::blocking::{Client, Response};
use reqwest::{Method, StatusCode, Url, header, redirect};

const MAX_REDIRECTS: usize = 10;
const RATE_LIMIT_RETRIES: u32 = 4;
/// The hub counts requests in windows of five minutes.
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(301);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Applies to each wait for the hub, not to a whole download.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Chooses the process's TLS cryptography, which must happen before any HTTP client is built.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
pub fn install_tls_provider() {
    // It fails only when a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub struct Remote {
    repo_url: String,
    token: Option<String>,
    /// Set once the hub has refused the token, which is then left out.
    token_was_refused: AtomicBool,
}

pub enum Described {
    Found(FileInfo),
    /// The hub says that the repository has no such file.
    Missing,
    /// The repository has no such revision, or has lost that commit.
    NoRevision,
    /// A 404 with no reason, which may be a proxy's passing fault and so is not remembered.
    NotFound,
}

pub struct FileInfo {
    pub url: Url,
    pub commit: String,
    /// The SHA-256 of the content, for the large files that the hub keeps in LFS.
    pub etag: String,
    pub size: Option<u64>,
}

impl Remote {
    pub fn new(repo_url: String, token: Option<String>) -> Self {
        Self { repo_url, token, token_was_refused: false.into() }
    }

    /// Describes `file` at `revision`.
    pub fn describe(&self, revision: &str, file: &str) -> Result<Described> {
        let mut url = Url::parse(&format!("{}/resolve/{revision}/{file}", self.repo_url))
            .context("HF_ENDPOINT is not a URL; set it like https://huggingface.co")?;
        let mut response = self.send(Method::HEAD, &url, redirect::Policy::none, 0)?;
        // A mirror may hand the question on. The hub's own redirect leads to storage that no longer says what the file is.
        for _ in 0..MAX_REDIRECTS {
            let target = response
                .headers()
                .get(header::LOCATION)
                .and_then(|target| url.join(target.to_str().ok()?).ok());
            let says_what_it_is = response.headers().contains_key("x-linked-etag");
            let Some(target) = target.filter(|_| response.status().is_redirection() && !says_what_it_is)
            else {
                break;
            };
            (response, url) = (self.send(Method::HEAD, &target, redirect::Policy::none, 0)?, target);
        }
        if response.status() == StatusCode::NOT_FOUND {
            return match response.headers().get("x-error-code").and_then(|code| code.to_str().ok()) {
                Some("EntryNotFound") => Ok(Described::Missing),
                Some("RevisionNotFound") => Ok(Described::NoRevision),
                Some(_) => bail!("the hub has no such repository; check the name"),
                None => Ok(Described::NotFound),
            };
        }
        let response = self.check(response)?;
        let text = |name: &str| response.headers().get(name)?.to_str().ok();
        let name = |value: &str| {
            Some(value.trim_start_matches("W/").trim_matches('"').to_owned())
                .filter(|v| crate::is_plain_name(v))
        };
        let own_length = text("content-length").filter(|_| response.status().is_success());
        let not_a_hub = || anyhow!("the answer is not a model hub's; check HF_ENDPOINT and any proxy");
        Ok(Described::Found(FileInfo {
            commit: text("x-repo-commit").and_then(name).ok_or_else(not_a_hub)?,
            etag: text("x-linked-etag").or(text("etag")).and_then(name).ok_or_else(not_a_hub)?,
            size: text("x-linked-size").or(own_length).and_then(|size| size.parse().ok()),
            url,
        }))
    }

    /// The file's bytes from `offset` if the status is 206, else from its start.
    pub fn open(&self, file: &FileInfo, offset: u64) -> Result<Response> {
        self.check(self.send(Method::GET, &file.url, || redirect::Policy::limited(MAX_REDIRECTS), offset)?)
    }

    /// Sends a request, and waits out a rate limit a few times.
    ///
    /// A login that has expired is refused even by a public repository, so that is asked again with no token.
    fn send(
        &self,
        method: Method,
        url: &Url,
        redirects: fn() -> redirect::Policy,
        offset: u64,
    ) -> Result<Response> {
        for attempt in 0..RATE_LIMIT_RETRIES {
            let response = self.send_once(method.clone(), url, redirects(), offset)?;
            if response.status() == StatusCode::UNAUTHORIZED && self.token_for(url).is_some() {
                self.token_was_refused.store(true, Relaxed);
            } else if response.status() == StatusCode::TOO_MANY_REQUESTS {
                let seconds = seconds_to_wait(&response).unwrap_or(1 << attempt);
                let wait = Duration::from_secs(seconds).min(MAX_RATE_LIMIT_WAIT);
                tell!("Waiting {} s for the hub's rate limit", wait.as_secs());
                std::thread::sleep(wait);
            } else {
                return Ok(response);
            }
        }
        self.send_once(method, url, redirects(), offset)
    }

    /// The token goes to the hub only, and never to the storage that it redirects to.
    fn token_for(&self, url: &Url) -> Option<&str> {
        let is_the_hub = Url::parse(&self.repo_url).is_ok_and(|hub| hub.origin() == url.origin());
        if is_the_hub && !self.token_was_refused.load(Relaxed) { self.token.as_deref() } else { None }
    }

    fn send_once(
        &self,
        method: Method,
        url: &Url,
        redirects: redirect::Policy,
        offset: u64,
    ) -> Result<Response> {
        install_tls_provider();
        let client = Client::builder()
            .user_agent(concat!("servemark/", env!("CARGO_PKG_VERSION")))
            .redirect(redirects)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(STALL_TIMEOUT)
            .build()?;
        let mut request = client.request(method, url.clone());
        if let Some(token) = self.token_for(url) {
            request = request.bearer_auth(token);
        }
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        request.send().map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            let fix = if cause.contains("certificate") {
                "if a proxy signs the traffic, set SSL_CERT_FILE to its certificate"
            } else {
                "check the network, HTTPS_PROXY and HF_ENDPOINT, or name a local copy"
            };
            anyhow!("{} is not reachable ({cause}); {fix}", url.origin().ascii_serialization())
        })
    }

    fn check(&self, response: Response) -> Result<Response> {
        match response.status() {
            StatusCode::UNAUTHORIZED if self.token_was_refused.load(Relaxed) => bail!(
                "the hub refused the token; check the name, and renew a login that has expired with \
                 `hf auth login`, or set HF_TOKEN"
            ),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => bail!(
                "the hub answered {status}; check the name, and for a gated or private repository \
                 accept its terms and set HF_TOKEN, with HF_HUB_DISABLE_IMPLICIT_TOKEN unset"
            ),
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                bail!("the proxy wants a password; set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT")
            }
            status if status.is_client_error() || status.is_server_error() => {
                bail!("the hub answered {status}; try again later")
            }
            _ => Ok(response),
        }
    }
}

/// The hub says when its window ends with `RateLimit: "api";r=0;t=55`. Mirrors and proxies use `Retry-After`.
fn seconds_to_wait(response: &Response) -> Option<u64> {
    let text = |name: &str| response.headers().get(name)?.to_str().ok();
    if let Some(window) = text("ratelimit").and_then(|limit| pattern!(r"\bt\s*=\s*(\d{1,9})").captures(limit))
    {
        // The header rounds the time down.
        return window[1].parse().ok().map(|seconds: u64| seconds + 1);
    }
    text("retry-after")?.parse().ok()
}
