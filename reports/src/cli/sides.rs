//! Finds the runs that each side of a comparison names.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use runs::{Store, StoredRun};

use crate::compare::{Observation, Side};
use crate::import;
use crate::text::{count, distinct, some_of};

/// Whether `name` is the run's label, its id, its suite's night, or `LABEL:SERVER`.
pub fn names(name: &str, StoredRun { run, .. }: &StoredRun) -> bool {
    let on_testbed = name.strip_prefix(&run.label).and_then(|rest| rest.strip_prefix(':'));
    run.label == name
        || run.id == name
        || run.suite.as_ref().is_some_and(|suite| suite.night == name)
        || (on_testbed.is_some() && on_testbed == run.server.testbed.as_deref())
}

pub fn side(name: &str, store: &Store, stored: &[StoredRun]) -> Result<Side> {
    let path = Path::new(name);
    let named: Vec<_> = stored.iter().filter(|one| names(name, one)).collect();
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
    let (kept, left): (Vec<&StoredRun>, Vec<_>) = stored.iter().partition(|one| one.flaw().is_none());
    let left: Vec<_> =
        left.into_iter().filter_map(|one| Some(format!("{} ({})", one.run.id, one.flaw()?))).collect();
    let listed = some_of(&left, 5);
    ensure!(!kept.is_empty(), "{name} has no usable run, only {listed}; measure it again");
    let warning =
        (!left.is_empty()).then(|| format!("Left out {} of {name}: {listed}.", count(left.len(), "run")));
    let runs = kept.into_iter().map(Observation::read).collect::<Result<_>>()?;
    Ok(Side { name: name.into(), runs, warnings: warning.into_iter().collect() })
}
