//! The differences between two servers that can be reverted on the candidate, and how to do that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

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

/// Every revert, the most suspicious first. The overlays go into `folder`, and `notes` says what has none.
pub fn all(
    sides: &[Inspected; 2],
    differences: &[Difference],
    folder: &Path,
    notes: &mut Vec<String>,
) -> Vec<Revert> {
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
    reverts.extend(packages(sides, &snapshots, folder, notes));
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

/// The base's Python packages of which the candidate has another version, or none.
fn packages(
    sides: &[Inspected; 2],
    snapshots: &[Snapshot; 2],
    folder: &Path,
    notes: &mut Vec<String>,
) -> Vec<Revert> {
    let [base, candidate] = snapshots.each_ref().map(|snapshot| &snapshot.packages);
    let mut names: Vec<_> = base.keys().map(String::as_str).collect();
    // Reverting the server itself would explain any regression, and tell nothing.
    names.retain(|&name| candidate.get(name) != base.get(name) && !is_the_server(name, &sides[Candidate]));
    if names.is_empty() || candidate.is_empty() {
        return Vec::new();
    }
    let linked = match sides[Base].launch.link_packages(&names, folder) {
        Ok(linked) => linked,
        Err(error) => {
            let reason = redact::text(&format!("{error:#}"));
            notes.push(format!("The base's packages could not be linked: {reason}."));
            return Vec::new();
        }
    };
    let mut reverts = Vec::new();
    for name in linked {
        let overlay = folder.join(&name);
        // If one build has replaced the other in place, the links lead to the candidate's files.
        let mut launch = sides[Candidate].launch.clone();
        launch.variables.insert("PYTHONPATH".into(), overlay.to_string_lossy().into());
        if launch.python_packages().is_ok_and(|found| found.get(&name) == base.get(&name)) {
            let versions = [base.get(&name).cloned(), candidate.get(&name).cloned()];
            let cause = Cause::suspected(CauseKind::Package, &name, versions);
            reverts.push(Revert { cause, change: Change::Overlay(overlay) });
        }
    }
    names.retain(|&name| !reverts.iter().any(|revert| revert.cause.name == name));
    if !names.is_empty() {
        notes.push(format!(
            "These packages differ, but the base has no files of them to link: {}.",
            names.join(", ")
        ));
    }
    reverts
}

fn is_the_server(package: &str, side: &Inspected) -> bool {
    let runs_it =
        |word: &String| word.rsplit('/').next().and_then(|file| file.split('.').next()) == Some(package);
    package.split('-').next() == side.info.name.as_deref() || side.launch.program.iter().any(runs_it)
}
