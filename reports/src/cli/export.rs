//! `report export`.

use std::io::{BufWriter, IsTerminal, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use formats::tell;
use runs::Store;

use super::select;
use crate::export::{self, Format};
use crate::store::{check_records, readable_runs, recovered};
use crate::text::count;

#[derive(Args)]
pub struct Flags {
    /// Labels, ids of runs, commits, dates or latest [default: every run]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// The kind of file [default: by the extension of --out, else csv]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// A row for each request, not for each run
    #[arg(long)]
    requests: bool,
    /// The file to write [default: stdout]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let (stored, root) = (readable_runs(store)?, store.root().display());
    let by_name = || Format::from_str(flags.out.as_ref()?.extension()?.to_str()?, true).ok();
    let format = flags.format.or_else(by_name).unwrap_or(Format::Csv);
    let wanted = match flags.names.is_empty() {
        true => recovered(stored),
        false => recovered(select::all_named(&flags.names, &stored, store)?.into_iter().cloned().collect()),
    };
    let runs: Vec<_> = wanted.iter().collect();
    ensure!(!runs.is_empty(), "no runs in {root}; make one with `loadgen serve-bench`, or use --store");
    ensure!(
        !flags.requests || !matches!(format, Format::Hlog | Format::OpenMetrics),
        "only CSV and Parquet have a row for each request; leave out --requests"
    );
    let whole = runs
        .iter()
        .filter(|one| if flags.requests { one.check_records().is_ok() } else { check_records(one) });
    if whole.count() == 0 && flags.requests {
        runs[0].check_records()?;
    }
    let pruned = runs.iter().filter(|one| flags.requests && one.is_pruned()).count();
    if pruned > 0 {
        tell!("warning: `report prune` has deleted the requests of {}", count(pruned, "run"));
    }
    let Some(path) = &flags.out else {
        ensure!(
            format != Format::Parquet || !stdout().is_terminal(),
            "Parquet is not text; name a file with --out"
        );
        export::write(format, &runs, flags.requests, BufWriter::new(stdout()))?;
        return Ok(ExitCode::SUCCESS);
    };
    runs::replace_file(path, |file| export::write(format, &runs, flags.requests, file))
        .with_context(|| format!("cannot write {}; choose another --out", path.display()))?;
    tell!("Wrote {} to {}", count(runs.len(), "run"), path.display());
    Ok(ExitCode::SUCCESS)
}
