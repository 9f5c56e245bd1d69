//! The `loadgen` command line. It turns flags into a spec and a command's own settings, and calls the command.

mod examples;
mod flags;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Arg, Args, Parser, Subcommand, ValueEnum};
use reports::cli::{ExitFlag, ReleaseFlag, VerdictFlags};
use reports::render::Format;
use runs::Kind;

use crate::commands::ab::{self, AbSettings, PairSettings};
use crate::commands::bisect::{self, BisectSettings};
use crate::commands::explain;
use crate::commands::hunt;
use crate::commands::limits::LimitSettings;
use crate::commands::serve_bench;
use crate::commands::suite::{self, SuiteSettings};
use crate::commands::sweep::{self, SweepSettings};
use crate::commands::tune::{self, TuneSettings};
use crate::spec::{BatchSettings, BenchSpec, parse};
use crate::{interrupt, machine};
use flags::Flags;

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
    #[command(after_help = examples::SERVE_BENCH)]
    ServeBench(BenchFlags),
    /// Time one fixed batch after another (512 tokens in and 1 out by default)
    #[command(after_help = examples::LATENCY)]
    Latency {
        #[command(flatten)]
        batches: Flags<BatchSettings>,
        #[command(flatten)]
        bench: BenchFlags,
    },
    /// Send everything at once, and measure tokens a second (1000 in and 100 out by default)
    #[command(after_help = examples::THROUGHPUT)]
    Throughput(BenchFlags),
    /// Run serve-bench at several rates, concurrencies or output lengths, or find the highest rate
    #[command(after_help = examples::SWEEP)]
    Sweep {
        #[command(flatten)]
        axis: Flags<SweepSettings>,
        /// Begin no point after this long, such as 90s, 20m or 1h30m
        #[arg(long, value_name = "DURATION", value_parser = parse::duration, help_heading = "Sweep")]
        budget: Option<Duration>,
        /// How to print the result
        #[arg(long, value_enum, default_value = "table", help_heading = "Sweep")]
        format: Format,
        #[command(flatten)]
        spec: Flags<BenchSpec>,
    },
    /// Search a grid of a server's settings for the most goodput
    #[command(after_help = examples::TUNE)]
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
    #[command(after_help = examples::AB)]
    Ab {
        #[command(flatten)]
        flags: AbFlags,
        /// Go on to the cause of a loss, as explain does
        #[arg(long, help_heading = "Pairs")]
        explain: bool,
    },
    /// Confirm a loss as ab does, and name its cause: a flag, a variable, a package, a function or a kernel
    #[command(after_help = examples::EXPLAIN)]
    Explain(AbFlags),
    /// Search features, lengths and loads for a loss that a plain benchmark does not show
    #[command(after_help = examples::HUNT)]
    Hunt {
        #[command(flatten)]
        sides: Flags<AbSettings>,
        #[command(flatten)]
        pairs: Flags<PairSettings>,
        /// Go on to the cause of each finding, as explain does
        #[arg(long, help_heading = "Pairs")]
        explain: bool,
        #[command(flatten)]
        verdict: VerdictFlags,
        #[command(flatten)]
        spec: Flags<BenchSpec>,
    },
    /// Find the first version that is slower, in a list or a range of commits
    #[command(after_help = examples::BISECT)]
    Bisect {
        #[command(flatten)]
        versions: Flags<BisectSettings>,
        #[command(flatten)]
        comparison: ComparisonFlags,
    },
    /// Run every scenario of a TOML file, as a nightly job does
    #[command(after_help = examples::SUITE, mut_args(needs_against))]
    Suite {
        /// The suite, such as ci/nightly.toml
        file: PathBuf,
        #[command(flatten)]
        settings: Flags<SuiteSettings>,
        #[command(flatten)]
        release: ReleaseFlag,
        #[command(flatten)]
        verdict: VerdictFlags,
        #[command(flatten)]
        exit: ExitFlag,
    },
}

// The flags of a single benchmark.
#[derive(Args)]
struct BenchFlags {
    #[command(flatten)]
    spec: Flags<BenchSpec>,
    #[command(flatten)]
    limits: Flags<LimitSettings>,
    /// After the timed run, send its first requests again under perf or py-spy, and the server's own profiler
    #[arg(long, help_heading = "Output")]
    profile: bool,
}

// The flags that `ab` and `explain` share.
#[derive(Args)]
struct AbFlags {
    #[command(flatten)]
    sides: Flags<AbSettings>,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    exit: ExitFlag,
    /// Forget the runs of an explanation that was interrupted
    #[arg(long, help_heading = "Pairs")]
    restart: bool,
}

// The flags that `ab` and `bisect` share.
#[derive(Args)]
struct ComparisonFlags {
    /// Which benchmark each run is. For latency, --max-concurrency is the batch size
    #[arg(long, value_enum, default_value = "serving", help_heading = "Pairs")]
    benchmark: Benchmark,
    #[command(flatten)]
    pairs: Flags<PairSettings>,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    spec: Flags<BenchSpec>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Serving,
    Latency,
    Throughput,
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
    let exit = match command {
        Command::ServeBench(BenchFlags { spec, limits, profile }) => {
            serve_bench::run(spec.0, &limits.0, profile)?
        }
        Command::Latency { batches, bench } => {
            serve_bench::run(batches.0.apply_to(bench.spec.0)?, &bench.limits.0, bench.profile)?
        }
        Command::Throughput(BenchFlags { spec, limits, profile }) => {
            serve_bench::run(spec.0.with_kind(Kind::Throughput), &limits.0, profile)?
        }
        Command::Sweep { axis, budget, format, spec } => sweep::run(&axis.0, &spec.0, budget, format)?,
        Command::Tune { settings, format, spec } => tune::run(&settings.0, spec.0, format)?,
        Command::Ab { flags, explain } => return flags.run(explain),
        Command::Explain(flags) => return flags.run(true),
        Command::Hunt { sides, pairs, explain, verdict, spec } => {
            hunt::run(&sides.0, &pairs.0, &spec.0, &verdict.options(), explain, verdict.format)?
        }
        Command::Bisect { versions: Flags(settings), comparison } => {
            let (ComparisonFlags { pairs, verdict, .. }, spec) = (&comparison, comparison.spec());
            match &settings.suite {
                Some(file) => suite::bisect::of_scenario(
                    file,
                    &settings,
                    &pairs.0,
                    &spec,
                    verdict.options(),
                    verdict.format,
                )?,
                None => bisect::run(&settings, &pairs.0, &spec, verdict.options(), verdict.format)?,
            }
        }
        Command::Suite { file, settings: Flags(settings), release, verdict, exit } => match &settings.against
        {
            Some(reference) => {
                return verdict
                    .conclude(&suite::run_against(&file, &settings, reference, &verdict.options())?, &exit);
            }
            None => suite::run(&file, &settings, release.label())?,
        },
    };
    Ok(exit.into())
}

/// A suite gives a verdict only with `--against`. At night, `report check` does.
fn needs_against(flag: Arg) -> Arg {
    if flag.get_help_heading() == Some("Verdict") { flag.requires("against") } else { flag }
}

impl AbFlags {
    fn run(&self, explains: bool) -> Result<ExitCode> {
        let Self { sides: Flags(sides), comparison, exit, restart } = self;
        let (pairs, spec, options) = (&comparison.pairs.0, comparison.spec(), comparison.verdict.options());
        let diff = match explains {
            true => explain::run(sides, pairs, &spec, &options, *restart)?,
            false => ab::run(sides, pairs, &spec, &options)?,
        };
        comparison.verdict.conclude(&diff, exit)
    }
}

impl ComparisonFlags {
    fn spec(&self) -> BenchSpec {
        self.spec.0.clone().with_kind(match self.benchmark {
            Benchmark::Serving => Kind::Serving,
            Benchmark::Latency => Kind::Latency,
            Benchmark::Throughput => Kind::Throughput,
        })
    }
}
