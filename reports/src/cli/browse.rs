//! `report list` and `report show`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use formats::tell;
use runs::metrics::{COMPLETED, Metric, OUTPUT_THROUGHPUT, TPOT, TTFT};
use runs::{Listing, Run, Store, StoredRun, with_testbed};

use super::merge::is_merged;
use crate::store::{check_records, readable, readable_runs, recovered};
use crate::summary::{Summary, marks};
use crate::text;

#[derive(Args)]
pub struct List {
    /// Print each run's stored JSON instead, on one line
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Show {
    /// A run's id, its folder, or a label for its newest run
    run: String,
    /// Print the stored JSON instead
    #[arg(long)]
    json: bool,
}

pub fn list(store: &Store, flags: &List) -> Result<ExitCode> {
    let stored = recovered(readable_runs(store)?);
    let are_whole: Vec<_> = stored.iter().map(check_records).collect();
    if flags.json {
        for one in &stored {
            writeln!(stdout(), "{}", serde_json::to_string(&one.run)?)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let row = |((StoredRun { run, notes, .. }, title), is_whole): ((&StoredRun, String), bool)| {
        let marks = [
            (!is_whole).then(|| "damaged".into()),
            notes.excluded.as_ref().map(|_| "excluded".into()),
            notes.accepted.as_ref().map(|_| "accepted".into()),
            Some(marks(run)),
        ];
        let figure =
            |metric: Metric| run.metric(&metric).map_or("-".into(), |value| text::number(value, metric.unit));
        vec![
            run.id.clone(),
            run.label.clone(),
            run.started_at.strftime("%Y-%m-%d %H:%M").to_string(),
            figure(COMPLETED.metric()),
            figure(TTFT.median()),
            figure(TPOT.median()),
            figure(OUTPUT_THROUGHPUT.metric()),
            with_testbed(&title, run.server.testbed.as_deref()),
            marks.into_iter().flatten().filter(|mark| !mark.is_empty()).collect::<Vec<_>>().join(", "),
        ]
    };
    let rows: Vec<_> = stored
        .iter()
        .zip(Run::scenario_titles(stored.iter().map(|one| &one.run)))
        .zip(are_whole)
        .map(row)
        .collect();
    if rows.is_empty() {
        tell!("No runs in {}. Make one with `loadgen serve-bench`, or use --store.", store.root().display());
    } else {
        let header = [
            "Run",
            "Label",
            "Date (UTC)",
            "Requests",
            "Median TTFT ms",
            "Median TPOT ms",
            "Out tok/s",
            "Scenario",
            "Marks",
        ];
        write!(stdout(), "{}", text::table(&header, &rows))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn show(store: &Store, flags: &Show) -> Result<ExitCode> {
    let runs = readable_runs(store)?;
    let named = runs.iter().filter(|stored| stored.run.id == flags.run || stored.run.label == flags.run);
    let newest = named.max_by_key(|stored| (stored.notes.excluded.is_none(), !is_merged(stored, &runs)));
    let in_folder = || readable(Listing::at(flags.run.as_ref())).pop();
    let mut stored = newest.cloned().or_else(in_folder).with_context(|| {
        format!("no run or label {:?} in {}; `report list` shows them", flags.run, store.root().display())
    })?;
    stored.recover()?;
    check_records(&stored);
    let StoredRun { run, notes, .. } = &stored;
    if let Some(reason) = &notes.excluded {
        tell!("warning: this run is excluded from comparisons: {}", reason);
    }
    if flags.json {
        writeln!(stdout(), "{}", serde_json::to_string_pretty(run)?)?;
    } else {
        write!(stdout(), "{}", Summary { run, percentiles: &[99.0] })?;
    }
    Ok(ExitCode::SUCCESS)
}
