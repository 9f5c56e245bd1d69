//! What a run cost its server in CPU time and memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::growth::{Growth, MemoryPoint};

/// The CPU time and memory of a server during one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// Where the CPU time and the memory were read, if anywhere.
    pub source: Option<UsageSource>,
    /// The CPU time for each completed request, with the work after its reply.
    pub cpu_ms_per_request: Option<f64>,
    /// The most resident memory in any sample.
    pub peak_memory_mb: Option<f64>,
    /// The most memory of all its GPUs in any sample.
    pub peak_gpu_memory_mb: Option<f64>,
    /// Whether one of its processes had a GPU open.
    pub uses_gpu: bool,
    /// Its private memory as the run went on.
    pub memory: Vec<MemoryPoint>,
    /// What became of that memory.
    pub growth: Option<Growth>,
}

/// Where a server's CPU time and memory were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UsageSource {
    /// All of its processes, in `/proc`.
    Processes,
    /// The cgroup of its container.
    Cgroup,
    /// Its own Prometheus metrics, which cover only the process that serves them.
    Metrics,
}

/// How the CPU time of a run was measured in a duet, in which both sides work at once on the same cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Duet {
    /// How many cores the two servers shared.
    pub cores: usize,
    /// The mean end-to-end latency of the requests that both servers answered while the other still worked.
    pub latency_ms: Option<f64>,
    /// The CPU time of all the server's threads over that of its busiest, while it worked alone. A server that
    /// mostly waits has none.
    pub busy_threads: Option<f64>,
    /// Whether the server went on using the CPU long after its last reply, as threads do that spin while they wait.
    pub spins: bool,
}
