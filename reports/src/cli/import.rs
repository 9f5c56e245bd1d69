//! `report import`.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use formats::Encoding;
use jiff::Timestamp;
use runs::{Cut, Store};

use super::readable_runs;
use crate::compare::Observation;
use crate::import::{self, short_hash};
use crate::text::{self, printable};

#[derive(Args)]
pub struct Flags {
    /// Result files of one version, or folders of them. Add the server's log or the output of
    /// collect_env to record what it ran with
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The version that they measured. A data.js names its own
    #[arg(long)]
    label: Option<String>,
    /// When, such as 2024-09-25 or 2024-09-25T14:30 [default: the result's own date, else its file's]
    #[arg(long, value_parser = date)]
    date: Option<Timestamp>,
    /// The encoding of files with no byte-order mark, such as windows-1252 or utf-16le
    #[arg(long, default_value_t)]
    encoding: Encoding,
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let imported = import::read_encoded(&flags.files, flags.encoding)?;
    imported.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    let [dated, plain] =
        [false, true].map(|wanted| imported.runs.iter().any(|seen| seen.run.label.is_empty() == wanted));
    let label = if plain {
        flags.label.as_deref().context("name the version that was measured, with --label")?
    } else {
        ""
    };
    store.check_writable(if plain { label } else { &imported.runs[0].run.label })?;
    if dated && !plain && (flags.label.is_some() || flags.date.is_some()) {
        eprintln!("warning: a history has its own versions and dates, so --label and --date are not used");
    }
    let stored = readable_runs(store)?;
    let stored: BTreeMap<_, _> = stored
        .iter()
        .filter(|one| one.run.cut_short != Some(Cut::Unfinished))
        .map(|one| (&one.run.id, one))
        .collect();
    let mut rows = Vec::new();
    for Observation { mut run, records } in imported.runs {
        if run.label.is_empty() {
            // The same import again finds its own id, so that one run never counts as two.
            run.id = short_hash(&format!("{:?}", (&run.id, label, flags.date)));
            run.label = label.into();
            run.started_at = flags.date.unwrap_or(run.started_at);
        }
        let known = stored.get(&run.id);
        if known.is_none() {
            store.save(&run, &records)?;
        }
        let state = known.map_or("imported".into(), |one| format!("already in {}", one.run.label));
        let scenario = run.scenario.on(run.server.testbed.as_deref());
        rows.push(vec![run.id, state, run.tool.name, records.len().to_string(), scenario]);
    }
    write!(stdout(), "{}", text::table(&["Run", "State", "Tool", "Records", "Scenario"], &rows))?;
    Ok(ExitCode::SUCCESS)
}

fn date(text: &str) -> Result<Timestamp, &'static str> {
    import::date(text).ok_or("give a date such as 2024-09-25 or 2024-09-25T14:30")
}
