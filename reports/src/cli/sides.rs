//! Finds the runs that each side of a comparison names.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use runs::{Cut, Listing, Status, Store, StoredRun};

use super::merge::is_merged;
use super::select;
use crate::compare::Side;
use crate::import;
use crate::store::runs_file;
use crate::text::{count, distinct, some_of};

/// Which side of a comparison a name stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Base,
    Candidate,
}

/// The side that each name stands for, with only the runs of `scenario` if that is given.
pub fn all<'a>(
    named: impl Iterator<Item = (&'a String, Role)>,
    scenario: Option<&str>,
    store: &Store,
    listing: &Listing,
) -> Result<Vec<Side>> {
    let mut sides = named.map(|(name, role)| side(name, role, store, listing)).collect::<Result<Vec<_>>>()?;
    if let Some(wanted) = scenario {
        let is_wanted =
            select::scenario_filter(wanted, sides.iter().flat_map(|side| &side.runs).map(|data| &data.run));
        for side in &mut sides {
            side.runs.retain(|data| is_wanted(&data.run));
            ensure!(
                !side.runs.is_empty(),
                "{} has no scenario {wanted:?}; `report list` shows them",
                side.name
            );
        }
    }
    Ok(sides)
}

fn side(name: &str, role: Role, store: &Store, listing: &Listing) -> Result<Side> {
    let (path, stored, damaged) = (Path::new(name), &listing.runs, listing.damaged_of(name));
    let mut named = select::named(name, stored);
    named.retain(|one| one.run.id == name || !is_merged(one, stored));
    if !named.is_empty() {
        let mut side = usable(name, role, &named)?;
        side.unreadable.extend(damaged);
        if path.exists() && store.root() != Path::new(".") {
            side.warnings.push(format!("{name} is a label and a file; write ./{name} for the file."));
        }
        return Ok(side);
    }
    ensure!(damaged.is_empty(), "{name} has no usable run: {}", damaged.join("; "));
    if path.exists() {
        return from_files(name, role, path);
    }
    let labels = distinct(stored.iter().rev().map(|one| one.run.label.clone()));
    let known = if labels.is_empty() { "is empty".into() } else { format!("has {}", some_of(&labels, 5)) };
    bail!("{name:?} is not a label, a run's id or a file; the store {} {known}", store.root().display())
}

/// A stored run's folder, a label's folder from any store, an export, or other tools' results.
fn from_files(name: &str, role: Role, path: &Path) -> Result<Side> {
    let listing = Listing::at(path);
    if let ([], [problem, ..]) = (&listing.runs[..], &listing.skipped[..]) {
        bail!("{problem}");
    }
    let stored = &listing.runs;
    if !stored.is_empty() {
        let mut side =
            usable(name, role, &stored.iter().filter(|one| !is_merged(one, stored)).collect::<Vec<_>>())?;
        side.unreadable.extend(listing.skipped);
        return Ok(side);
    }
    let imported = match runs_file::read(path)? {
        Some(runs) => runs.into(),
        None => import::read(&[path.into()])?,
    };
    let imported = imported.without_partial();
    ensure!(!imported.runs.is_empty(), "{name} holds only partial runs; measure it again");
    Ok(Side { name: name.into(), runs: imported.runs, warnings: imported.warnings, ..Side::default() })
}

/// The side made of those runs that are whole, and not excluded. A candidate keeps those in which its server
/// went down as well, or its other runs could clear a version that crashes.
fn usable(name: &str, role: Role, stored: &[&StoredRun]) -> Result<Side> {
    let crashes_count = role == Role::Candidate && stored.iter().any(|one| one.flaw().is_none());
    let crashed = |StoredRun { run, notes, .. }: &StoredRun| {
        run.cut_short == Some(Cut::ServerLost) && run.shard.is_none() && notes.excluded.is_none()
    };
    let (kept, left): (Vec<&StoredRun>, Vec<_>) =
        stored.iter().partition(|one| one.flaw().is_none() || (crashes_count && crashed(one)));
    // With no whole run of its scenario, a partial run leaves part of the comparison undone.
    let is_missing = |StoredRun { run, notes, .. }: &StoredRun| {
        let replaces = |whole: &&StoredRun| {
            whole.run.server.testbed == run.server.testbed && whole.run.scenario.is_same_work(&run.scenario)
        };
        run.status == Status::Partial
            && run.shard.is_none()
            && notes.excluded.is_none()
            && !kept.iter().any(replaces)
    };
    let missing = left.iter().filter(|one| is_missing(one)).map(|StoredRun { run, .. }| {
        format!("{}, of [{}], did not finish; measure it again, or `report exclude` it", run.id, run.scenario)
    });
    let missing: Vec<_> = missing.collect();
    let has_shards = left.iter().any(|one| one.flaw() == Some("shard"));
    let left: Vec<_> =
        left.into_iter().filter_map(|one| Some(format!("{} ({})", one.run.id, one.flaw()?))).collect();
    let listed = some_of(&left, 5);
    let fix = if has_shards { "join its shards with `report merge`" } else { "measure it again" };
    ensure!(!kept.is_empty(), "{name} has no usable run, only {listed}; {fix}");
    let mut side = Side::read(name.into(), kept);
    ensure!(!side.runs.is_empty(), "{name} has no usable run: {}", side.unreadable.join("; "));
    side.unreadable.extend(missing);
    side.warnings.extend(
        (!left.is_empty()).then(|| format!("Left out {} of {name}: {listed}.", count(left.len(), "run"))),
    );
    Ok(side)
}
