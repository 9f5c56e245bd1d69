//! What a server was made of and what it said, beyond its settings. It is large, so it is kept beside `run.json`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Attachment;

/// The content of `server.json`. A part that could not be read is empty. Nothing here holds a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Snapshot {
    /// The flags of the server's process. One that takes no value has the value `on`.
    pub flags: BTreeMap<String, String>,
    /// Its environment variables, without those that it only inherited and that no server is known to read.
    pub variables: BTreeMap<String, String>,
    /// The CPUs that it may run on, such as `0,1`.
    pub cpus: Option<String>,
    /// The version of each Python package that it can import.
    pub packages: BTreeMap<String, String>,
    /// The version and size of each shared library that it loaded, outside Python's packages.
    pub libraries: BTreeMap<String, String>,
    /// The lines of its start-up log, with times, addresses and folders masked.
    pub log: Vec<String>,
    /// How far each of its Prometheus counters rose during the run, for each request.
    pub counters: BTreeMap<String, f64>,
    /// Whether its text went through the allow-list. That of an earlier release goes through it when it is read.
    pub allow_listed: bool,
}

impl Attachment for Snapshot {
    const FILE: &str = "server.json";

    fn after_reading(&mut self) {
        self.redact();
    }
}
