//! Finds the runs that each side of a comparison names.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use runs::{Status, Store, StoredRun};

use super::readable_runs;
use crate::compare::{Observation, Side};
use crate::import;
use crate::text::{count, distinct, some_of};

pub fn load(store: &Store, names: &[&str]) -> Result<Vec<Side>> {
    let stored = readable_runs(store)?;
    names.iter().map(|name| side(name, store, &stored)).collect()
}

fn side(name: &str, store: &Store, stored: &[StoredRun]) -> Result<Side> {
    let path = Path::new(name);
    let named: Vec<_> = stored.iter().filter(|one| one.run.label == name || one.run.id == name).collect();
    if !named.is_empty() {
        let mut side = usable(name, &named)?;
        if path.exists() && store.root() != Path::new(".") {
            side.warnings.push(format!("{name} is a label and a file; write ./{name} for the file."));
        }
        return Ok(side);
    }
    if path.exists() {
        return from_files(name, path);
    }
    let labels = distinct(stored.iter().rev().map(|one| one.run.label.clone()));
    let known = if labels.is_empty() { "is empty".into() } else { format!("has {}", some_of(&labels, 5)) };
    bail!("{name:?} is not a label, a run's id or a file; the store {} {known}", store.root().display())
}

/// A stored run's folder, a label's folder from any store, or other tools' results.
fn from_files(name: &str, path: &Path) -> Result<Side> {
    let stored = StoredRun::all_at(path)?;
    if !stored.is_empty() {
        return usable(name, &stored.iter().collect::<Vec<_>>());
    }
    let imported = import::read(&[path.into()])?.without_partial();
    ensure!(!imported.runs.is_empty(), "{name} holds only partial runs; measure it again");
    Ok(Side { name: name.into(), runs: imported.runs, warnings: imported.warnings })
}

/// The side made of those runs that are neither partial nor excluded.
fn usable(name: &str, stored: &[&StoredRun]) -> Result<Side> {
    let (kept, left): (Vec<&StoredRun>, Vec<_>) = stored.iter().partition(|one| flaw(one).is_none());
    let left: Vec<_> =
        left.into_iter().filter_map(|one| Some(format!("{} ({})", one.run.id, flaw(one)?))).collect();
    let listed = some_of(&left, 5);
    ensure!(!kept.is_empty(), "{name} has no usable run, only {listed}; measure it again");
    let warning =
        (!left.is_empty()).then(|| format!("Left out {} of {name}: {listed}.", count(left.len(), "run")));
    let observe = |one: &StoredRun| Ok(Observation { run: one.run.clone(), records: one.records()? });
    let runs = kept.into_iter().map(observe).collect::<Result<_>>()?;
    Ok(Side { name: name.into(), runs, warnings: warning.into_iter().collect() })
}

fn flaw(stored: &StoredRun) -> Option<&'static str> {
    let partial = (stored.run.status == Status::Partial).then_some("partial");
    stored.notes.excluded.as_ref().map(|_| "excluded").or(partial)
}
