//! The differences between two servers that can be reverted on the candidate, and how to do that.

use std::collections::BTreeSet;
use std::path::PathBuf;

use reports::causes::{Cause, CauseKind, suspicion};
use reports::compare::Difference;
use reports::compare::SideId::{self, Base, Candidate};
use runs::{Snapshot, redact};

use super::revert_flags::{self, FlagRevert};
use super::servers::Inspected;
use crate::server::{Flag, Launch, is_of_shell};

/// One difference, and the change to the candidate that undoes it.
pub struct Revert {
    pub cause: Cause,
    change: Change,
}

enum Change {
    Flags {
        removed: Vec<Flag>,
        added: Vec<Flag>,
    },
    /// Sets a variable, or unsets it.
    Variable(String, Option<String>),
    Cpus(BTreeSet<u32>),
    /// Puts this folder, which links to the base's package, first on Python's path.
    Overlay(PathBuf),
}

impl Revert {
    /// Reverts a package with the `overlay` that holds the base's files of it.
    pub fn of_package(cause: Cause, overlay: PathBuf) -> Self {
        Self { cause, change: Change::Overlay(overlay) }
    }

    pub fn apply_to(&self, launch: &mut Launch) {
        match &self.change {
            Change::Flags { removed, added } => {
                // The new flags take the old ones' place, since `docker run` reads only those before its image.
                let place =
                    launch.flags.iter().position(|flag| removed.contains(flag)).unwrap_or(launch.flags.len());
                launch.flags.retain(|flag| !removed.contains(flag));
                launch.flags.splice(place..place, added.iter().cloned());
            }
            Change::Variable(name, Some(value)) => {
                launch.variables.insert(name.clone(), value.clone());
            }
            Change::Variable(name, None) => {
                launch.variables.remove(name);
            }
            Change::Cpus(cpus) => launch.cpus.clone_from(cpus),
            Change::Overlay(folder) => {
                let path = launch.variables.entry("PYTHONPATH".into()).or_default();
                *path = format!("{}:{path}", folder.display()).trim_end_matches(':').into();
            }
        }
    }
}

/// The reverts of flags, defaults, variables and CPUs, the most suspicious first.
pub fn of_settings(sides: &[Inspected; 2], differences: &[Difference]) -> Vec<Revert> {
    let snapshots = sides.each_ref().map(|side| side.info.snapshot.as_deref().cloned().unwrap_or_default());
    let launches = sides.each_ref().map(|side| &side.launch);
    let mut reverts = Vec::new();
    for FlagRevert { cause, removed, added } in revert_flags::all(sides, differences) {
        reverts.push(Revert { cause, change: Change::Flags { removed, added } });
    }
    reverts.extend(variables(launches, &snapshots));
    if launches[Base].cpus != launches[Candidate].cpus {
        let cause =
            Cause::suspected(CauseKind::Setting, "cpus", launches.map(|launch| Some(launch.cpu_list())));
        reverts.push(Revert { cause, change: Change::Cpus(launches[Base].cpus.clone()) });
    }
    reverts.sort_by_key(|revert| suspicion(revert.cause.kind, &revert.cause.name));
    for revert in &mut reverts {
        revert.cause.redact();
    }
    reverts
}

fn variables(launches: [&Launch; 2], snapshots: &[Snapshot; 2]) -> Vec<Revert> {
    let names: BTreeSet<_> = launches.iter().flat_map(|launch| launch.variables.keys()).collect();
    let mut reverts = Vec::new();
    for name in names {
        let values = launches.map(|launch| launch.variables.get(name));
        if values[Base] == values[Candidate] || is_of_shell(name) || redact::is_secret(name) {
            continue;
        }
        // A snapshot has no value that is unsafe to show, and none that was only inherited.
        let shown = SideId::BOTH.map(|side| {
            values[side]?;
            Some(snapshots[side].variables.get(name).cloned().unwrap_or("inherited".into()))
        });
        reverts.push(Revert {
            cause: Cause::suspected(CauseKind::Variable, name, shown),
            change: Change::Variable(name.clone(), values[Base].cloned()),
        });
    }
    reverts
}
