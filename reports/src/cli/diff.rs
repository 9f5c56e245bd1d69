//! `report diff` and `report post`, and the flags that it shares with every command that ends in a verdict.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use runs::Store;

use super::sides::{self, Role};
use crate::compare::{Diff, ExitPolicy, Options, Verdict, parse_gated_metric, parse_threshold};
use crate::history::{History, Order};
use crate::post::{Destinations, Thread};
use crate::render::{self, Format};

#[derive(Args)]
pub struct Flags {
    /// A label, a run's id, a result file, or a folder of result files
    base: String,
    /// The same. Each of several is judged against the base
    #[arg(required = true, value_name = "CANDIDATE")]
    candidates: Vec<String>,
    /// Judge by the sides alone, not by the noise of the store's other nights
    #[arg(long)]
    no_history: bool,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    exit: ExitFlag,
}

#[derive(Args)]
pub struct Post {
    #[command(flatten)]
    diff: Flags,
    #[command(flatten)]
    posting: PostFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Posting")]
pub struct PostFlags {
    /// Add the result to the job's summary, the file that GITHUB_STEP_SUMMARY names
    #[arg(long)]
    summary: bool,
    /// Create or update one comment on this pull request or issue, with GITHUB_TOKEN
    #[arg(long, value_name = "OWNER/REPO#N")]
    github: Option<Thread>,
    /// Tells this comment from those of other jobs on the same pull request
    #[arg(long, value_name = "NAME", default_value = "servemark")]
    comment_key: String,
    /// Send the result to the incoming webhook that SLACK_WEBHOOK_URL names
    #[arg(long)]
    slack: bool,
}

impl PostFlags {
    pub fn destinations(&self) -> Destinations<'_> {
        let github = self.github.as_ref().map(|thread| (thread, self.comment_key.as_str()));
        Destinations { summary: self.summary, github, slack: self.slack }
    }
}

/// How to judge a comparison and print it.
#[derive(Args, Clone)]
#[command(next_help_heading = "Verdict")]
pub struct VerdictFlags {
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
    #[command(flatten)]
    gate: GateFlags,
    /// Judge sides that differ in scenario, tool or workload as if they did not
    #[arg(long)]
    force: bool,
}

/// Which losses matter.
#[derive(Args, Clone)]
#[command(next_help_heading = "Verdict")]
pub struct GateFlags {
    /// The smallest loss that matters [default: the suite's, else 5]
    #[arg(long, value_name = "PERCENT", value_parser = parse_threshold)]
    threshold: Option<f64>,
    /// Gate on these speeds only, such as median_ttft_ms,output_throughput. Failures and bad replies still count
    #[arg(long, value_name = "METRICS", value_delimiter = ',', value_parser = parse_gated_metric)]
    gate_on: Vec<String>,
    /// Do not judge the replies, for a change that is meant to alter them
    #[arg(long)]
    no_reply_check: bool,
}

/// Which verdicts fail a job.
#[derive(Args, Clone)]
#[command(next_help_heading = "Verdict")]
pub struct ExitFlag {
    /// The mildest verdict that exits with 1
    #[arg(long, value_enum, value_name = "VERDICT", default_value = "suspected")]
    fail_on: FailOn,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    Regression,
    Suspected,
    Inconclusive,
}

impl ExitFlag {
    /// The policy that the flag names.
    pub fn policy(&self) -> ExitPolicy {
        let fail_on = match self.fail_on {
            FailOn::Regression => Verdict::Regression,
            FailOn::Suspected => Verdict::Suspected,
            FailOn::Inconclusive => Verdict::Inconclusive,
        };
        ExitPolicy { fail_on }
    }
}

impl GateFlags {
    /// How the flags say to judge.
    pub fn options(&self) -> Options {
        Options {
            threshold_percent: self.threshold,
            gate_on: self.gate_on.clone(),
            no_reply_check: self.no_reply_check,
            ..Options::default()
        }
    }
}

impl VerdictFlags {
    /// How the flags say to judge.
    pub fn options(&self) -> Options {
        Options { force: self.force, ..self.gate.options() }
    }

    /// Prints `diff`, and returns the exit code that its verdict earns.
    pub fn conclude(&self, diff: &Diff, exit: &ExitFlag) -> Result<ExitCode> {
        render::print_diff(diff, self.format)?;
        Ok(exit.policy().exit(diff).into())
    }
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    flags.verdict.conclude(&compare(store, flags)?, &flags.exit)
}

/// The comparison is printed first, so that a post that fails loses nothing.
pub fn post(store: &Store, Post { diff: flags, posting }: &Post) -> Result<ExitCode> {
    let destinations = posting.destinations();
    ensure!(!destinations.is_empty(), "say where to post: --summary, --github OWNER/REPO#N or --slack");
    let diff = compare(store, flags)?;
    let code = flags.verdict.conclude(&diff, &flags.exit)?;
    destinations.post(&render::diff_blocks(&diff))?;
    Ok(code)
}

fn compare(store: &Store, flags: &Flags) -> Result<Diff> {
    let (stored, mut options) = (crate::store::listing(store)?, flags.verdict.options());
    let base = sides::side(&flags.base, Role::Base, store, &stored)?;
    let candidate = |name: &String| sides::side(name, Role::Candidate, store, &stored);
    let candidates = flags.candidates.iter().map(candidate).collect::<Result<Vec<_>>>()?;
    if !flags.no_history {
        options.history = History::from_runs(&stored.runs, Order::Date, options.gate())?;
    }
    Diff::of(&base, &candidates, &options)
}
