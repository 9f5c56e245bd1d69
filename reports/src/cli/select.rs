//! The runs that a name on the command line stands for.

use anyhow::{Result, ensure};
use formats::pattern;
use jiff::civil::Date;
use jiff::tz::Offset;
use runs::{Run, Store, StoredRun};

use crate::history::NightRuns;

/// The runs with this label, id or night, or those of `LABEL:SERVER`. If there are none, the name may be `latest`, a
/// commit's id or a date in UTC, and then stands only for runs that are part of the history.
pub fn named<'a>(name: &str, stored: &'a [StoredRun]) -> Vec<&'a StoredRun> {
    let exact: Vec<_> = stored.iter().filter(|one| is_named(name, &one.run)).collect();
    if !exact.is_empty() {
        return exact;
    }
    let in_history = || stored.iter().filter(|one| !one.run.purpose.is_experiment());
    let night = |run: &Run| (run.label.clone(), NightRuns::id_of(run));
    let day = name.parse::<Date>().ok().filter(|_| pattern!(r"^\d{4}-\d\d-\d\d$").is_match(name));
    let nights: Vec<_> = match name {
        "latest" => {
            Vec::from_iter(in_history().rfind(|one| one.notes.excluded.is_none()).map(|one| night(&one.run)))
        }
        _ if day.is_some() => {
            // A suite's night belongs to the day on which it began.
            let firsts = crate::text::distinct_by(in_history(), |one| night(&one.run));
            let on_day = firsts
                .into_iter()
                .filter(|one| Some(Offset::UTC.to_datetime(one.run.started_at).date()) == day);
            on_day.map(|one| night(&one.run)).collect()
        }
        _ => return in_history().filter(|one| is_commit_of(name, &one.run)).collect(),
    };
    in_history().filter(|one| nights.contains(&night(&one.run))).collect()
}

/// The runs that any of `names` stands for, oldest first. A name that stands for none is an error.
pub fn all_named<'a>(names: &[String], stored: &'a [StoredRun], store: &Store) -> Result<Vec<&'a StoredRun>> {
    let mut found = std::collections::BTreeSet::new();
    for name in names {
        let own = named(name, stored);
        ensure!(
            !own.is_empty(),
            "no run or label {name:?} in {}; `report list` shows them",
            store.root().display()
        );
        found.extend(own.into_iter().map(|one| &one.folder));
    }
    Ok(stored.iter().filter(|one| found.contains(&one.folder)).collect())
}

/// Whether `wanted` is the name of the run's scenario in its suite. If no run has such a name, it is a part of a title.
pub fn scenario_filter<'a>(
    wanted: &str,
    mut runs: impl Iterator<Item = &'a Run>,
) -> Box<dyn Fn(&Run) -> bool> {
    let wanted = wanted.to_lowercase();
    let has_name =
        |run: &Run, name: &str| run.suite.as_ref().is_some_and(|suite| suite.scenario.to_lowercase() == name);
    let by_name = runs.any(|run| has_name(run, &wanted));
    Box::new(move |run| {
        if by_name {
            has_name(run, &wanted)
        } else {
            run.scenario.to_string().to_lowercase().contains(&wanted)
        }
    })
}

fn is_named(name: &str, run: &Run) -> bool {
    let on_testbed = name.strip_prefix(&run.label).and_then(|rest| rest.strip_prefix(':'));
    run.label == name
        || run.id == name
        || run.suite.as_ref().is_some_and(|suite| suite.night == name)
        || (on_testbed.is_some() && on_testbed == run.server.testbed.as_deref())
}

fn is_commit_of(name: &str, run: &Run) -> bool {
    let in_label = || Some(pattern!(r"(?:^|-g)([0-9a-f]{7,})$").captures(&run.label)?.get(1)?.as_str());
    let commit = run.metadata.get("commit").map(String::as_str).or_else(in_label);
    pattern!(r"^[0-9a-f]{7,}$").is_match(name)
        && commit.is_some_and(|id| id.len() >= 7 && (id.starts_with(name) || name.starts_with(id)))
}
