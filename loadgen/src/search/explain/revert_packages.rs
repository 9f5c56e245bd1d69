//! The Python packages in which two servers differ, and the overlays that give the candidate the base's.

use anyhow::Result;
use reports::causes::{Cause, CauseKind, suspicion};
use reports::compare::SideId::{Base, Candidate};
use reports::text::some_of;
use runs::redact;

use super::revert::Revert;
use super::servers::{Inspected, Servers};

const LISTED_NAMES: usize = 8;

#[derive(Default)]
pub struct PackageReverts {
    /// The most suspicious come first.
    pub reverts: Vec<Revert>,
    /// The packages that differ, and that the server never loaded.
    pub unused: Vec<String>,
}

/// The base's packages of which the candidate has another version, or none. `notes` says which have no revert.
pub fn all(servers: &mut Servers, sides: &[Inspected; 2], notes: &mut Vec<String>) -> Result<PackageReverts> {
    let snapshots = sides.each_ref().map(|side| side.info.snapshot.as_deref().cloned().unwrap_or_default());
    let [base, candidate] = snapshots.each_ref().map(|snapshot| &snapshot.packages);
    let mut found = PackageReverts::default();
    let mut names: Vec<_> = base.keys().map(String::as_str).collect();
    // Reverting the server itself would explain any regression, and tell nothing.
    names.retain(|&name| candidate.get(name) != base.get(name) && !is_the_server(name, &sides[Candidate]));
    if names.is_empty() || candidate.is_empty() {
        return Ok(found);
    }
    let folder = servers.scratch().to_owned();
    let linked = match sides[Base].launch.link_packages(&names, &folder) {
        Ok(linked) => linked,
        Err(error) => {
            let reason = redact::text(&format!("{error:#}"));
            notes.push(format!("The base's packages could not be linked: {reason}."));
            return Ok(found);
        }
    };

    // A package that the candidate lacks can matter only if the base uses it.
    let (changed, missing): (Vec<_>, Vec<_>) = linked.iter().partition(|&name| candidate.contains_key(name));
    for (side, packages) in [(Candidate, changed), (Base, missing)] {
        if !packages.is_empty()
            && let Some(imports) = servers.imports(side, &sides[side].launch)?
        {
            found
                .unused
                .extend(packages.into_iter().filter(|&name| !imports.uses(&folder.join(name))).cloned());
        }
    }

    for name in linked.iter().filter(|name| !found.unused.contains(name)) {
        let overlay = folder.join(name);
        // If one build has replaced the other in place, the links lead to the candidate's files.
        let mut launch = sides[Candidate].launch.clone();
        launch.variables.insert("PYTHONPATH".into(), overlay.to_string_lossy().into());
        if launch.python_packages().is_ok_and(|seen| seen.get(name) == base.get(name)) {
            let versions = [base.get(name).cloned(), candidate.get(name).cloned()];
            found
                .reverts
                .push(Revert::of_package(Cause::suspected(CauseKind::Package, name, versions), overlay));
        }
    }
    found.reverts.sort_by_key(|revert| suspicion(CauseKind::Package, &revert.cause.name));

    if !found.unused.is_empty() {
        let unused = some_of(&found.unused, LISTED_NAMES);
        notes.push(format!("These packages differ, but the server never imported them: {unused}."));
    }
    names.retain(|&name| found.reverts.iter().all(|revert| revert.cause.name != name));
    names.retain(|&name| found.unused.iter().all(|unused| unused != name));
    if !names.is_empty() {
        notes.push(format!(
            "These packages differ, but the base has no files of them to link: {}.",
            names.join(", ")
        ));
    }
    Ok(found)
}

fn is_the_server(package: &str, side: &Inspected) -> bool {
    let runs_it =
        |word: &String| word.rsplit('/').next().and_then(|file| file.split('.').next()) == Some(package);
    package.split('-').next() == side.info.name.as_deref() || side.launch.program.iter().any(runs_it)
}
