//! What one pass of a suite says of itself, apart from its runs: whether it ended, and what failed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use runs::{Shard, Store, replace_json};
use serde::{Deserialize, Serialize};

use crate::text::distinct_by;

/// The store takes no hidden folder for a label's.
const FOLDER: &str = ".suites";

/// One pass of a suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuitePass {
    /// The name that its runs share.
    pub night: String,
    /// The name of the suite's file.
    pub suite: String,
    /// The version under test.
    pub label: String,
    /// The share of the scenarios that it ran, if other jobs ran the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// When it first began.
    pub started_at: Timestamp,
    /// Whether every scenario has had its turn.
    pub finished: bool,
    /// One sentence for each scenario that failed.
    pub failures: Vec<String>,
}

impl SuitePass {
    /// That of the pass that began last. The passes of a pass in shards are joined into one.
    pub fn newest(store: &Store) -> Result<Option<Self>> {
        newest_first(store).first().map(|path| Ok(read(path)?.joined(store))).transpose()
    }

    /// The newest pass of each suite but that of `self`.
    pub(super) fn of_other_suites(&self, store: &Store) -> Vec<Self> {
        let passes = newest_first(store).into_iter().filter_map(|path| read(&path).ok());
        let newest = distinct_by(passes.filter(|pass| pass.suite != self.suite), |pass| pass.suite.clone());
        newest.into_iter().map(|pass| pass.joined(store)).collect()
    }

    fn joined(self, store: &Store) -> Self {
        let mut pass = self;
        let Some(own) = pass.shard else { return pass };
        let passes: Vec<_> = Self::of_night(store, &pass.night).collect();
        pass.failures.clear();
        for shard in own.all() {
            let Some(part) = passes.iter().find(|part| part.shard == Some(shard)) else {
                pass.failures.push(format!("Shard {shard} of the suite has not run."));
                continue;
            };
            pass.started_at = pass.started_at.min(part.started_at);
            pass.finished &= part.finished;
            pass.failures.extend(part.failures.iter().cloned());
        }
        pass
    }

    /// That of one shard of a pass, if it has begun.
    pub fn of_shard(store: &Store, night: &str, shard: Shard) -> Option<Self> {
        Self::of_night(store, night).find(|pass| pass.shard == Some(shard))
    }

    fn of_night(store: &Store, night: &str) -> impl Iterator<Item = Self> {
        newest_first(store)
            .into_iter()
            .filter_map(|path| read(&path).ok())
            .filter(move |pass| pass.night == night)
    }

    /// Writes it, in place of its earlier state.
    pub fn save(&self, store: &Store) -> Result<()> {
        let shard = self.shard.map_or(String::new(), |shard| format!("-{}", shard.index()));
        let path =
            folder(store).join(format!("{}{shard}.json", self.started_at.strftime("%Y%m%dT%H%M%S%6fZ")));
        fs::create_dir_all(folder(store))
            .and_then(|()| replace_json(&path, self))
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

fn newest_first(store: &Store) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder(store)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|end| end == "json")).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn read(path: &Path) -> Result<SuitePass> {
    let damaged = || format!("{} is damaged; delete it", path.display());
    serde_json::from_slice(&fs::read(path).with_context(damaged)?).with_context(damaged)
}
