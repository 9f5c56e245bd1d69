//! Which server to measure, and how to talk to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use hyper::header::{HeaderName, HeaderValue};
use runs::redact;

use super::address::Address;
use super::detaching::ends_by_detaching;
use super::emulation::EmulatedGpu;
use super::parse::{self, Parsed};
use super::refusal::{AtKey, Refusal, exclusive, require};
use super::setting::{Syntax, choice, list, repeated, settings, switch, switch_or_value, toggle, value};
use crate::protocol::{self, Protocol};

/// Stands for the port in a server's command.
pub const PORT_PLACEHOLDER: &str = "{port}";
/// vLLM's default port.
const DEFAULT_PORT: u16 = 8000;

settings! {
    pub struct ServerSettings under "Server" {
        /// The server's URL. With no address, the built-in engine is started
        base_url: Option<String> = value("URL", parse::any),
        /// The server's host [default: 127.0.0.1]
        host: Option<String> = value("HOST", parse::any),
        /// The server's port [default: 8000]
        port: Option<u16> = value("PORT", |text| parse::whole(text, 1..=u16::MAX)),
        /// Flags for the built-in engine, such as "--device sim"
        engine_args: Option<String> = value("FLAGS", parse::any),
        /// Run a vLLM with no GPU and no weights. Its costs, or the label of a stored run to fit them to, are
        /// optional [default: step_ms=12,token_us=47]
        emulate_gpu: Option<EmulatedGpu> = switch_or_value("COSTS|LABEL", EmulatedGpu::parse),
        /// The path to post to [default: the backend's]
        endpoint: Option<String> = value("PATH", parse::any),
        /// The API to use; vllm and sglang mean openai [default: openai, unless the endpoint or the dataset
        /// calls for another]
        backend: Option<&'static Protocol> = backend().aliases(&["endpoint_type"]),
        /// Stream the replies. With --no-streaming they come whole, and have no TTFT, TPOT or ITL [default: on]
        streaming: Option<bool> = toggle(),
        /// The model [default: the first that the server lists]
        model: Option<String> = value("MODEL", parse::any),
        /// The model's name in requests, if it differs from --model
        served_model_name: Option<String> = value("NAME", parse::any),
        /// LoRA adapters that the server has loaded. Each conversation asks for one in place of the model
        lora_modules: Vec<String> = list("NAME", parse::any),
        /// How conversations get their adapters
        lora_assignment: LoraAssignment = choice(&[("random", LoraAssignment::Random), ("round-robin", LoraAssignment::RoundRobin)], &[]).or(LoraAssignment::Random),
        /// A hub name, folder or tokenizer.json [default: the model's]
        tokenizer: Option<String> = value("NAME|PATH", parse::any),
        /// Load no tokenizer, and estimate prompt lengths
        skip_tokenizer_init: bool = switch(),
        /// Headers for every request. A key in OPENAI_API_KEY is sent without this, over HTTPS or loopback
        header: Vec<(String, String)> = repeated("K=V", header),
        /// Trust the certificates in this PEM file too, be they an authority's or the server's own
        ca_cert: Option<PathBuf> = value("FILE", parse::path),
        /// Send each measured request an X-Request-Id: this and its index, then .1, .2 and so on for later turns
        request_id_prefix: Option<String> = value("PREFIX", id_prefix),
        /// Send this header with an id of each conversation, for a router that keeps a session on one worker
        session_header: Option<String> = value("NAME", |name| header(&format!("{name}=")).map(|(name, _)| name)),
        /// Prometheus endpoints to read: the workers behind a router, and DCGM's exporter for the GPUs' energy and memory
        metrics_url: Vec<String> = list("URL,URL", parse::any),
        /// Fail a request when its reply gets no further for this many seconds [default: 6 hours, or 10 minutes
        /// if no other reply gets further either]
        timeout: Option<Duration> = value("S", parse::duration),
        /// Wait this many seconds for the server to come up
        ready_check_timeout_sec: Option<Duration> = value("S", parse::seconds),
        /// The process of a running server on this machine, to record its flags, variables and packages, and to profile it
        server_pid: Option<u32> = value("PID", |text| parse::whole(text, 1..=i32::MAX as u32)),
        /// The log of a running server, to record how it started
        server_log: Option<PathBuf> = value("FILE", parse::path),
        /// Empty the server's prefix cache before each run, instead of salting the prompts
        reset_prefix_cache: bool = switch(),
        /// Send the prompts unchanged, though a prefix cache may have seen them
        no_salt: bool = switch(),
    }
    and no flag for {
        /// The variables that a server gets when we start it, unless the user has set them.
        default_variables: BTreeMap<String, String>,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LoraAssignment {
    Random,
    RoundRobin,
}

/// The server that `--base-url`, `--port` or `--engine-args` names.
#[derive(Clone, Debug, PartialEq)]
pub enum ServerSource {
    /// A server that is already running.
    Url(String),
    /// A server at vLLM's default address, which is meant when a command looks like one for vLLM.
    DefaultUrl(String),
    /// The built-in engine, started with these arguments.
    BuiltIn(Vec<String>),
}

/// How long a server may take to start, to settle and to stop. What is not given depends on the kind of server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Patience {
    pub startup_timeout: Duration,
    pub settle_time: Option<Duration>,
    pub stop_timeout: Option<Duration>,
}

impl Patience {
    pub fn to_start(startup_timeout: Duration) -> Self {
        Self { startup_timeout, settle_time: None, stop_timeout: None }
    }

    /// The same, with no more than `timeout` for the start.
    pub fn starting_within(self, timeout: Duration) -> Self {
        Self { startup_timeout: self.startup_timeout.min(timeout), ..self }
    }
}

/// A shell command that starts a server.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerCommand {
    pub line: String,
    /// The working directory, if it is not ours.
    pub folder: Option<PathBuf>,
    /// Its whole environment, if that is not ours.
    pub variables: Option<BTreeMap<String, String>>,
    pub patience: Patience,
}

impl ServerCommand {
    /// A command that runs in our own working directory and environment.
    pub fn new(line: &str, startup_timeout: Duration) -> Self {
        Self {
            line: line.into(),
            folder: None,
            variables: None,
            patience: Patience::to_start(startup_timeout),
        }
    }
}

impl ServerSettings {
    pub(super) fn check(&self) -> Result<(), Refusal> {
        let addresses = [
            ("base_url", self.base_url.is_some()),
            ("host", self.host.is_some()),
            ("port", self.port.is_some()),
        ];
        for address in addresses {
            exclusive(address, ("engine_args", self.engine_args.is_some()))?;
        }
        for key in [("server_pid", self.server_pid.is_some()), ("server_log", self.server_log.is_some())] {
            let is_ours = matches!(self.source()?, ServerSource::BuiltIn(_));
            let flag = key.0.replace('_', "-");
            require(
                !key.1 || !is_ours,
                key.0,
                format!("--{flag} describes a running server; give its --base-url"),
            )?;
        }
        exclusive(
            ("skip_tokenizer_init", self.skip_tokenizer_init),
            ("tokenizer", self.tokenizer.is_some()),
        )?;
        self.metrics_url
            .iter()
            .try_for_each(|url| Address::parse(url, None).map(drop))
            .at_key("metrics_url")?;
        self.source().map(drop)
    }

    /// Refuses a server's command if its port could not be known.
    pub fn check_command(&self, line: &str) -> Result<(), Refusal> {
        let advice = "put that where its port goes, or give its fixed port with --port";
        let message =
            format!("the command {:?} has no {PORT_PLACEHOLDER}; {advice}", redact::for_terminal(line));
        require(line.contains(PORT_PLACEHOLDER) || self.port.is_some(), "command", message)?;
        let message = format!(
            "the command {:?} detaches, so its server could not be stopped; give it as --up-cmd with a --down-cmd, or \
             use --image",
            redact::for_terminal(line)
        );
        require(!ends_by_detaching(line), "command", message)
    }

    /// The server that these settings name.
    pub fn source(&self) -> Result<ServerSource, Refusal> {
        let url = self.host_and_port(self.port.unwrap_or(DEFAULT_PORT));
        let looks_like_vllm = self.model.is_some() || self.backend.is_some() || self.endpoint.is_some();
        Ok(match (&self.base_url, &self.engine_args) {
            (Some(url), _) => ServerSource::Url(url.clone()),
            _ if self.host.is_some() || self.port.is_some() => ServerSource::Url(url),
            (None, None) if looks_like_vllm => ServerSource::DefaultUrl(url),
            (None, arguments) => {
                let own = shlex::split(arguments.as_deref().unwrap_or(""));
                let own = own.context("--engine-args has an unclosed quote").at_key("engine_args")?;
                let names = [("--model", &self.model), ("--served-model-name", &self.served_model_name)];
                let names =
                    names.into_iter().filter_map(|(flag, name)| Some([flag.to_owned(), name.clone()?]));
                ServerSource::BuiltIn(names.flatten().chain(own).collect())
            }
        })
    }

    /// The address of `port` on `--host`.
    pub fn host_and_port(&self, port: u16) -> String {
        let host = self.host.as_deref().unwrap_or("127.0.0.1");
        let host = if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.into() };
        format!("{host}:{port}")
    }

    /// The server's address as far as it is known before a server is started, when its port may still change.
    pub fn nominal_address(&self) -> Result<Address, Refusal> {
        let (key, url) = match &self.base_url {
            Some(url) => ("base_url", url.clone()),
            None => ("host", self.host_and_port(self.port.unwrap_or(DEFAULT_PORT))),
        };
        Address::parse(&url, self.endpoint.as_deref()).at_key(key)
    }

    pub(super) fn protocol(
        &self,
        address: &Address,
        needs_messages: bool,
    ) -> Result<&'static Protocol, Refusal> {
        let by_path = address.protocol();
        if let Some((named, by_path)) = self.backend.zip(by_path) {
            let (name, path) = (by_path.name(), named.path);
            let message =
                format!("the endpoint is for another API; use --backend {name}, or the endpoint /v1{path}");
            require(named == by_path, "backend", message)?;
        }
        let fits = |protocol: &&Protocol| protocol.takes_messages || !needs_messages;
        let default = protocol::ALL.iter().copied().find(fits).expect("one API takes messages");
        let chosen = self.backend.or(by_path).unwrap_or(default);
        let (name, path) = (default.name(), default.path);
        require(
            fits(&chosen),
            if self.backend.is_some() { "backend" } else { "endpoint" },
            format!(
                "this dataset sends several messages a request; use --backend {name} and the endpoint /v1{path}"
            ),
        )?;
        Ok(chosen)
    }
}

fn backend() -> Syntax<Option<&'static Protocol>> {
    let names = protocol::ALL.iter().flat_map(|&api| api.names.iter().map(move |&name| (name, api)));
    choice(&names.collect::<Vec<_>>(), &[])
}

/// Reads `NAME=VALUE`, or `Name: value` as curl takes it. No error repeats the value, which may be a key.
fn header(text: &str) -> Parsed<(String, String)> {
    let (name, value) = parse::split(text, &['=', ':']).ok_or("write it as NAME=VALUE")?;
    if HeaderName::try_from(&name).is_err() || HeaderValue::try_from(&value).is_err() {
        return Err(format!("the header {name:?} holds a character that HTTP does not allow; remove it"));
    }
    Ok((name, value))
}

fn id_prefix(text: &str) -> Parsed<String> {
    let fits_a_header = text.bytes().all(|byte| byte.is_ascii_graphic());
    fits_a_header.then(|| text.into()).ok_or_else(|| "use ASCII, with no spaces".into())
}
