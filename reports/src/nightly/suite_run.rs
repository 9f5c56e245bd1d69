//! What one run of a suite says of itself, apart from its measurements: whether it ended, and what failed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use runs::{Shard, Store, redact};
use serde::{Deserialize, Serialize};

use crate::store::{json_files, read_json, write_json};
use crate::text::distinct_by;

/// The folder is hidden, so that the store does not take it for a label's.
const FOLDER: &str = ".suites";

/// One run of a suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuiteRun {
    /// The name that its measurements share.
    pub night: String,
    /// The [name](Self::suite_name) of the suite.
    pub suite: String,
    /// The version under test.
    pub label: String,
    /// The share of the scenarios that it ran, if other jobs ran the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// Whether it was to run every scenario of the suite, and not only those that `--only` names.
    #[serde(default)]
    pub is_whole_suite: bool,
    /// When it first began.
    pub started_at: Timestamp,
    /// Whether every scenario has had its turn.
    pub finished: bool,
    /// One sentence for each scenario that failed.
    pub failures: Vec<String>,
}

impl SuiteRun {
    /// The name of the suite in this file: its path from the working directory. Two files of one name in different
    /// folders are two suites.
    pub fn suite_name(path: &Path) -> String {
        let whole = path.canonicalize().unwrap_or_else(|_| path.into());
        let working_directory = Path::new(".").canonicalize().unwrap_or_default();
        whole.strip_prefix(working_directory).unwrap_or(&whole).to_string_lossy().into_owned()
    }

    /// Returns the newest suite run. The shards of one suite run count as one.
    pub fn newest(store: &Store) -> Result<Option<Self>> {
        Ok(Self::newest_first(store)?.into_iter().next())
    }

    /// Returns every suite run, with the shards of each joined. It fails if the newest file is damaged, since that may
    /// hide a failure. An older one is skipped.
    pub(crate) fn newest_first(store: &Store) -> Result<Vec<Self>> {
        let mut parts: Vec<Self> = Vec::new();
        for (age, path) in json_files(&folder(store))?.iter().rev().enumerate() {
            match Self::read(path) {
                Ok(part) => parts.push(part),
                Err(error) if age == 0 => return Err(error),
                Err(_) => {}
            }
        }
        let newest_parts = distinct_by(&parts, |part| part.night.clone());
        Ok(newest_parts.into_iter().map(|part| part.joined_with(&parts)).collect())
    }

    fn joined_with(&self, all_parts: &[Self]) -> Self {
        let mut whole = self.clone();
        let Some(own_shard) = self.shard else { return whole };
        whole.failures.clear();
        for shard in own_shard.all() {
            match all_parts.iter().find(|part| part.night == self.night && part.shard == Some(shard)) {
                Some(part) => {
                    whole.started_at = whole.started_at.min(part.started_at);
                    whole.finished &= part.finished;
                    whole.failures.extend(part.failures.iter().cloned());
                }
                None => whole.failures.push(format!("Shard {shard} of the suite has not run.")),
            }
        }
        whole
    }

    /// Returns one shard of a suite run, if it has begun.
    pub fn of_shard(store: &Store, night: &str, shard: Shard) -> Option<Self> {
        let paths = json_files(&folder(store)).ok()?;
        let mut parts = paths.iter().rev().filter_map(|path| Self::read(path).ok());
        parts.find(|part| part.night == night && part.shard == Some(shard))
    }

    /// Reads one file, and leaves only what is fit to be stored, since earlier releases kept a server's whole error.
    fn read(path: &Path) -> Result<Self> {
        let mut part: Self = read_json(path)?;
        for failure in &mut part.failures {
            *failure = match failure.split_once(" failed: ") {
                Some((scenario, reason)) => format!("{scenario} failed: {}", redact::text(reason)),
                None => redact::text(failure),
            };
        }
        Ok(part)
    }

    /// Writes every suite run again, with only what is fit to be stored.
    pub(crate) fn redact_all(store: &Store) -> Result<()> {
        json_files(&folder(store))?.iter().try_for_each(|path| write_json(path, &Self::read(path)?))
    }

    /// Writes it, in place of its earlier state.
    pub fn save(&self, store: &Store) -> Result<()> {
        let mut name = self.started_at.strftime("%Y%m%dT%H%M%S%6fZ").to_string();
        if let Some(shard) = self.shard {
            name += &format!("-{}", shard.index());
        }
        write_json(&folder(store).join(name + ".json"), self)
    }

    /// Deletes the suite run of a night whose measurements are deleted.
    pub(crate) fn delete(store: &Store, night: &str) -> Result<()> {
        for path in json_files(&folder(store))? {
            if read_json::<Self>(&path).is_ok_and(|part| part.night == night) {
                fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// One sentence for each reason why it fails the job.
    pub(crate) fn problems(&self) -> Vec<String> {
        let mut problems = self.failures.clone();
        if !self.finished {
            problems.push("The suite was interrupted; run it again to go on.".into());
        }
        problems
    }
}

fn folder(store: &Store) -> PathBuf {
    store.root().join(FOLDER)
}
