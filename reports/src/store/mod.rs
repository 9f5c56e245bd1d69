//! Reads a store's runs, with a warning on stderr for each one that is damaged. It also joins shards into one run, and
//! packs runs into one file.

pub(crate) mod merge;
pub(crate) mod runs_file;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use formats::tell;
use runs::{Listing, Store, StoredRun};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The runs of `store` that can be read, oldest first.
pub fn readable_runs(store: &Store) -> Result<Vec<StoredRun>> {
    store.list().map(readable)
}

/// Everything in `store`, for a command whose result depends on what is damaged.
pub fn listing(store: &Store) -> Result<Listing> {
    store.list().inspect(warn)
}

pub(crate) fn readable(listing: Listing) -> Vec<StoredRun> {
    warn(&listing);
    listing.runs
}

fn warn(listing: &Listing) {
    listing.skipped.iter().for_each(|problem| warn_of_skipped(problem));
    for folder in &listing.copies {
        tell!("warning: {} is a copy of another run, which counts once; delete it", folder.display());
    }
}

/// Warns if a run has lost records, and returns whether it is whole.
pub(crate) fn check_records(stored: &StoredRun) -> bool {
    stored.check_records().inspect_err(|error| tell!("warning: a run is damaged: {error:#}")).is_ok()
}

/// `runs`, with figures for those that were never finished.
pub(crate) fn recovered(mut runs: Vec<StoredRun>) -> Vec<StoredRun> {
    runs.retain_mut(|stored| {
        stored.recover().map_err(|error| warn_of_skipped(&format!("{error:#}"))).is_ok()
    });
    runs
}

pub(crate) fn warn_of_skipped(problem: &str) {
    tell!("warning: skipped a run: {problem}");
}

/// Reads one of the JSON files that a store keeps beside its runs.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).with_context(|| damaged(path))?;
    serde_json::from_slice(&bytes).with_context(|| damaged(path))
}

/// Writes such a file, all at once or not at all.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let unwritable = || format!("cannot write {}; choose another --store", path.display());
    fs::create_dir_all(path.parent().unwrap_or(path)).with_context(unwritable)?;
    runs::replace_json(path, value).with_context(unwritable)
}

pub(crate) fn damaged(path: &Path) -> String {
    format!("{} is damaged; restore it, or delete it", path.display())
}

/// The JSON files in one of a store's hidden folders, in order of name. A folder that does not exist is empty.
pub(crate) fn json_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = || format!("cannot read {}; make the folder readable", folder.display());
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(unreadable)?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry.with_context(unreadable)?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
