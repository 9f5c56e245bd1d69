//! `report diff`, and the flags that it shares with every command that ends in a verdict.

use std::io::{ErrorKind, Write, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};
use runs::Store;
use runs::metrics::Metric;

use super::sides;
use crate::compare::{Diff, Options, Verdict};
use crate::render::Format;
use crate::text::{distinct, printable};

#[derive(Args)]
pub struct Flags {
    /// A label, a run's id, a result file, or a folder of result files
    base: String,
    /// The same. Each of several is judged against the base
    #[arg(required = true, value_name = "CANDIDATE")]
    candidates: Vec<String>,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    exit: ExitFlag,
}

/// How to judge a comparison and print it.
#[derive(Args, Clone)]
#[command(next_help_heading = "Verdict")]
pub struct VerdictFlags {
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
    /// The smallest loss that matters
    #[arg(long, value_name = "PERCENT", default_value_t = Options::default().threshold_percent, value_parser = percent)]
    threshold: f64,
    /// Gate on these metrics only, such as median_ttft_ms,output_throughput
    #[arg(long, value_name = "METRICS", value_delimiter = ',', value_parser = metric)]
    gate_on: Vec<String>,
    /// Judge sides that differ in scenario, tool or workload as if they did not
    #[arg(long)]
    force: bool,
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

impl VerdictFlags {
    /// How the flags say to judge.
    pub fn options(&self) -> Options {
        Options { threshold_percent: self.threshold, force: self.force, gate_on: self.gate_on.clone() }
    }

    /// Prints `diff`, and returns the exit code that its verdict earns.
    pub fn conclude(&self, diff: &Diff, exit: &ExitFlag) -> Result<ExitCode> {
        if self.format == Format::Csv {
            for warning in distinct(diff.comparisons.iter().flat_map(|one| &one.warnings)) {
                eprintln!("warning: {}", printable(warning));
            }
        }
        match stdout().write_all(self.format.render(diff)?.as_bytes()) {
            // A reader that leaves early, such as `head`, must not turn an alarm into a success.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            written => written?,
        }
        let mildest = match exit.fail_on {
            FailOn::Regression => Verdict::Regression,
            FailOn::Suspected => Verdict::Suspected,
            FailOn::Inconclusive => Verdict::Inconclusive,
        };
        Ok(ExitCode::from(u8::from(diff.verdict() >= mildest)))
    }
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let names: Vec<_> = [&flags.base].into_iter().chain(&flags.candidates).map(String::as_str).collect();
    let sides = sides::load(store, &names)?;
    flags.verdict.conclude(&Diff::of(&sides[0], &sides[1..], &flags.verdict.options())?, &flags.exit)
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|&number: &f64| number.is_finite() && number >= 0.0);
    number.ok_or("give a percentage of 0 or more, such as 5")
}

fn metric(name: &str) -> Result<String, &'static str> {
    let judged = Metric::named(name).filter(|metric| metric.better.is_some());
    judged.map(|metric| metric.name).ok_or("name a latency or a throughput, such as median_ttft_ms")
}
