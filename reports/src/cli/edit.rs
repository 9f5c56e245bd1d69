//! `report relabel`, `report exclude`, `report delete` and `report annotate`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use formats::tell;
use runs::{Store, StoredRun};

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
    let all = readable_runs(store)?;
    let runs = select::all_named(&names, &all, store)?;
    for stored in &runs {
        stored.annotate(|notes| notes.label = Some(label.clone()))?;
    }
    let old_labels = distinct(runs.iter().map(|stored| stored.run.label.clone()));
    tell!("Moved {} from {} to {label}.", count(runs.len(), "run"), some_of(&old_labels, 3));
    Ok(ExitCode::SUCCESS)
}

pub fn exclude(store: &Store, Exclude { names, reason, undo }: Exclude) -> Result<ExitCode> {
    let all = readable_runs(store)?;
    let runs = select::all_named(&names, &all, store)?;
    let excluded = if undo { None } else { Some(reason) };
    for stored in &runs {
        stored.annotate(|notes| notes.excluded = excluded.clone())?;
    }
    tell!("Comparisons now {} {}.", if undo { "use" } else { "leave out" }, count(runs.len(), "run"));
    Ok(ExitCode::SUCCESS)
}

pub fn delete(store: &Store, Delete { names, dry_run }: Delete) -> Result<ExitCode> {
    let all = readable_runs(store)?;
    let runs = select::all_named(&names, &all, store)?;
    if !dry_run {
        for stored in &runs {
            stored.delete()?;
        }
        let nights_left = suite_nights(all.iter().filter(|stored| stored.folder.exists()));
        for night in suite_nights(runs.iter().copied()) {
            if !nights_left.contains(&night) {
                SuiteRun::delete(store, night)?;
            }
        }
    }
    let mut rows = Vec::new();
    for StoredRun { run, .. } in &runs {
        rows.push(vec![run.id.clone(), run.label.clone(), run.started_at.strftime("%F %R").to_string()]);
    }
    print(&text::table(&["Run", "Label", "Date (UTC)"], &rows))?;
    tell!("{} {}.", if dry_run { "This would delete" } else { "Deleted" }, count(runs.len(), "run"));
    Ok(ExitCode::SUCCESS)
}

/// The names of the suite runs that `runs` belong to.
fn suite_nights<'a>(runs: impl Iterator<Item = &'a StoredRun>) -> Vec<&'a str> {
    distinct(runs.filter_map(|stored| Some(stored.run.suite.as_ref()?.night.as_str())))
}

pub fn annotate(store: &Store, Annotate { when, text, undo }: Annotate) -> Result<ExitCode> {
    let all = readable_runs(store)?;
    // A label may look like a date, and then the label is meant.
    let is_label = all.iter().any(|stored| stored.run.label == when);
    let date = match date(&when) {
        Ok(date) if !is_label => Some(date),
        _ => select::named(&when, &all).first().map(|stored| stored.run.started_at),
    };
    let date = date.with_context(|| {
        format!("{when:?} is neither a label nor a date such as 2026-03-01; `report list` shows the labels")
    })?;
    let annotation = Annotation { date, text };
    if undo {
        annotation.delete(store)?;
        tell!("Removed the note of {}.", date.strftime("%F"));
    } else {
        annotation.save(store)?;
        tell!("Histories now show the note of {}.", date.strftime("%F"));
    }
    Ok(ExitCode::SUCCESS)
}
