//! `report import`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use formats::{Encoding, pattern, tell};
use jiff::Timestamp;
use runs::{Listing, Notes, Run, RunData, Store, StoredRun, with_testbed};

use super::readable_runs;
use crate::store::readable;
use crate::store::runs_file;
use crate::{import, text};

#[derive(Args)]
pub struct Flags {
    /// Result files of one version, or folders of them, or runs from another store: a folder or an export. Add the server's log or the output of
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
    let ours = flags.files.iter().map(|path| our_runs(path)).collect::<Result<Vec<_>>>()?;
    if let Some(place) = ours.iter().position(|runs| !runs.is_empty()) {
        let path = flags.files[place].display();
        ensure!(
            ours.iter().all(|runs| !runs.is_empty()),
            "{path} holds stored runs; import it apart from result files"
        );
        return copy_runs(store, ours.into_iter().flatten(), flags);
    }
    let mut imported = import::read_encoded(&flags.files, flags.encoding)?;
    imported.warnings.iter().for_each(|warning| tell!("warning: {}", warning));
    let [dated, plain] =
        [false, true].map(|wanted| imported.runs.iter().any(|data| data.run.label.is_empty() == wanted));
    let label = if plain {
        flags.label.as_deref().context("name the version that was measured, with --label")?
    } else {
        ""
    };
    store.check_writable(if plain { label } else { &imported.runs[0].run.label })?;
    if dated && !plain && (flags.label.is_some() || flags.date.is_some()) {
        tell!("warning: a history has its own versions and dates, so --label and --date are not used");
    }
    // Two commands that import one file at once must not both find it new.
    let _lock = store.lock();
    let known_as = imported.save(store, &readable_runs(store)?, label, flags.date)?;
    let titles = Run::scenario_titles(imported.runs.iter().map(|data| &data.run));
    let mut rows = Vec::new();
    for ((RunData { run, records }, known), title) in imported.runs.into_iter().zip(known_as).zip(titles) {
        let state = known.map_or("imported".into(), |label| format!("already in {label}"));
        let scenario = with_testbed(&title, run.server.testbed.as_deref());
        rows.push(vec![run.id, state, run.tool.name, records.len().to_string(), scenario]);
    }
    write!(stdout(), "{}", text::table(&["Run", "State", "Tool", "Records", "Scenario"], &rows))?;
    Ok(ExitCode::SUCCESS)
}

/// Reads a run when it is its turn, so that a whole store is never in memory. It gives the run's notes too.
type ReadRun = Box<dyn FnOnce() -> Result<(RunData, Notes)>>;

/// The runs in `path`, if it is a run's folder, a label's, or an export.
fn our_runs(path: &Path) -> Result<Vec<ReadRun>> {
    let in_folder = |mut one: StoredRun| -> ReadRun {
        Box::new(move || {
            one.recover()?;
            Ok((RunData { records: one.records()?, run: one.run_with_snapshot()? }, one.notes))
        })
    };
    let stored: Vec<_> = readable(Listing::at(path)).into_iter().map(in_folder).collect();
    let in_file = |data| -> ReadRun { Box::new(|| Ok((data, Notes::default()))) };
    Ok(if stored.is_empty() {
        runs_file::read(path)?.into_iter().flatten().map(in_file).collect()
    } else {
        stored
    })
}

/// Copies runs from another store, whole and under their own ids.
fn copy_runs(store: &Store, runs: impl Iterator<Item = ReadRun>, flags: &Flags) -> Result<ExitCode> {
    ensure!(flags.date.is_none(), "a stored run has its own date; leave out --date");
    store.check_writable(flags.label.as_deref().unwrap_or("imported"))?;
    let _lock = store.lock();
    let (mut known, mut rows) = (readable_runs(store)?, Vec::new());
    for read in runs {
        let (RunData { mut run, records }, notes) = read()?;
        // The id becomes part of a folder's name.
        ensure!(
            pattern!(r"^[0-9a-f]{8,16}$").is_match(&run.id),
            "{:?} is not a run's id, so its file is damaged; get it again",
            run.id
        );
        let state = match known.iter().find(|other| other.run.id == run.id) {
            Some(other) => format!("already in {}", other.run.label),
            None => {
                (run.label, run.records) = (flags.label.clone().unwrap_or(run.label), Some(records.len()));
                let copy = StoredRun::open(store.save(&run, &records)?)?;
                copy.annotate(|own| own.excluded = notes.excluded)?;
                known.push(copy);
                "imported".into()
            }
        };
        rows.push(vec![run.id, state, run.scenario.to_string()]);
    }
    write!(stdout(), "{}", text::table(&["Run", "State", "Scenario"], &rows))?;
    Ok(ExitCode::SUCCESS)
}

pub fn date(text: &str) -> Result<Timestamp, &'static str> {
    import::date(text).ok_or("give a date such as 2024-09-25 or 2024-09-25T14:30")
}
