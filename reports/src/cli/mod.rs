//! The `report` command: parses flags, calls the library and prints.

mod annotate;
mod browse;
mod check;
mod diff;
mod export;
mod history;
mod import;
mod merge;
mod prune;
mod sides;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum};
use runs::Store;

use crate::store::readable_runs;
pub use check::ReleaseFlag;
pub use diff::{ExitFlag, GateFlags, VerdictFlags};

use crate::render::print;

const EXAMPLES: &str = "\
Examples:
  report list
  report diff v0.4.1 v0.4.2
  report diff old.json new.json --format markdown
  report html --out site";

const DIFF_EXAMPLES: &str = "\
Examples:
  report diff v0.4.1 v0.4.2
  report diff old.json new.json --threshold 3 --format json

Exit 1: a regression, or a suspected one. Exit 2: an error, or something that could not be read or compared.";

const MERGE_EXAMPLES: &str = "\
Examples:
  report merge v0.4.2
  report merge node-a/runs node-b/runs --label v0.4.2

Exit 2: a shard is missing, repeated, late, partial or foreign.";

/// Lists, compares, tracks and publishes the runs that `loadgen` stored.
#[derive(Parser)]
#[command(name = "report", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    store: StoreFlag,
}

#[derive(Subcommand)]
enum Command {
    /// List the stored runs, oldest first
    List(browse::List),
    /// Print one run's summary
    Show(browse::Show),
    /// Say whether a candidate is slower than a base, and what else differs
    #[command(after_help = DIFF_EXAMPLES)]
    Diff(diff::Flags),
    /// Compare as diff does, and post the result to GitHub or Slack
    Post(diff::Post),
    /// Show each scenario over time, and where it changed
    History(history::Flags),
    /// Judge the newest night against the last good one, the last release and the history
    Check(check::Flags),
    /// Take a version's speed as the new normal, so that it stops alerting
    Accept(annotate::Accept),
    /// Write the verdict, the histories and the newest night as a static site
    Html(history::Site),
    /// Write runs as CSV, Parquet or an HdrHistogram log
    Export(export::Flags),
    /// Store results of vLLM, SGLang, GuideLLM, AIPerf or github-action-benchmark as runs
    Import(import::Flags),
    /// Join the shards of a run into one
    #[command(after_help = MERGE_EXAMPLES)]
    Merge(merge::Flags),
    /// Give a stored run another label
    Relabel(annotate::Relabel),
    /// Leave a stored run out of comparisons
    Exclude(annotate::Exclude),
    /// Delete the per-request records of old runs, and keep their figures
    Prune(prune::Flags),
    /// Print the JSON Schema of a stored run's files
    Schema {
        #[arg(default_value = "run")]
        file: File,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum File {
    /// run.json
    Run,
    /// A line of requests.jsonl
    Request,
    /// notes.json
    Notes,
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
        Command::List(flags) => browse::list(&store, &flags),
        Command::Show(flags) => browse::show(&store, &flags),
        Command::Diff(flags) => diff::run(&store, &flags),
        Command::Post(flags) => diff::post(&store, &flags),
        Command::History(flags) => history::run(&store, &flags),
        Command::Check(flags) => check::run(&store, &flags),
        Command::Accept(flags) => annotate::accept(&store, flags),
        Command::Html(flags) => history::site(&store, &flags),
        Command::Export(flags) => export::run(&store, &flags),
        Command::Import(flags) => import::run(&store, &flags),
        Command::Merge(flags) => merge::run(&store, &flags),
        Command::Relabel(flags) => annotate::relabel(&store, flags),
        Command::Exclude(flags) => annotate::exclude(&store, flags),
        Command::Prune(flags) => prune::run(&store, &flags),
        Command::Schema { file } => schema(file),
    }
}

fn schema(file: File) -> Result<ExitCode> {
    let schema = match file {
        File::Run => runs::schema::run(),
        File::Request => runs::schema::request(),
        File::Notes => runs::schema::notes(),
    };
    print(&format!("{schema:#}\n")).map(|()| ExitCode::SUCCESS)
}
