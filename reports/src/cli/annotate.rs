//! `report relabel`, `report exclude` and `report accept`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use formats::tell;
use runs::{Store, StoredRun};

use super::{readable_runs, sides};
use crate::text::count;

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

#[derive(Args)]
pub struct Accept {
    /// The version, whose losses and all earlier ones are known
    label: String,
    /// Why, for whoever finds it later
    #[arg(long, default_value = "no reason given", hide_default_value = true)]
    reason: String,
    /// Let it alert again
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
}

pub fn relabel(store: &Store, flags: Relabel) -> Result<ExitCode> {
    let stored = find(store, &flags.run)?;
    stored.annotate(|notes| notes.label = Some(flags.label.clone()))?;
    tell!("Moved {} from {} to {}.", flags.run, stored.run.label, flags.label);
    Ok(ExitCode::SUCCESS)
}

pub fn exclude(store: &Store, flags: Exclude) -> Result<ExitCode> {
    let stored = find(store, &flags.run)?;
    stored.annotate(|notes| notes.excluded = (!flags.undo).then_some(flags.reason))?;
    tell!("Comparisons now {} {}.", if flags.undo { "use" } else { "leave out" }, flags.run);
    Ok(ExitCode::SUCCESS)
}

pub fn accept(store: &Store, Accept { label, reason, undo }: Accept) -> Result<ExitCode> {
    let mut runs = readable_runs(store)?;
    runs.retain(|stored| sides::names(&label, stored));
    ensure!(
        !runs.is_empty(),
        "no run has the label {label:?} in {}; `report list` shows them",
        store.root().display()
    );
    for stored in &runs {
        stored.annotate(|notes| notes.accepted = (!undo).then(|| reason.clone()))?;
    }
    let state = if undo { "no longer accepted" } else { "accepted, and later nights are held to its speed" };
    tell!("{} ({}) is {state}.", label, count(runs.len(), "run"));
    Ok(ExitCode::SUCCESS)
}

fn find(store: &Store, id: &str) -> Result<StoredRun> {
    let found = readable_runs(store)?.into_iter().find(|stored| stored.run.id == id);
    found.with_context(|| {
        format!("no run has the id {id:?} in {}; `report list` shows them", store.root().display())
    })
}
