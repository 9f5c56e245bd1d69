//! Why a run was made.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a run was made. It decides whether the run belongs to a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A user asked for this one benchmark, or for a sweep of them.
    #[default]
    Benchmark,
    /// A suite measured the version of one night.
    Night,
    /// A search for the capacity tried one load. The search stores its answer as a run of its own.
    CapacityTrial,
    /// An interleaved comparison measured one of its two sides.
    Comparison,
    /// `loadgen tune` tried one setting of a server.
    Tuning,
    /// The run was read from a result file.
    Import,
}

impl Purpose {
    /// Whether the run shows how its version performs, so that a history may hold it.
    pub fn is_for_history(self) -> bool {
        matches!(self, Self::Benchmark | Self::Night | Self::Import)
    }

    /// Whether the run was measured only to be compared with the other runs of its experiment.
    pub fn is_experiment(self) -> bool {
        matches!(self, Self::Comparison | Self::Tuning)
    }
}
