//! A server's life cycle. Each way to get a server is one file here, with one [`Deployment`].

mod built_in;
mod command;
mod fingerprint;
mod hooks;
mod image;
mod leftovers;
mod url;
mod version;

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};

pub use built_in::{BuiltInEngine, check_engine_arguments};
pub use url::RunningServer;
pub use version::{Recipe, VERSION_PLACEHOLDER, Workspace, depends_on_version};

use super::{Launch, LiveServer};
use crate::spec::{Refusal, ServerCommand, ServerSettings, ServerSource};

/// One way to get a server. The server is measured through its [`LiveServer`], and stops when that is dropped.
pub trait Deployment {
    /// Does what must come before a start and is no part of its time, such as a build.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Starts the server if it is ours to start, waits until it answers, and asks it what it is.
    fn start(&self, settings: &ServerSettings) -> Result<LiveServer>;

    /// Starts the server with other flags, variables or packages, and gives it at most `timeout` to answer.
    fn start_changed(
        &self,
        _launch: &Launch,
        _timeout: Duration,
        _settings: &ServerSettings,
    ) -> Result<LiveServer> {
        bail!("this server cannot be started with a change; give the command that starts it")
    }

    fn abilities(&self) -> Abilities;

    /// The shell command that starts the server, if it is one. Unlike a deployment, it can be started on any thread.
    fn command(&self) -> Option<ServerCommand> {
        None
    }

    /// Whether its starts are taken to be dear, however long the first one took.
    fn has_dear_starts(&self) -> bool {
        false
    }

    /// A hash that changes when the server does, as far as that can be told without starting it. A command that is
    /// resumed reuses earlier runs only while this stays the same.
    fn fingerprint(&self, settings: &ServerSettings) -> String;
}

/// What a deployment can do beyond giving a server.
#[derive(Clone, Copy)]
pub struct Abilities {
    /// Whether [`Deployment::start_changed`] works.
    pub can_change: bool,
    /// Whether it can be up at the same time as another version.
    pub can_run_beside_others: bool,
    /// Whether it starts its server with the hook of `--emulate-gpu`.
    pub can_emulate_gpu: bool,
}

/// The deployment that `--base-url`, `--port` or `--engine-args` names.
pub fn named_by(settings: &ServerSettings) -> Result<Rc<dyn Deployment>, Refusal> {
    Ok(match settings.source()? {
        ServerSource::Url(url) => Rc::new(RunningServer::at(url)),
        ServerSource::DefaultUrl(url) => Rc::new(RunningServer { url, is_default: true }),
        ServerSource::BuiltIn(arguments) => Rc::new(BuiltInEngine { arguments }),
    })
}
