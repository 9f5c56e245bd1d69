//! Where a server's time went, in a pass of the load that was made apart from the timed one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Attachment;

/// One profiler's view of one pass. `profiles.json` holds a list of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// What was recorded, such as `perf` or `GPU kernels`. Only profiles of one source are compared.
    pub source: String,
    /// The milliseconds for each request that were spent at the top of each stack. A stack is its frames from
    /// the outermost on, joined by semicolons.
    pub stacks: BTreeMap<String, f64>,
}

impl Attachment for Vec<Profile> {
    const FILE: &str = "profiles.json";
}
