//! What a server counted over a whole run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far a server's counters rose during a run, summed over its workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerTotals {
    /// The prompt tokens that its prefix cache had, and those that were looked up.
    pub prefix_cache: Option<[f64; 2]>,
    /// The draft tokens that speculative decoding accepted, and those that it proposed.
    pub speculation: Option<[f64; 2]>,
    /// The mean power of all its GPUs.
    pub gpu_watts: Option<f64>,
}
