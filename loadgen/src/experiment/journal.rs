//! What a search has learned so far. It is kept in the store, so that an interrupted search goes on where it was.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reports::compare::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Experiment;
use super::arm::Arm;

/// Values by their keys. Each change is written at once.
pub struct Journal {
    path: PathBuf,
    entries: BTreeMap<String, Value>,
}

impl Experiment {
    /// Opens the journal of the `search` among these `arms`. `restart` forgets what it holds.
    ///
    /// The budget and the other limits may change between two attempts at one search. If the servers, the load, the
    /// method or the gate have changed, it is another search, with another journal.
    pub fn journal(&self, search: &str, arms: &[Arm], options: &Options, restart: bool) -> Result<Journal> {
        let spec = self.spec();
        let servers: Vec<_> =
            arms.iter().map(|arm| (&arm.name, arm.deployment.fingerprint(&spec.server))).collect();
        let method = self.pairs.side_by_side_flag();
        let identity = json!([servers, spec.fingerprint(), spec.output.label, options.fingerprint(), method]);
        let path =
            self.store().root().join(format!(".{search}-{}.json", runs::short_hash(identity.to_string())));
        let mut journal = Journal { path, entries: BTreeMap::new() };
        if !restart && let Ok(bytes) = fs::read(&journal.path) {
            journal.entries = serde_json::from_slice(&bytes).with_context(|| journal.damaged())?;
        }
        Ok(journal)
    }
}

impl Journal {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.entries.get(key).map(T::deserialize).transpose().with_context(|| self.damaged())
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.entries.insert(key.into(), serde_json::to_value(value)?);
        runs::replace_json(&self.path, &self.entries)
            .with_context(|| format!("cannot write {}; choose another --store", self.path.display()))
    }

    /// How many values it holds.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Forgets everything. A search that has ended does this, since it is never resumed.
    pub fn clear(&mut self) -> Result<()> {
        self.entries.clear();
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.path.display())),
        }
    }

    fn damaged(&self) -> String {
        format!("{} is damaged; add --restart", self.path.display())
    }
}
