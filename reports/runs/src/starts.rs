//! What a run stores of how its server was started.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A run's place in a comparison whose starts are dear. Such a comparison is first judged after two pairs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DearStart {
    /// Which of its start's runs this is, from 0. The runs of one start count as one.
    pub repeat: usize,
    /// The noise between starts that the store knew, by metric. Only the base's first run has it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub known_noise: BTreeMap<String, StartNoise>,
}

/// How much a metric differs between starts of one server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StartNoise {
    /// The standard deviation of its logarithm.
    pub spread: f64,
    /// The number of starts that this rests on, less one for each server.
    pub degrees_of_freedom: usize,
}

/// The container image that a server ran in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageUsed {
    /// Its name and tag.
    pub name: String,
    /// Its digest in its registry, or its id if it was never in one.
    pub digest: String,
}
