//! `report diff`, `report post` and `report compare`, and the flags that they share with every command that ends in a verdict.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use runs::Store;
use runs::metrics::CAPACITY;

use super::posting::PostFlags;
use super::sides::{self, Role};
use crate::compare::side_by_side::SideBySide;
use crate::compare::{Diff, Judge, Options, Side, Verdict, parse_gated_metric};
use crate::gate::{Limit, Thresholds};
use crate::history::{Order, RunTable};
use crate::nightly::{history_with_alerts, read_alerts};
use crate::render::{self, Format, print};

#[derive(Args)]
pub struct Flags {
    /// A label, a run's id, a commit, a date, latest, a result file, or a folder of result files
    base: String,
    /// The same. Each of several is judged against the base
    #[arg(required = true, value_name = "CANDIDATE")]
    candidates: Vec<String>,
    /// Judge each candidate against the version before it, not against the base
    #[arg(long)]
    consecutive: bool,
    /// Only the scenario with this name in its suite, or those whose titles hold this text
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// Judge by the sides alone, not by the noise of the store's other nights
    #[arg(long)]
    no_history: bool,
    /// For capacities, count the replicas that serve so many requests a second
    #[arg(long, value_name = "N", value_parser = rate)]
    target_rate: Option<f64>,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    limits: RequireFlag,
    #[command(flatten)]
    exit: ExitFlag,
}

#[derive(Args)]
pub struct Compare {
    /// Each as a side of diff. One that has several servers or models gets a column for each
    #[arg(required = true, value_name = "SIDE")]
    sides: Vec<String>,
    /// Only the scenario with this name in its suite, or those whose titles hold this text
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

#[derive(Args)]
pub struct Post {
    #[command(flatten)]
    diff: Flags,
    #[command(flatten)]
    posting: PostFlags,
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

/// Which regressions matter.
#[derive(Args, Clone)]
#[command(next_help_heading = "Verdict")]
pub struct GateFlags {
    /// The smallest regression that matters, for all metrics or for some: 5,median_ttft_ms=10 [default: the suite's, else 5]
    #[arg(long, value_name = "PERCENT")]
    threshold: Option<Thresholds>,
    /// A latency that changes by less than this is no regression [default: the suite's, else 0]
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    min_change_ms: Option<f64>,
    /// Gate on these speeds only, such as median_ttft_ms,output_throughput. Failures and bad replies still count
    #[arg(long, value_name = "METRICS", value_delimiter = ',', value_parser = parse_gated_metric)]
    gate_on: Vec<String>,
    /// Do not judge the replies, for a change that is meant to alter them
    #[arg(long)]
    no_reply_check: bool,
}

/// Fixed limits on a comparison's candidate.
#[derive(Args, Clone)]
#[command(next_help_heading = "Verdict")]
pub struct RequireFlag {
    /// Exit with 1 unless the candidate meets these, such as 'p99_ttft_ms<500' 'slo_attainment>=95'
    #[arg(long, value_name = "LIMIT", num_args = 1.., value_delimiter = ',')]
    pub require: Vec<Limit>,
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
    /// A judge that fails on the verdict that the flag names.
    pub fn judge(&self) -> Judge {
        let fail_on = match self.fail_on {
            FailOn::Regression => Verdict::Regression,
            FailOn::Suspected => Verdict::Suspected,
            FailOn::Inconclusive => Verdict::Inconclusive,
        };
        Judge::failing_on(fail_on)
    }
}

impl GateFlags {
    /// How the flags say to judge.
    pub fn options(&self) -> Options {
        Options {
            thresholds: self.threshold.clone().unwrap_or_default(),
            min_change_ms: self.min_change_ms,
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
        let mut judge = exit.judge();
        judge.add_comparison(diff);
        Ok(judge.decide().into())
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
    let stored = crate::store::listing(store)?;
    let mut options = Options { require: flags.limits.require.clone(), ..flags.verdict.options() };
    let named = [(&flags.base, Role::Base)]
        .into_iter()
        .chain(flags.candidates.iter().map(|name| (name, Role::Candidate)));
    let mut sides = sides::all(named, flags.scenario.as_deref(), store, &stored)?;
    if let Some(rate) = flags.target_rate {
        for side in &mut sides {
            set_target_rate(side, rate)?;
        }
    }
    if !flags.no_history {
        let table = RunTable::new(&stored.runs, Order::Date)?;
        options.history = history_with_alerts(&table, options.gate(), &read_alerts(store)?)?;
    }
    let diff = if flags.consecutive {
        Diff::consecutive(&sides, &options)
    } else {
        Diff::of(&sides[0], &sides[1..], &options)
    };
    diff?.with_explanations(&stored.runs)
}

fn set_target_rate(side: &mut Side, rate: f64) -> Result<()> {
    let mut searches = side.runs.iter_mut().filter(|data| data.run.metric(CAPACITY).is_some()).peekable();
    ensure!(
        searches.peek().is_some(),
        "--target-rate counts replicas from a capacity, and {} has none; measure it with `loadgen sweep --find-capacity`",
        side.name
    );
    searches.for_each(|data| data.run.set_target_rate(rate));
    Ok(())
}

pub fn side_by_side(store: &Store, flags: &Compare) -> Result<ExitCode> {
    let named = flags.sides.iter().map(|name| (name, Role::Base));
    let sides = sides::all(named, flags.scenario.as_deref(), store, &crate::store::listing(store)?)?;
    print(&flags.format.side_by_side(&SideBySide::of(&sides))?).map(|()| ExitCode::SUCCESS)
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate > 0.0)
        .ok_or("give requests a second, above 0")
}

fn milliseconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|ms: &f64| ms.is_finite() && *ms >= 0.0)
        .ok_or("give a number of milliseconds, 0 or more")
}
