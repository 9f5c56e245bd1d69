//! `loadgen suite`: one file of servers and scenarios in, one night of stored runs out.

mod confirm;
mod file;
mod pass;
mod settings;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use reports::cli::{ReleaseFlag, StoreFlag};
use reports::text::{self, printable};
use runs::Shard;

use crate::ab::TrialFlags;
use crate::bisect::Workshop;
use crate::cli::Benchmark;
use crate::cli::flags::{parse, shard};

#[derive(Args)]
pub struct SuiteFlags {
    /// The suite, such as ci/nightly.toml
    file: PathBuf,
    /// The version under test, which also fills {version} in the suite's commands
    #[arg(long, value_name = "VERSION", required_unless_present_any = ["confirm", "dry_run"])]
    label: Option<String>,
    /// Run only these scenarios
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// Run every Nth scenario, as one of N jobs that share a store. auto asks Slurm or Kubernetes
    #[arg(long, value_name = "I/N|auto", value_parser = shard::parse, conflicts_with_all = ["confirm", "restart"])]
    shard: Option<Shard>,
    /// The name that tells the shards of one pass from those of another [default: the Slurm job array's]
    #[arg(long, value_name = "NAME", requires = "shard")]
    night: Option<String>,
    /// Begin anew, though the last pass was interrupted
    #[arg(long)]
    restart: bool,
    /// Check the file and list what it would run
    #[arg(long)]
    dry_run: bool,
    /// Instead, test the newest night's alarms by running both versions interleaved, as ab does
    #[arg(long, conflicts_with_all = ["label", "restart", "dry_run"])]
    confirm: bool,
    #[command(flatten)]
    release: ReleaseFlag,
    /// Keys and values to store with every run
    #[arg(long, value_name = "K=V", num_args = 1.., value_parser = parse::pair)]
    metadata: Vec<(String, String)>,
    #[command(flatten)]
    store: StoreFlag,
}

/// One scenario on one server.
struct Job {
    name: String,
    server: Server,
    benchmark: Benchmark,
    /// The flags that `benchmark` was read from.
    arguments: Vec<String>,
    /// Its threshold and gate, and how to confirm an alarm.
    trial: TrialFlags,
    /// The share of its requests that must meet its SLOs, in percent.
    slo_attainment: Option<f64>,
}

/// What a server needs beyond flags. With no command, those name the built-in engine or a URL.
#[derive(Clone)]
struct Server {
    name: String,
    command: Option<String>,
    /// The command that starts any version, if there is one.
    confirm_command: Option<String>,
    build: Option<String>,
}

pub fn run(flags: SuiteFlags) -> Result<ExitCode> {
    let mut jobs = file::read(&flags.file)?;
    for name in &flags.only {
        ensure!(
            jobs.iter().any(|job| job.name == *name),
            "the suite has no scenario {name:?}; --dry-run lists them"
        );
    }
    jobs.retain(|job| flags.only.is_empty() || flags.only.contains(&job.name));
    let mut jobs: Vec<_> = flags.shard.unwrap_or(Shard::WHOLE).pick(jobs).collect();
    for job in &mut jobs {
        let run = job.benchmark.flags();
        run.check_alone("a suite")?;
        run.data.ignore_eos = !run.data.no_ignore_eos;
        (run.output.label, run.output.store) = (flags.label.clone(), flags.store.clone());
        run.output.metadata.extend(flags.metadata.iter().cloned());
    }
    match &flags.label {
        _ if flags.dry_run => list(&jobs),
        Some(label) => pass::run(jobs, label, &flags),
        None => confirm::run(jobs, &flags),
    }
}

fn list(jobs: &[Job]) -> Result<ExitCode> {
    let row = |job: &Job| {
        vec![job.name.clone(), job.server.name.clone(), runs::redact::text(&job.arguments.join(" "))]
    };
    write!(
        stdout(),
        "{}",
        text::table(&["Scenario", "Server", "Runs as"], &jobs.iter().map(row).collect::<Vec<_>>())
    )?;
    Ok(ExitCode::SUCCESS)
}

impl Job {
    fn title(&self) -> String {
        printable(&format!("{} on {}", self.name, self.server.name))
    }
}

impl Server {
    /// Where `versions` are built, for `command` to start.
    fn workshop(&self, command: &str, versions: Vec<String>) -> Result<Workshop> {
        // No quoting is safe wherever a command may put it, and a label can come from anyone's branch.
        let is_plain = |version: &&String| {
            !version.starts_with('-')
                && !version.contains("..")
                && version.chars().all(|c| c.is_ascii_alphanumeric() || "._+-/:@".contains(c))
        };
        let is_filled_in = self
            .build
            .as_deref()
            .into_iter()
            .chain([command])
            .any(|line| line.contains(crate::bisect::VERSION));
        if let Some(odd) = versions.iter().find(|version| is_filled_in && !is_plain(version)) {
            anyhow::bail!(
                "the label {odd:?} is not safe in a shell command; use letters, digits and . _ + - / : @"
            );
        }
        Ok(Workshop {
            versions,
            repository: None,
            server_command: command.into(),
            build_command: self.build.clone(),
            scratch: tempfile::TempDir::with_prefix("servemark-suite-")
                .context("cannot make a temporary folder; check TMPDIR")?,
            built: Default::default(),
        })
    }
}
