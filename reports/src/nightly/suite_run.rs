//! What one pass of a suite says of itself, apart from its runs: whether it ended, and what failed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use runs::{Shard, Store};
use serde::{Deserialize, Serialize};

use crate::nightly::alerts::{read_json, write_json};
use crate::text::distinct_by;

/// The store takes no hidden folder for a label's.
const FOLDER: &str = ".suites";

/// One pass of a suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuiteRun {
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

impl SuiteRun {
    /// That of the pass that began last. The passes of a pass in shards are joined into one.
    pub fn newest(store: &Store) -> Result<Option<Self>> {
        newest_first(store).first().map(|path| Ok(read_json::<Self>(path)?.joined(store))).transpose()
    }

    /// The newest pass of each suite but that of `self`.
    pub(super) fn of_other_suites(&self, store: &Store) -> Vec<Self> {
        let passes = newest_first(store).into_iter().filter_map(|path| read_json::<Self>(&path).ok());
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
            .filter_map(|path| read_json::<Self>(&path).ok())
            .filter(move |pass| pass.night == night)
    }

    /// Writes it, in place of its earlier state.
    pub fn save(&self, store: &Store) -> Result<()> {
        let shard = self.shard.map_or(String::new(), |shard| format!("-{}", shard.index()));
        let path =
            folder(store).join(format!("{}{shard}.json", self.started_at.strftime("%Y%m%dT%H%M%S%6fZ")));
        write_json(&path, self)
    }

    /// Deletes the passes of a night whose runs are deleted.
    pub(crate) fn delete(store: &Store, night: &str) -> Result<()> {
        let mut own = newest_first(store)
            .into_iter()
            .filter(|path| read_json::<Self>(path).is_ok_and(|pass| pass.night == night));
        own.try_for_each(|path| {
            fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))
        })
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
