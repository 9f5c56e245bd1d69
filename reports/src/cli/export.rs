//! `report export`.

use std::fs;
use std::io::{BufWriter, IsTerminal, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use runs::Store;

use super::{readable_runs, sides};
use crate::export::{self, Format};
use crate::text::count;

#[derive(Args)]
pub struct Flags {
    /// Labels or ids of runs [default: every run]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// The kind of file
    #[arg(long, value_enum, default_value = "csv")]
    format: Format,
    /// A row for each request, not for each run
    #[arg(long)]
    requests: bool,
    /// The file to write [default: stdout]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let (stored, root) = (readable_runs(store)?, store.root().display());
    for name in &flags.names {
        ensure!(
            stored.iter().any(|one| sides::names(name, one)),
            "no run or label {name:?} in {root}; `report list` shows them"
        );
    }
    let is_wanted =
        |one: &&_| flags.names.is_empty() || flags.names.iter().any(|name| sides::names(name, one));
    let runs: Vec<_> = stored.iter().filter(is_wanted).collect();
    ensure!(!runs.is_empty(), "no runs in {root}; make one with `loadgen serve-bench`, or use --store");
    ensure!(
        !flags.requests || flags.format != Format::Hlog,
        "a histogram log has no rows; leave out --requests"
    );
    let Some(path) = &flags.out else {
        ensure!(
            flags.format != Format::Parquet || !stdout().is_terminal(),
            "Parquet is not text; name a file with --out"
        );
        export::write(flags.format, &runs, flags.requests, BufWriter::new(stdout()))?;
        return Ok(ExitCode::SUCCESS);
    };
    let unwritable = || format!("cannot write {}; choose another --out", path.display());
    let mut bytes = Vec::new();
    // An export that fails halfway must not take the place of an earlier one.
    export::write(flags.format, &runs, flags.requests, &mut bytes)?;
    fs::write(path, bytes).with_context(unwritable)?;
    eprintln!("Wrote {} to {}", count(runs.len(), "run"), path.display());
    Ok(ExitCode::SUCCESS)
}
