//! The server under test: building it, starting it, waiting for it, describing it and stopping it.

mod container_meter;
pub mod deployment;
mod docker;
mod emulation;
mod exporters;
pub mod gauges;
mod git;
mod help;
mod http;
mod identity;
mod in_container;
mod instance;
mod launch;
mod meter;
mod packages;
mod process;
mod procfs;
mod ready;
mod scratch;
mod secrets;
mod snapshot;
mod startup_log;
mod tls;
mod usage;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use nix::libc::ECONNREFUSED;
use runs::{Cause, Record};

pub use deployment::Deployment;
use emulation::Hook;
pub use emulation::with_fitted_costs;
pub use exporters::Exporter;
pub use git::Repository;
pub use help::Help;
pub use http::Http;
use identity::Model;
use instance::Instance;
pub use launch::{Flag, Launch};
pub use meter::{Memory, Meter, QUIET_CORES};
pub use process::Process;
pub use procfs::Processes;
use ready::Starting;
pub use ready::{DidNotStart, is_unavailable};
pub use scratch::Scratch;
pub use secrets::{Secrets, is_of_shell};
pub use usage::{ProcessTree, ThreadTimes, evict_from_page_cache};

/// A server that answers. If we started it, dropping this stops it.
pub struct LiveServer {
    pub http: Http,
    pub socket: SocketAddr,
    pub models: Vec<Model>,
    pub exporters: Vec<Exporter>,
    /// What is stored about the server.
    pub info: runs::Server,
    pub is_built_in: bool,
    /// Whether a run has been set up on it.
    pub has_served: AtomicBool,
    /// How its process was started, where that can be read.
    pub launch: Option<Launch>,
    pub processes: Option<Processes>,
    pub secrets: Secrets,
    /// What is left of its start, if we started it.
    pub warming: Option<Warming>,
    instance: Option<Box<dyn Instance>>,
    /// The hook of `--emulate-gpu`. It comes after the instance, so that it outlasts the server.
    hook: Option<Hook>,
}

/// How a server that has just started is warmed up before its first run.
#[derive(Clone, Copy, Default)]
pub struct Warming {
    /// How much of its time to start is left.
    pub time_left: Duration,
    /// How long its speed must have been steady, if the user or its kind says.
    pub settle_time: Option<Duration>,
    /// Whether it may have several workers, of which some are late.
    pub may_have_workers: bool,
}

impl Warming {
    /// A worker that is later than this, and whose absence fails no request, cannot be seen from outside.
    const SETTLE_TIME_OF_WORKERS: Duration = Duration::from_secs(30);

    /// How long its speed must have been steady. With zero, it is measured at once.
    pub fn steady_for(&self) -> Duration {
        let by_default = if self.may_have_workers { Self::SETTLE_TIME_OF_WORKERS } else { Duration::ZERO };
        self.settle_time.unwrap_or(by_default)
    }
}

impl LiveServer {
    /// Waits until the server answers, and asks it what it is.
    fn when_ready(starting: Starting) -> Result<Self> {
        let settings = starting.settings;
        let began = starting.instance.as_ref().map(|(instance, _)| instance.started_at());
        let timeout = starting.instance.as_ref().map(|(_, timeout)| *timeout);
        let (http, socket, is_router) = starting.wait()?;
        let warming = began.zip(timeout).map(|(began, timeout)| Warming {
            time_left: timeout.saturating_sub(began.elapsed()),
            settle_time: None,
            may_have_workers: is_router,
        });
        let startup_s = began.map(|began| began.elapsed().as_millis() as f64 / 1e3);
        let models = identity::models(&http)?;
        let info = runs::Server { startup_s, ..identity::describe(&http, &models) };
        let exporters =
            settings.metrics_url.iter().map(|url| Exporter::open(url, settings)).collect::<Result<_>>()?;
        Ok(Self {
            http,
            socket,
            models,
            exporters,
            info,
            is_built_in: false,
            has_served: false.into(),
            launch: None,
            processes: None,
            secrets: Secrets::default(),
            warming,
            instance: None,
            hook: None,
        })
    }

    /// Has the server warmed up until its speed has been steady for `settle_time`, if there is one.
    fn settle_for(&mut self, settle_time: Option<Duration>) {
        self.warming.get_or_insert_default().settle_time = settle_time;
    }

    /// Makes this a server of ours, which `instance` keeps running until it is dropped.
    fn owning(mut self, instance: impl Instance + 'static) -> Self {
        self.info.start_id = Some(runs::random_id());
        self.instance = Some(Box::new(instance));
        self
    }

    /// Makes sure that a server which was started with a `hook` runs on its emulated GPU, and says so in what is stored.
    fn emulated_by(mut self, hook: Option<Hook>) -> Result<Self> {
        if let Some(hook) = &hook {
            hook.confirm(&self.http, &self.models)?;
            self.info.settings.insert(runs::Server::EMULATED_GPU.into(), hook.costs.to_string());
        }
        self.hook = hook;
        Ok(self)
    }

    /// All that the server has printed, if we started it.
    pub fn log(&mut self) -> &[u8] {
        self.instance.as_mut().map_or(&[], |instance| instance.log())
    }

    /// The names of the files that its processes have mapped, such as shared libraries.
    pub fn mapped_file_names(&self) -> BTreeSet<OsString> {
        let paths =
            self.processes.iter().flat_map(|processes| &processes.all).flat_map(|pid| pid.mapped_files());
        paths.filter_map(|path| Some(path.file_name()?.to_owned())).collect()
    }

    /// Fails if the server's emulated GPU has refused what it was asked.
    pub fn check_emulation(&self) -> Result<()> {
        self.hook.iter().try_for_each(Hook::check)
    }

    /// The most tokens that the server takes in a prompt and its reply for `model`, if it says.
    pub fn context_len(&self, model: &str) -> Option<u32> {
        let of_model = self.listed(model).and_then(|model| model.context_len);
        // SGLang also refuses a request that its KV cache could not hold.
        let of_cache = self.info.settings.get("max_req_len").and_then(|tokens| tokens.parse().ok());
        of_model.or_else(|| identity::context_len(&self.info)).into_iter().chain(of_cache).min()
    }

    /// The most tokens that the server takes in a prompt, if it has such a limit, as TGI and SGLang do.
    pub fn max_input_len(&self) -> Option<u32> {
        ["max_input_tokens", "max_req_input_len"]
            .iter()
            .find_map(|key| self.info.settings.get(*key)?.parse().ok())
    }

    /// The name by which a request asks for `model`. SGLang takes an adapter as `BASE:ADAPTER`, and would serve its
    /// bare name with the base model.
    pub fn name_in_requests(&self, model: &str) -> String {
        let base =
            self.models.iter().find(|listed| listed.id == model).and_then(|listed| listed.parent.as_ref());
        match base {
            Some(base) if self.info.name.as_deref() == Some("sglang") => format!("{base}:{model}"),
            _ => model.into(),
        }
    }

    /// Names under which the tokenizer of `model` might be found, the likeliest first.
    pub fn tokenizer_names(&self, model: &str) -> Vec<String> {
        let settings = ["tokenizer_path", "model_id"].map(|key| self.info.settings.get(key).cloned());
        let listed = self.listed(model).map(|model| [model.root.clone(), Some(model.id.clone())]);
        settings.into_iter().chain(listed.into_iter().flatten()).flatten().collect()
    }

    /// Whether the failures among `records` were caused by the server going down, for good or for a while.
    pub fn went_down(&self, records: &[Record]) -> bool {
        let mut failures = records.iter().filter_map(Record::failure).peekable();
        if failures.peek().is_none() {
            return false;
        }
        // An overloaded server lets connections wait. They are refused only where nothing listens.
        let refused = io::Error::from_raw_os_error(ECONNREFUSED).to_string();
        let became_unhealthy = || {
            records.iter().any(Record::completed)
                && self.http.health().is_some_and(|status| status.is_server_error())
        };
        failures.any(|failure| failure == (Cause::Connect, &refused))
            || self.http.reach().is_err()
            || became_unhealthy()
    }

    /// The entry for `model`, or else the only entry, since some servers answer to any name.
    fn listed(&self, model: &str) -> Option<&Model> {
        let only = self.models.first().filter(|_| self.models.len() == 1);
        self.models.iter().find(|listed| listed.id == model).or(only)
    }
}
