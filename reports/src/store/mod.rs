//! Reads a store's runs, with a warning on stderr for each one that is damaged. It also joins shards into one run, and
//! packs runs into one file.

pub(crate) mod merge;
pub(crate) mod runs_file;

use anyhow::Result;
use formats::tell;
use runs::{Listing, Store, StoredRun};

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
    runs.retain_mut(|one| one.recover().map_err(|error| warn_of_skipped(&format!("{error:#}"))).is_ok());
    runs
}

pub(crate) fn warn_of_skipped(problem: &str) {
    tell!("warning: skipped a run: {problem}");
}
