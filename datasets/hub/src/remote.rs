//! The hub's HTTP interface: what a file is, and its bytes from an offset.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::blocking::{Client, Response};
use reqwest::{Method, StatusCode, Url, header, redirect};

const MAX_REDIRECTS: usize = 10;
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
        Self { repo_url, token }
    }

    /// Describes `file` at `revision`, or returns `None` if there is no such file.
    pub fn describe(&self, revision: &str, file: &str) -> Result<Option<FileInfo>> {
        let url = Url::parse(&format!("{}/resolve/{revision}/{file}", self.repo_url))
            .context("HF_ENDPOINT is not a URL; set it like https://huggingface.co")?;
        // A redirect to another host leads to the storage, which no longer says what the file is.
        let same_host = redirect::Policy::custom(|next| {
            let stays = next.previous().iter().all(|earlier| earlier.origin() == next.url().origin());
            if stays && next.previous().len() <= MAX_REDIRECTS { next.follow() } else { next.stop() }
        });
        let response = self.send(Method::HEAD, &url, same_host, 0)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let response = check(response)?;
        let text = |name: &str| response.headers().get(name)?.to_str().ok();
        let name = |value: &str| {
            Some(value.trim_start_matches("W/").trim_matches('"').to_owned())
                .filter(|v| crate::is_plain_name(v))
        };
        let own_length = text("content-length").filter(|_| response.status().is_success());
        let not_a_hub = || anyhow!("the answer is not a model hub's; check HF_ENDPOINT and any proxy");
        Ok(Some(FileInfo {
            commit: text("x-repo-commit").and_then(name).ok_or_else(not_a_hub)?,
            etag: text("x-linked-etag").or(text("etag")).and_then(name).ok_or_else(not_a_hub)?,
            size: text("x-linked-size").or(own_length).and_then(|size| size.parse().ok()),
            url,
        }))
    }

    /// The file's bytes from `offset` if the status is 206, else from its start.
    pub fn open(&self, file: &FileInfo, offset: u64) -> Result<Response> {
        check(self.send(Method::GET, &file.url, redirect::Policy::limited(MAX_REDIRECTS), offset)?)
    }

    fn send(&self, method: Method, url: &Url, redirects: redirect::Policy, offset: u64) -> Result<Response> {
        install_tls_provider();
        let client = Client::builder()
            .user_agent(concat!("servemark/", env!("CARGO_PKG_VERSION")))
            .redirect(redirects)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(STALL_TIMEOUT)
            .build()?;
        let mut request = client.request(method, url.clone());
        if let Some(token) = &self.token {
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
}

fn check(response: Response) -> Result<Response> {
    match response.status() {
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => bail!(
            "the hub answered {status}; check the name, and for a gated or private repository \
             accept its terms and set HF_TOKEN"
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
