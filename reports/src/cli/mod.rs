//! The `report` command: parses flags, calls the library and prints.

mod alerts;
mod browse;
mod causes;
mod check;
mod diff;
mod edit;
mod export;
mod history;
mod import;
mod merge;
mod posting;
mod prune;
mod redact;
mod select;
mod sides;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum};
use runs::Store;

use crate::store::readable_runs;
pub use check::ReleaseFlag;
pub use diff::{ExitFlag, GateFlags, RequireFlag, VerdictFlags};

use crate::render::{self, print};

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

Exit 1: a regression, or a suspected one. Exit 2: an error, or the runs could not tell.";

const PROFILE_DIFF_EXAMPLES: &str = "\
Examples:
  report profile-diff v0.4.1 v0.4.2 --flame-graph flame.svg
  report profile-diff old.pt.trace.json.gz new.pt.trace.json.gz --requests 4";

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
    /// Put hardware, models or settings side by side, with no verdict
    Compare(diff::Compare),
    /// Say which functions or kernels take more time in a candidate than in a base
    #[command(after_help = PROFILE_DIFF_EXAMPLES)]
    ProfileDiff(causes::ProfileDiffFlags),
    /// Write a folder for an upstream report: the verdict, its causes, both environments and a command
    Bundle(causes::BundleFlags),
    /// Show each scenario over time, and where it changed
    History(history::Flags),
    /// Judge the newest night, open and close alerts, and send their news
    Check(check::Flags),
    /// List the alerts that are open or acknowledged
    Alerts(alerts::List),
    /// Own an alert, so that it no longer fails the job
    Acknowledge(alerts::Acknowledge),
    /// Take an alert's regression, or a version's speed, as the new standard
    Accept(alerts::Accept),
    /// Put a note on the history, such as a new driver
    Annotate(edit::Annotate),
    /// Write the alerts, the histories and the nights as a static site
    Html(history::Site),
    /// Write runs as CSV, Parquet, OpenMetrics, an HdrHistogram log, or one file to send
    Export(export::Flags),
    /// Store results of vLLM, SGLang, GuideLLM, AIPerf or github-action-benchmark as runs
    Import(import::Flags),
    /// Join the shards of a run into one
    #[command(after_help = MERGE_EXAMPLES)]
    Merge(merge::Flags),
    /// Give stored runs another label
    Relabel(edit::Relabel),
    /// Leave stored runs out of comparisons
    Exclude(edit::Exclude),
    /// Delete stored runs for good
    Delete(edit::Delete),
    /// Delete the per-request records of old runs, and keep their figures
    Prune(prune::Flags),
    /// Remove from the store what earlier releases kept of logs, commands, settings and errors
    Redact,
    /// Print the JSON Schema of a stored run's files, of a comparison or of a check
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
    /// server.json
    Server,
    /// profiles.json
    Profiles,
    /// What diff, ab and explain print with --format json
    Diff,
    /// What check prints with --format json
    Check,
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
        Command::ProfileDiff(flags) => causes::profile_diff(&store, &flags),
        Command::Bundle(flags) => causes::bundle(&store, &flags),
        Command::History(flags) => history::run(&store, &flags),
        Command::Check(flags) => check::run(&store, &flags),
        Command::Compare(flags) => diff::side_by_side(&store, &flags),
        Command::Alerts(flags) => alerts::list(&store, &flags),
        Command::Acknowledge(flags) => alerts::acknowledge(&store, &flags),
        Command::Accept(flags) => alerts::accept(&store, &flags),
        Command::Annotate(flags) => edit::annotate(&store, flags),
        Command::Delete(flags) => edit::delete(&store, flags),
        Command::Html(flags) => history::site(&store, &flags),
        Command::Export(flags) => export::run(&store, &flags),
        Command::Import(flags) => import::run(&store, &flags),
        Command::Merge(flags) => merge::run(&store, &flags),
        Command::Relabel(flags) => edit::relabel(&store, flags),
        Command::Exclude(flags) => edit::exclude(&store, flags),
        Command::Prune(flags) => prune::run(&store, &flags),
        Command::Redact => redact::run(&store),
        Command::Schema { file } => schema(file),
    }
}

fn schema(file: File) -> Result<ExitCode> {
    let schema = match file {
        File::Run => runs::schema::run(),
        File::Request => runs::schema::request(),
        File::Notes => runs::schema::notes(),
        File::Server => runs::schema::server(),
        File::Profiles => runs::schema::profiles(),
        File::Diff => render::diff_schema(),
        File::Check => render::check_schema(),
    };
    print(&format!("{schema:#}\n")).map(|()| ExitCode::SUCCESS)
}
