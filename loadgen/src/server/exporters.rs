//! The Prometheus endpoints of `--metrics-url`: the workers behind a router, and DCGM's exporters.

use anyhow::{Context, Result, ensure};
use runs::Gauges;

use super::{Http, LiveServer, gauges};
use crate::spec::ServerSettings;

pub struct Exporter {
    http: Http,
    is_worker: bool,
    pub has_energy: bool,
    pub has_gpu_memory: bool,
}

impl Exporter {
    /// Fails unless `url` answers with metrics that we can use.
    pub fn open(url: &str, settings: &ServerSettings) -> Result<Self> {
        let mut exporter = Self {
            http: Http::anonymous(url, settings)?,
            is_worker: false,
            has_energy: false,
            has_gpu_memory: false,
        };
        let name = exporter.http.address.public();
        let text =
            exporter.read().with_context(|| format!("{name} gives no metrics; correct --metrics-url"))?;
        exporter.is_worker = gauges::parse(&text) != Gauges::default()
            || gauges::counters(&text).keys().any(|name| name.contains(':') || name.starts_with("trtllm_"));
        exporter.has_energy = gauges::gpu_joules(&text).is_some();
        exporter.has_gpu_memory = gauges::gpu_memory_mb(&text).is_some();
        ensure!(
            exporter.is_worker || exporter.has_energy || exporter.has_gpu_memory,
            "{name} has neither an LLM server's metrics nor {}; correct --metrics-url",
            gauges::GPU_ENERGY
        );
        Ok(exporter)
    }

    /// The URL may end at the host or at the route of the metrics.
    pub fn read(&self) -> Option<String> {
        self.http.text(if self.http.address.in_root("").path() == "/" { "/metrics" } else { "" })
    }
}

impl LiveServer {
    /// The metrics of each worker, or else the server's own. It is `None` unless all of them answer.
    pub fn metrics(&self) -> Option<Vec<String>> {
        let mut workers = self.exporters.iter().filter(|exporter| exporter.is_worker).peekable();
        if workers.peek().is_some() {
            workers.map(Exporter::read).collect()
        } else {
            Some(vec![self.http.text(gauges::route(self.info.name.as_deref()))?])
        }
    }
}
