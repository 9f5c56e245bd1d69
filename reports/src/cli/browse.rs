//! `report list` and `report show`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use formats::tell;
use jiff::Timestamp;
use runs::metrics::{COMPLETED, Metric, OUTPUT_THROUGHPUT, TPOT, TTFT};
use runs::{Listing, Run, Store, StoredRun, with_testbed};

use super::import::date;
use super::merge::is_merged;
use super::select;
use crate::store::{check_records, readable, readable_runs, recovered};
use crate::summary::{Summary, marks};
use crate::text;

#[derive(Args)]
pub struct List {
    /// Labels, ids of runs, commits, dates or latest [default: every run]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Only the runs whose labels hold this text
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Only the scenario with this name in its suite, or those whose titles hold this text
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// Only the runs that began at this time or later, such as 2026-03-01
    #[arg(long, value_name = "DATE", value_parser = date)]
    since: Option<Timestamp>,
    /// Only the runs that began before this time
    #[arg(long, value_name = "DATE", value_parser = date)]
    before: Option<Timestamp>,
    /// Only the runs that have this metadata
    #[arg(long, value_name = "K=V", num_args = 1.., value_parser = key_and_value)]
    metadata: Vec<(String, String)>,
    /// Print each run's stored JSON instead, on one line
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Show {
    /// A run's id or its folder; or a label, a commit, a date or latest, for the newest of its runs
    run: String,
    /// Print the stored JSON instead
    #[arg(long)]
    json: bool,
}

impl List {
    fn chosen(&self, store: &Store, stored: &[StoredRun]) -> Result<Vec<StoredRun>> {
        let named = if self.names.is_empty() {
            stored.iter().collect()
        } else {
            select::all_named(&self.names, stored, store)?
        };
        let is_scenario = self
            .scenario
            .as_ref()
            .map(|wanted| select::scenario_filter(wanted, stored.iter().map(|one| &one.run)));
        let is_wanted = |StoredRun { run, .. }: &&StoredRun| {
            self.label.as_ref().is_none_or(|text| run.label.contains(text))
                && is_scenario.as_ref().is_none_or(|is_scenario| is_scenario(run))
                && self.since.is_none_or(|time| run.started_at >= time)
                && self.before.is_none_or(|time| run.started_at < time)
                && self.metadata.iter().all(|(key, value)| run.metadata.get(key) == Some(value))
        };
        Ok(named.into_iter().filter(is_wanted).cloned().collect())
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().into(), value.trim().into()))
        .ok_or("write it as KEY=VALUE")
}

pub fn list(store: &Store, flags: &List) -> Result<ExitCode> {
    let all = readable_runs(store)?;
    let stored = recovered(flags.chosen(store, &all)?);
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
            run.suite.as_ref().map_or(String::new(), |suite| format!("{}: ", suite.scenario))
                + &with_testbed(&title, run.server.testbed.as_deref()),
            marks.into_iter().flatten().filter(|mark| !mark.is_empty()).collect::<Vec<_>>().join(", "),
        ]
    };
    let rows: Vec<_> = stored
        .iter()
        .zip(Run::scenario_titles(stored.iter().map(|one| &one.run)))
        .zip(are_whole)
        .map(row)
        .collect();
    if rows.is_empty() && !all.is_empty() {
        tell!("None of the {} fits.", text::count(all.len(), "run"));
    } else if rows.is_empty() {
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
    let named = select::named(&flags.run, &runs);
    if named.len() > 1 {
        tell!(
            "This is the newest of {}; `report list {}` shows them all.",
            text::count(named.len(), "run"),
            flags.run
        );
    }
    let newest =
        named.into_iter().max_by_key(|stored| (stored.notes.excluded.is_none(), !is_merged(stored, &runs)));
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
