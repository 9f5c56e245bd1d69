//! The runs that a name on the command line stands for.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use formats::pattern;
use runs::{Run, Store, StoredRun};

use crate::history::NightRuns;
use crate::text::distinct_by;

/// The runs with this label, id or night, or those of `LABEL:SERVER`. If there are none, the name may be `latest`, a
/// commit's id or a date in UTC, and then stands for no run of an experiment.
pub fn named<'a>(name: &str, all: &'a [StoredRun]) -> Vec<&'a StoredRun> {
    let exact: Vec<_> = all.iter().filter(|stored| is_named(name, &stored.run)).collect();
    if !exact.is_empty() {
        return exact;
    }
    let mut runs: Vec<_> = all.iter().filter(|stored| !stored.run.purpose.is_experiment()).collect();
    if name == "latest" {
        let newest =
            runs.iter().rfind(|stored| stored.notes.excluded.is_none()).map(|stored| night_of(stored));
        runs.retain(|stored| Some(night_of(stored)) == newest);
    } else if pattern!(r"^\d{4}-\d\d-\d\d$").is_match(name) {
        // A suite's night belongs to the day on which it began.
        let mut first_runs = distinct_by(runs.iter().copied(), |stored| night_of(stored));
        first_runs.retain(|stored| stored.run.started_at.strftime("%F").to_string() == name);
        let nights: Vec<_> = first_runs.into_iter().map(night_of).collect();
        runs.retain(|stored| nights.contains(&night_of(stored)));
    } else {
        runs.retain(|stored| is_commit_of(name, &stored.run));
    }
    runs
}

/// The runs that any of `names` stands for, oldest first. A name that stands for none is an error.
pub fn all_named<'a>(names: &[String], all: &'a [StoredRun], store: &Store) -> Result<Vec<&'a StoredRun>> {
    let mut folders = BTreeSet::new();
    for name in names {
        let runs = named(name, all);
        ensure!(
            !runs.is_empty(),
            "no run or label {name:?} in {}; `report list` shows them",
            store.root().display()
        );
        folders.extend(runs.into_iter().map(|stored| &stored.folder));
    }
    Ok(all.iter().filter(|stored| folders.contains(&stored.folder)).collect())
}

/// Whether `wanted` is the name of the run's scenario in its suite. If no run has such a name, it is a part of a title.
pub fn scenario_filter<'a>(
    wanted: &str,
    mut runs: impl Iterator<Item = &'a Run>,
) -> Box<dyn Fn(&Run) -> bool> {
    let wanted = wanted.to_lowercase();
    if runs.any(|run| has_scenario_name(run, &wanted)) {
        Box::new(move |run| has_scenario_name(run, &wanted))
    } else {
        Box::new(move |run| run.scenario.to_string().to_lowercase().contains(&wanted))
    }
}

fn has_scenario_name(run: &Run, lowercase_name: &str) -> bool {
    run.suite.as_ref().is_some_and(|suite| suite.scenario.to_lowercase() == lowercase_name)
}

/// What the runs of one night share.
fn night_of(stored: &StoredRun) -> (String, String) {
    (stored.run.label.clone(), NightRuns::id_of(&stored.run))
}

fn is_named(name: &str, run: &Run) -> bool {
    let is_night = run.suite.as_ref().is_some_and(|suite| suite.night == name);
    let is_label_on_server =
        run.server.testbed.as_ref().is_some_and(|server| name == format!("{}:{server}", run.label));
    run.label == name || run.id == name || is_night || is_label_on_server
}

/// Either id may be the shorter, but both must have seven digits.
fn is_commit_of(name: &str, run: &Run) -> bool {
    let in_label = || Some(pattern!(r"(?:^|-g)([0-9a-f]{7,})$").captures(&run.label)?.get(1)?.as_str());
    let Some(commit) = run.metadata.get("commit").map(String::as_str).or_else(in_label) else { return false };
    let are_ids = pattern!(r"^[0-9a-f]{7,}$").is_match(name) && commit.len() >= 7;
    are_ids && (commit.starts_with(name) || name.starts_with(commit))
}
