//! What one pass of a suite says of itself, apart from its runs: whether it ended, and what failed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use runs::Store;
use serde::{Deserialize, Serialize};

/// The store takes no hidden folder for a label's.
const FOLDER: &str = ".suites";

/// One pass of a suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logbook {
    /// The name that its runs share.
    pub night: String,
    /// The name of the suite's file.
    pub suite: String,
    /// The version under test.
    pub label: String,
    /// When it first began.
    pub started_at: Timestamp,
    /// Whether every scenario has had its turn.
    pub finished: bool,
    /// One sentence for each scenario that failed.
    pub failures: Vec<String>,
}

impl Logbook {
    /// That of the pass that began last.
    pub fn newest(store: &Store) -> Result<Option<Self>> {
        let entries = fs::read_dir(folder(store)).into_iter().flatten().flatten().map(|entry| entry.path());
        let Some(path) = entries.filter(|path| path.extension().is_some_and(|end| end == "json")).max()
        else {
            return Ok(None);
        };
        let damaged = || format!("{} is damaged; delete it", path.display());
        serde_json::from_slice(&fs::read(&path).with_context(damaged)?).with_context(damaged)
    }

    /// Writes it, in place of its earlier state.
    pub fn save(&self, store: &Store) -> Result<()> {
        let path = folder(store).join(self.started_at.strftime("%Y%m%dT%H%M%S%6fZ.json").to_string());
        let (unfinished, text) = (path.with_extension("partial"), serde_json::to_vec_pretty(self)?);
        fs::create_dir_all(folder(store))
            .and_then(|()| fs::write(&unfinished, text))
            .and_then(|()| fs::rename(&unfinished, &path))
            .with_context(|| format!("cannot write {}; choose another --store", path.display()))
    }

    pub(super) fn problems(mut self) -> Vec<String> {
        self.failures
            .extend((!self.finished).then(|| "The suite was interrupted; run it again to go on.".into()));
        self.failures
    }
}

fn folder(store: &Store) -> PathBuf {
    store.root().join(FOLDER)
}
