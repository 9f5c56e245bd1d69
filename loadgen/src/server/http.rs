//! Reaches a server: its headers, TLS and socket address, and the requests that are not timed.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use formats::tell;
use reqwest::blocking::Client;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};
use runs::redact;
use rustls::pki_types::ServerName;
use serde_json::Value;

use super::tls;
use crate::protocol::Protocol;
use crate::send::Route;
use crate::spec::{Address, ServerSettings};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: u64 = 16 << 20;
/// A model on a CPU may take this long over a few short texts.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// Replacing a shorter key would garble messages, and it is no secret anyway.
const MIN_SECRET_LEN: usize = 6;
const SEND_KEY_ANYWAY: &str =
    r#"to send a key over plain HTTP, add --header "Authorization=Bearer $OPENAI_API_KEY""#;

pub struct Http {
    pub address: Address,
    headers: HeaderMap,
    tls: Option<Arc<rustls::ClientConfig>>,
    client: Client,
}

impl Http {
    /// A client for the server at `url`, with the endpoint and headers of `settings` and the key in `OPENAI_API_KEY`.
    pub fn new(url: &str, settings: &ServerSettings) -> Result<Self> {
        Self::with_key(Address::parse(url, settings.endpoint.as_deref())?, settings, key_from_environment)
    }

    /// A client for another host than the server, which gets none of the server's keys and headers.
    pub fn anonymous(url: &str, settings: &ServerSettings) -> Result<Self> {
        let settings = ServerSettings { header: Vec::new(), ..settings.clone() };
        Self::with_key(Address::parse(url, None)?, &settings, |_| None)
    }

    fn with_key(
        address: Address,
        settings: &ServerSettings,
        key_for: fn(&Address) -> Option<String>,
    ) -> Result<Self> {
        let basic = address.credentials().map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)));
        let is_named = basic.is_some()
            || settings.header.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let bearer = if is_named { None } else { key_for(&address) };
        let agent = ("user-agent".to_owned(), concat!("servemark/", env!("CARGO_PKG_VERSION")).to_owned());
        let ours = [Some(agent), basic.or(bearer).map(|value| ("authorization".into(), value))];
        let mut headers = HeaderMap::new();
        for (name, value) in ours.iter().flatten().chain(&settings.header) {
            let invalid =
                || format!("the header {name:?} holds a character that HTTP does not allow; remove it");
            headers.insert(
                HeaderName::try_from(name).with_context(invalid)?,
                HeaderValue::try_from(value).with_context(invalid)?,
            );
        }
        hub::install_tls_provider();
        // A proxy from the environment would be measured along with the server, so none is used.
        let client = Client::builder().no_proxy().default_headers(headers.clone()).timeout(TIMEOUT);
        // Reading the system's roots takes time, and fails on a machine that has none.
        let is_secure = address.in_root("").scheme() == "https";
        let tls = is_secure.then(|| tls::config(settings.ca_cert.as_deref())).transpose()?;
        let client = match &tls {
            Some(config) => client.tls_backend_preconfigured(config.clone()),
            None => client.tls_certs_only([]),
        };
        // A redirect could take the user's headers to another host.
        let client = client.redirect(Policy::none());
        // A server may close a kept connection just as the next request leaves, so each request opens its own.
        let client = client.pool_max_idle_per_host(0);
        Ok(Self {
            address,
            headers,
            tls: tls.map(Arc::new),
            client: client.build().context("cannot set up HTTPS")?,
        })
    }

    /// How to give this server its key.
    pub fn key_advice(&self) -> &'static str {
        if self.address.is_private() {
            "set OPENAI_API_KEY to its key, or send one with --header"
        } else {
            SEND_KEY_ANYWAY
        }
    }

    pub fn call(&self, method: Method, url: Url) -> Result<(StatusCode, String)> {
        let response = self.client.request(method, url).send();
        let response =
            response.map_err(|error| anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause()))?;
        let (status, mut body) = (response.status(), Vec::new());
        response.take(MAX_BODY_BYTES).read_to_end(&mut body)?;
        Ok((status, String::from_utf8_lossy(&body).into()))
    }

    /// Posts to a route that may take until `timeout` to answer.
    pub fn post(&self, path: &str, body: Option<&Value>, timeout: Duration) -> Result<StatusCode> {
        let request = self.client.post(self.address.in_root(path)).timeout(timeout);
        let response = body.into_iter().fold(request, |request, body| request.json(body)).send();
        Ok(response.map_err(|error| anyhow!("{path} did not answer: {}", error.without_url()))?.status())
    }

    /// Posts `body` to `url`, and returns the reply if that is a success in JSON.
    pub fn post_json(&self, url: Url, body: &impl serde::Serialize) -> Option<Value> {
        let response = self.client.post(url).timeout(ANSWER_TIMEOUT).json(body).send().ok()?;
        serde_json::from_reader(std::io::BufReader::new(
            response.error_for_status().ok()?.take(MAX_BODY_BYTES),
        ))
        .ok()
    }

    /// The status with which the server answers `body` at `url`, if it answers.
    pub fn status_of_post(&self, url: Url, body: &Value) -> Option<StatusCode> {
        Some(self.client.post(url).json(body).send().ok()?.status())
    }

    /// The status of `/health`, if the server answers at all.
    pub fn health(&self) -> Option<StatusCode> {
        // LiteLLM's `/health` calls every model behind it, at a price, so its free route is asked first.
        let (status, body) = self.call(Method::GET, self.address.in_root("/health/liveliness")).ok()?;
        if status.is_success() && body.contains("alive") {
            return Some(status);
        }
        // SGLang's `/health` generates a token and sleeps for a second, which would count as start-up time.
        if let Ok((status @ (StatusCode::OK | StatusCode::SERVICE_UNAVAILABLE), body)) =
            self.call(Method::GET, self.address.in_root("/ready"))
            && body.is_empty()
            && self.object("/model_info").is_some()
        {
            return Some(status);
        }
        self.call(Method::GET, self.address.in_root("/health")).ok().map(|(status, _)| status)
    }

    /// What the server has at `path`, if it has such a route.
    pub fn text(&self, path: &str) -> Option<String> {
        let (status, body) = self.call(Method::GET, self.address.in_root(path)).ok()?;
        status.is_success().then_some(body)
    }

    /// The JSON object that the server has at `path`, if it has such a route.
    pub fn object(&self, path: &str) -> Option<Value> {
        serde_json::from_str(&self.text(path)?)
            .ok()
            .filter(|value: &Value| value.is_object() && value["error"].is_null())
    }

    /// The first of the host's addresses that takes a connection. Timed requests then need no DNS lookup.
    pub fn reach(&self) -> std::io::Result<SocketAddr> {
        let mut result = Err(std::io::Error::other("the name has no address"));
        for address in self.address.in_root("").socket_addrs(|| None)? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT).map(|_| address));
        }
        result
    }

    /// How many addresses of one family the host has beyond this machine. A run loads only one of them.
    pub fn remote_addresses(&self) -> usize {
        let addresses = self.address.in_root("").socket_addrs(|| None).unwrap_or_default();
        let of_family =
            |is_v4| addresses.iter().filter(|one| one.is_ipv4() == is_v4 && !one.ip().is_loopback()).count();
        of_family(true).max(of_family(false))
    }

    /// The route that timed requests take to the endpoint at `url`.
    pub fn route(&self, address: SocketAddr, url: Url, protocol: &Protocol) -> Result<Route> {
        let host = url.host_str().unwrap_or_default();
        let mut headers = self.headers.clone();
        headers.entry(header::HOST).or_insert(url.authority().try_into()?);
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        for &(name, value) in protocol.headers {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        let name = || ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let tls = self.tls.clone().map(|config| name().map(|name| (config, name))).transpose()?;
        let path = url.query().map_or(url.path().into(), |query| format!("{}?{query}", url.path()));
        let path = path.parse().context("the endpoint is not a valid path; write it like /v1/completions")?;
        Ok(Route { address, tls, path, headers })
    }

    /// The keys that we send, to be kept out of anything that the server says back.
    pub fn secrets(&self) -> Vec<String> {
        let headers = self.headers.iter().filter(|(name, _)| redact::is_secret(name.as_str()));
        let headers =
            headers.filter_map(|(_, value)| Some(value.to_str().ok()?.rsplit(' ').next()?.to_owned()));
        let url = self.address.in_root("");
        let query =
            url.query_pairs().filter(|(name, _)| redact::is_secret(name)).map(|(_, value)| value.into());
        headers.chain(query).filter(|secret| secret.len() >= MIN_SECRET_LEN).collect()
    }
}

/// The header's value for the key in `OPENAI_API_KEY`, if that can go to `address` unseen. A command says once for
/// each host whether it does.
fn key_from_environment(address: &Address) -> Option<String> {
    static TOLD: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let key = std::env::var("OPENAI_API_KEY").ok().filter(|key| !key.trim().is_empty())?;
    let host = address.in_root("").host_str().unwrap_or_default().to_owned();
    if let Ok(mut told) = TOLD.lock()
        && !told.contains(&host)
    {
        if address.is_private() {
            tell!("Sending the key in OPENAI_API_KEY to {host}");
        } else {
            tell!("warning: the key in OPENAI_API_KEY is not sent to {host}; {SEND_KEY_ANYWAY}");
        }
        told.push(host);
    }
    address.is_private().then(|| format!("Bearer {}", key.trim()))
}
