//! `report relabel`, `report exclude`, `report delete` and `report annotate`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use formats::tell;
use runs::Store;

use super::import::date;
use super::select;
use super::{print, readable_runs};
use crate::history::annotations::Annotation;
use crate::nightly::SuiteRun;
use crate::text::{self, count, distinct, some_of};

#[derive(Args)]
pub struct Relabel {
    /// Labels, ids of runs, commits, dates or latest
    #[arg(required = true, value_name = "RUN")]
    names: Vec<String>,
    /// Their new label
    label: String,
}

#[derive(Args)]
pub struct Exclude {
    /// Labels, ids of runs, commits, dates or latest
    #[arg(required = true, value_name = "RUN")]
    names: Vec<String>,
    /// Why, for whoever finds it later
    #[arg(long, default_value = "no reason given", hide_default_value = true)]
    reason: String,
    /// Take the runs back into comparisons
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
}

#[derive(Args)]
pub struct Delete {
    /// Labels, ids of runs, commits, dates or latest
    #[arg(required = true, value_name = "RUN")]
    names: Vec<String>,
    /// List the runs, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Annotate {
    /// A date such as 2026-03-01, or a label for its first night
    #[arg(value_name = "LABEL|DATE")]
    when: String,
    /// What happened, such as "driver 550 → 560"
    text: String,
    /// Remove the note with this date and text
    #[arg(long)]
    undo: bool,
}

pub fn relabel(store: &Store, Relabel { names, label }: Relabel) -> Result<ExitCode> {
    let stored = readable_runs(store)?;
    let runs = select::all_named(&names, &stored, store)?;
    runs.iter().try_for_each(|one| one.annotate(|notes| notes.label = Some(label.clone())))?;
    let before = distinct(runs.iter().map(|one| one.run.label.clone()));
    tell!("Moved {} from {} to {label}.", count(runs.len(), "run"), some_of(&before, 3));
    Ok(ExitCode::SUCCESS)
}

pub fn exclude(store: &Store, Exclude { names, reason, undo }: Exclude) -> Result<ExitCode> {
    let stored = readable_runs(store)?;
    let runs = select::all_named(&names, &stored, store)?;
    runs.iter().try_for_each(|one| one.annotate(|notes| notes.excluded = (!undo).then(|| reason.clone())))?;
    tell!("Comparisons now {} {}.", if undo { "use" } else { "leave out" }, count(runs.len(), "run"));
    Ok(ExitCode::SUCCESS)
}

pub fn delete(store: &Store, Delete { names, dry_run }: Delete) -> Result<ExitCode> {
    let stored = readable_runs(store)?;
    let runs = select::all_named(&names, &stored, store)?;
    if !dry_run {
        runs.iter().try_for_each(|one| one.delete())?;
        let night_of = |one: &runs::StoredRun| Some(one.run.suite.as_ref()?.night.clone());
        let left = distinct(stored.iter().filter(|one| one.folder.exists()).filter_map(night_of));
        let emptied = distinct(runs.iter().filter_map(|one| night_of(one)))
            .into_iter()
            .filter(|night| !left.contains(night));
        emptied.into_iter().try_for_each(|night| SuiteRun::delete(store, &night))?;
    }
    let row = |run: &runs::Run| {
        vec![run.id.clone(), run.label.clone(), run.started_at.strftime("%F %R").to_string()]
    };
    print(&text::table(
        &["Run", "Label", "Date (UTC)"],
        &runs.iter().map(|one| row(&one.run)).collect::<Vec<_>>(),
    ))?;
    tell!("{} {}.", if dry_run { "This would delete" } else { "Deleted" }, count(runs.len(), "run"));
    Ok(ExitCode::SUCCESS)
}

pub fn annotate(store: &Store, Annotate { when, text, undo }: Annotate) -> Result<ExitCode> {
    let stored = readable_runs(store)?;
    let of_runs = select::named(&when, &stored).first().map(|one| one.run.started_at);
    let is_label = stored.iter().any(|one| one.run.label == when);
    let date = date(&when).ok().filter(|_| !is_label).or(of_runs);
    let date = date.with_context(|| {
        format!("{when:?} is neither a label nor a date such as 2026-03-01; `report list` shows the labels")
    })?;
    let annotation = Annotation { date, text };
    if undo { annotation.delete(store) } else { annotation.save(store) }?;
    tell!("{} the note of {}.", if undo { "Removed" } else { "Histories now show" }, date.strftime("%F"));
    Ok(ExitCode::SUCCESS)
}
