//! `report relabel` and `report exclude`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use runs::{Notes, Store, StoredRun};

use super::readable_runs;
use crate::text::printable;

#[derive(Args)]
pub struct Relabel {
    /// The run's id
    run: String,
    /// Its new label
    label: String,
}

#[derive(Args)]
pub struct Exclude {
    /// The run's id
    run: String,
    /// Why, for whoever finds it later
    #[arg(long, default_value = "no reason given", hide_default_value = true)]
    reason: String,
    /// Take the run back into comparisons
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
}

pub fn relabel(store: &Store, flags: Relabel) -> Result<ExitCode> {
    let stored = find(store, &flags.run)?;
    stored.annotate(&Notes { label: Some(flags.label.clone()), ..stored.notes.clone() })?;
    eprintln!("{}", printable(&format!("Moved {} from {} to {}.", flags.run, stored.run.label, flags.label)));
    Ok(ExitCode::SUCCESS)
}

pub fn exclude(store: &Store, flags: Exclude) -> Result<ExitCode> {
    let stored = find(store, &flags.run)?;
    stored.annotate(&Notes { excluded: (!flags.undo).then_some(flags.reason), ..stored.notes.clone() })?;
    eprintln!("Comparisons now {} {}.", if flags.undo { "use" } else { "leave out" }, flags.run);
    Ok(ExitCode::SUCCESS)
}

fn find(store: &Store, id: &str) -> Result<StoredRun> {
    let found = readable_runs(store)?.into_iter().find(|stored| stored.run.id == id);
    found.with_context(|| {
        format!("no run has the id {id:?} in {}; `report list` shows them", store.root().display())
    })
}
