//! The server under test: building it, starting it, waiting for it, describing it and stopping it.

mod cpu_clock;
mod exporters;
pub mod gauges;
mod git;
mod help;
mod http;
mod identity;
mod launch;
mod packages;
mod process;
mod procfs;
mod ready;
mod scratch;
mod secrets;
mod snapshot;
mod start;
mod startup_log;
mod tls;
pub mod versions;

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;

use nix::libc::ECONNREFUSED;
use reqwest::Method;
use runs::{Cause, Record};

pub use cpu_clock::CpuClock;
pub use exporters::Exporter;
pub use git::Repository;
pub use help::Help;
pub use http::Http;
use identity::Model;
pub use launch::{Flag, Launch};
pub use process::Process;
pub use ready::DidNotStart;
pub use scratch::Scratch;
pub use secrets::{Secrets, is_of_shell};
pub use snapshot::Processes;
pub use start::check_engine_arguments;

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
    process: Option<Process>,
}

impl LiveServer {
    /// The most tokens that the server takes in a prompt and its reply for `model`, if it says.
    pub fn context_len(&self, model: &str) -> Option<u32> {
        self.listed(model).and_then(|model| model.context_len).or_else(|| identity::context_len(&self.info))
    }

    /// The most tokens that the server takes in a prompt, if it has such a limit, as TGI does.
    pub fn max_input_len(&self) -> Option<u32> {
        self.info.settings.get("max_input_tokens")?.parse().ok()
    }

    /// Names under which the tokenizer of `model` might be found, the likeliest first.
    pub fn tokenizer_names(&self, model: &str) -> Vec<String> {
        let settings = ["tokenizer_path", "model_id"].map(|key| self.info.settings.get(key).cloned());
        let listed = self.listed(model).map(|model| [model.root.clone(), Some(model.id.clone())]);
        settings.into_iter().chain(listed.into_iter().flatten()).flatten().collect()
    }

    /// The clock of the server's CPU time, if we started it.
    pub fn cpu_clock(&self) -> Option<CpuClock> {
        CpuClock::of(&self.process.as_ref()?.family())
    }

    /// Asks the server to empty its prefix cache, and returns whether it did.
    pub fn reset_prefix_cache(&self) -> bool {
        ["/reset_prefix_cache?reset_external=true", "/flush_cache"].iter().any(|path| {
            let answer = self.http.call(Method::POST, self.http.address.in_root(path));
            answer.is_ok_and(|(status, body)| {
                status.is_success() && !body.replace(' ', "").contains("\"success\":false")
            })
        })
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
