//! Reads a server's CPU time and memory, from the best source that there is.

mod process_tree;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod system;
mod threads;

use std::time::Duration;

use runs::UsageSource;

pub use process_tree::ProcessTree;
pub use system::evict_from_page_cache;
pub use threads::ThreadTimes;

use super::meter::{Memory, Meter};
use super::{LiveServer, gauges};

/// These programs listen on a server's port, and only pass its requests on.
const FORWARDERS: [&str; 6] = ["ssh", "kubectl", "socat", "docker-proxy", "rootlessport", "pasta"];

impl LiveServer {
    /// The server's processes, if they run on this machine.
    pub fn process_tree(&self) -> Option<ProcessTree> {
        let processes = self.processes.as_ref()?;
        if FORWARDERS.contains(&processes.main.name().as_str()) {
            return None;
        }
        Some(ProcessTree::new(processes.all.clone()))
    }

    /// The best source of the server's CPU time and memory, if it has any.
    pub fn meter(&self) -> Option<Box<dyn Meter + '_>> {
        if let Some(meter) = self.instance.as_ref().and_then(|instance| instance.meter()) {
            return Some(meter);
        }
        if let Some(tree) = self.process_tree() {
            return Some(Box::new(tree));
        }
        let mut own = OwnMetrics(self);
        own.memory()?;
        Some(Box::new(own))
    }
}

/// The figures that a Prometheus client gives of its own process.
struct OwnMetrics<'a>(&'a LiveServer);

impl OwnMetrics<'_> {
    /// The sum over the workers, if each of them has the metric.
    fn read(&self, name: &str) -> Option<f64> {
        self.0.metrics()?.iter().map(|text| gauges::sum(text, name)).sum()
    }
}

impl Meter for OwnMetrics<'_> {
    fn source(&self) -> UsageSource {
        UsageSource::Metrics
    }

    fn cpu_time(&mut self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.read("process_cpu_seconds_total")?).ok()
    }

    fn memory(&mut self) -> Option<Memory> {
        let resident_mb = self.read("process_resident_memory_bytes")? / 1e6;
        Some(Memory { resident_mb, private_mb: vec![("the process behind /metrics".into(), resident_mb)] })
    }

    fn period(&self) -> Duration {
        Duration::from_secs(1)
    }
}
