//! The `loadgen` command line. Flags go in, and text and an exit code come out.

mod bisect;
mod compare;
mod examples;
mod flags;
mod help;
mod progress;
mod serve_bench;
mod sides;
mod suite;
mod suite_table;
mod sweep;
mod sweep_table;
#[cfg(test)]
mod tests;
mod tune;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use reports::render::Format;
use runs::Kind;

use crate::search::sweep::SweepSettings;
use crate::spec::{BatchSettings, BenchSpec, parse};
use crate::{interrupt, machine};
use bisect::BisectFlags;
use compare::{AbFlags, HuntFlags};
use flags::Flags;
use serve_bench::BenchFlags;
use suite::SuiteFlags;
use tune::TuneSettings;

/// Measures an LLM server: any OpenAI endpoint, or the built-in engine.
#[derive(Parser)]
#[command(name = "loadgen", version, args_override_self = true, infer_long_args = true, after_help = examples::ALL)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Send requests at a rate, and measure TTFT, TPOT and ITL
    #[command(after_help = examples::SERVE_BENCH, mut_args(|flag| help::SERVE_BENCH.apply(flag)))]
    ServeBench(BenchFlags),
    /// Time one fixed batch after another (512 tokens in and 1 out by default)
    #[command(after_help = examples::LATENCY, mut_args(|flag| help::LATENCY.apply(flag)))]
    Latency {
        #[command(flatten)]
        batches: Flags<BatchSettings>,
        #[command(flatten)]
        bench: BenchFlags,
    },
    /// Send everything at once, and measure tokens a second (1000 in and 100 out by default)
    #[command(after_help = examples::THROUGHPUT, mut_args(|flag| help::THROUGHPUT.apply(flag)))]
    Throughput(BenchFlags),
    /// Run serve-bench at several rates, concurrencies or output lengths, or find the highest rate
    #[command(after_help = examples::SWEEP, mut_args(|flag| help::SWEEP.apply(flag)))]
    Sweep {
        #[command(flatten)]
        axis: Flags<SweepSettings>,
        /// Begin no point that would end after this long, such as 90s, 20m or 1h30m
        #[arg(long, value_name = "DURATION", value_parser = parse::duration, help_heading = "Sweep")]
        budget: Option<Duration>,
        /// How to print the result
        #[arg(long, value_enum, default_value = "table", help_heading = "Sweep")]
        format: Format,
        #[command(flatten)]
        spec: Flags<BenchSpec>,
    },
    /// Search a grid of a server's settings for the most goodput
    #[command(after_help = examples::TUNE, mut_args(|flag| help::TUNE.apply(flag)))]
    Tune {
        #[command(flatten)]
        settings: Flags<TuneSettings>,
        /// How to print the result
        #[arg(long, value_enum, default_value = "table", help_heading = "Tuning")]
        format: Format,
        #[command(flatten)]
        spec: Flags<BenchSpec>,
    },
    /// Run two servers in turn, until it is settled whether the candidate is slower
    #[command(after_help = examples::AB, mut_args(|flag| help::AB.apply(flag)))]
    Ab {
        #[command(flatten)]
        flags: AbFlags,
        /// Go on to the cause of a regression, as explain does
        #[arg(long, help_heading = "Pairs")]
        explain: bool,
    },
    /// Confirm a regression as ab does, and name its cause: a flag, a variable, a package, a function or a kernel
    #[command(after_help = examples::EXPLAIN, mut_args(|flag| help::AB.apply(flag)))]
    Explain(AbFlags),
    /// Search features, lengths and loads for a regression that a plain benchmark does not show
    #[command(after_help = examples::HUNT, mut_args(help::for_hunt()))]
    Hunt(HuntFlags),
    /// Find the first version that is slower, in a list or a range of commits
    #[command(after_help = examples::BISECT, mut_args(|flag| help::BISECT.apply(flag)))]
    Bisect(BisectFlags),
    /// Run every scenario of a TOML file, as a nightly job does
    #[command(after_help = examples::SUITE, mut_args(|flag| help::SUITE.apply(suite::needs_against(flag))))]
    Suite(SuiteFlags),
}

/// Runs the command.
pub fn run(cli: Cli) -> Result<ExitCode> {
    interrupt::install().context("cannot listen for Ctrl-C")?;
    machine::raise_open_file_limit();
    match dispatch(cli.command) {
        Err(error) if error.is::<interrupt::Interrupted>() => Ok(interrupt::EXIT_CODE.into()),
        result => result,
    }
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::ServeBench(bench) => serve_bench::run(bench.spec.0.clone(), &bench),
        Command::Latency { batches, bench } => {
            serve_bench::run(batches.0.apply_to(bench.spec.0.clone())?, &bench)
        }
        Command::Throughput(bench) => {
            serve_bench::run(bench.spec.0.clone().with_kind(Kind::Throughput), &bench)
        }
        Command::Sweep { axis, budget, format, spec } => sweep::run(&axis.0, &spec.0, budget, format),
        Command::Tune { settings, format, spec } => tune::run(&settings.0, spec.0, format),
        Command::Ab { flags, explain } => compare::ab(&flags, explain),
        Command::Explain(flags) => compare::ab(&flags, true),
        Command::Hunt(flags) => compare::hunt(&flags),
        Command::Bisect(flags) => bisect::run(&flags),
        Command::Suite(flags) => suite::run(&flags),
    }
}
