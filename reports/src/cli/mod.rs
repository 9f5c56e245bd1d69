//! The `report` command: parses flags, calls the library and prints.

mod annotate;
mod browse;
mod diff;
mod import;
mod sides;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use runs::{Store, StoredRun};

pub use crate::render::Format;
pub use diff::{ExitFlag, VerdictFlags};

/// Lists, shows and compares the runs that `loadgen` stored.
#[derive(Parser)]
#[command(name = "report", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    store: StoreFlag,
}

#[derive(Subcommand)]
enum Command {
    /// List the stored runs, oldest first
    List,
    /// Print one run's summary
    Show(browse::Show),
    /// Say whether a candidate is slower than a base, and what else differs
    Diff(diff::Flags),
    /// Store results of vLLM, SGLang, GuideLLM or AIPerf as runs
    Import(import::Flags),
    /// Give a stored run another label
    Relabel(annotate::Relabel),
    /// Leave a stored run out of comparisons
    Exclude(annotate::Exclude),
}

/// The `--store` flag, which every command has.
#[derive(Args, Clone)]
pub struct StoreFlag {
    /// The folder that holds the runs
    #[arg(long, global = true, value_name = "DIR", env = "SERVEMARK_STORE", default_value = "runs")]
    store: PathBuf,
}

impl StoreFlag {
    /// The store that the flag names.
    pub fn open(&self) -> Store {
        Store::new(&self.store)
    }
}

/// Runs the command.
pub fn run(cli: Cli) -> Result<ExitCode> {
    let store = cli.store.open();
    match cli.command {
        Command::List => browse::list(&store),
        Command::Show(flags) => browse::show(&store, &flags),
        Command::Diff(flags) => diff::run(&store, &flags),
        Command::Import(flags) => import::run(&store, &flags),
        Command::Relabel(flags) => annotate::relabel(&store, flags),
        Command::Exclude(flags) => annotate::exclude(&store, flags),
    }
}

/// The store's readable runs, after a warning for each of the others.
fn readable_runs(store: &Store) -> Result<Vec<StoredRun>> {
    let listing = store.list()?;
    for problem in listing.skipped {
        eprintln!("warning: skipped a run: {problem}");
    }
    Ok(listing.runs)
}
