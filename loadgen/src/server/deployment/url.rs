//! A server that somebody else has started.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::{Abilities, Deployment};
use crate::server::LiveServer;
use crate::server::http::Http;
use crate::server::ready::Starting;
use crate::spec::ServerSettings;

pub struct RunningServer {
    pub(super) url: String,
    /// Whether the URL is vLLM's default address, which the user did not write.
    pub(super) is_default: bool,
}

impl RunningServer {
    pub fn at(url: String) -> Self {
        Self { url, is_default: false }
    }

    fn reach(&self, settings: &ServerSettings) -> Result<LiveServer> {
        let http = Http::new(&self.url, settings)?;
        LiveServer::when_ready(Starting { http: Some(http), instance: None, settings })
    }
}

impl Deployment for RunningServer {
    fn start(&self, settings: &ServerSettings) -> Result<LiveServer> {
        let mut server = match self.reach(settings) {
            Err(error) if self.is_default => {
                let model = settings.model.as_deref().unwrap_or("NAME");
                return Err(anyhow!(
                    "{error:#}. For the built-in engine, use --engine-args \"--model {model}\""
                ));
            }
            reached => reached?,
        };
        server.inspect_running(settings)?;
        Ok(server)
    }

    fn abilities(&self) -> Abilities {
        Abilities { can_change: false, can_run_beside_others: true, can_emulate_gpu: false }
    }

    /// The server is asked for its version and its settings, and is not waited for.
    fn fingerprint(&self, settings: &ServerSettings) -> String {
        let impatient = ServerSettings { ready_check_timeout_sec: Some(Duration::ZERO), ..settings.clone() };
        let reported = self.reach(&impatient).ok().map(|server| server.info).unwrap_or_default();
        runs::short_hash(json!([reported.url, reported.version, reported.settings]).to_string())
    }
}
