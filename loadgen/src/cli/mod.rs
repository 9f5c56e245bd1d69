//! The `loadgen` command: parses flags, calls the library and prints.

mod examples;
pub(crate) mod flags;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use runs::Kind;

use crate::bench::Bench;
use crate::output::Output;
use crate::target::Target;
use crate::{ab, bisect, interrupt, machine, suite, sweep};
use flags::{Flags, parse};

/// Measures an LLM server: any OpenAI endpoint, or the built-in engine.
#[derive(Parser)]
#[command(name = "loadgen", version, args_override_self = true, after_help = examples::ALL)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Measure(Measure),
    /// Run two servers in turn, until it is settled whether the candidate is slower
    #[command(allow_negative_numbers = true, after_help = examples::AB)]
    Ab(ab::AbFlags),
    /// Find the first version that is slower, in a list or a range of commits
    #[command(allow_negative_numbers = true, after_help = examples::BISECT)]
    Bisect(bisect::BisectFlags),
    /// Run every scenario of a TOML file, as a nightly job does
    #[command(after_help = examples::SUITE)]
    Suite(suite::SuiteFlags),
}

// The commands that measure one server, and that a suite's scenarios are.
#[derive(Subcommand)]
enum Measure {
    /// Send requests at a rate, and measure TTFT, TPOT and ITL
    #[command(allow_negative_numbers = true, after_help = examples::SERVE_BENCH)]
    ServeBench(Flags),
    /// Time one fixed batch after another (512 tokens in and 1 out by default)
    #[command(allow_negative_numbers = true, after_help = examples::LATENCY)]
    Latency(Latency),
    /// Send everything at once, and measure tokens a second (1000 in and 100 out by default)
    #[command(allow_negative_numbers = true, after_help = examples::THROUGHPUT)]
    Throughput(Flags),
    /// Run serve-bench at several rates, concurrencies or output lengths, or find the highest rate
    #[command(allow_negative_numbers = true, after_help = examples::SWEEP)]
    Sweep(sweep::SweepFlags),
}

/// What one of those was asked to do, with its defaults filled in.
pub(crate) enum Benchmark {
    Plain(Flags, Kind),
    Sweep(sweep::SweepFlags),
}

#[derive(Args)]
struct Latency {
    /// The requests in a batch
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse::count, conflicts_with = "max_concurrency")]
    batch_size: usize,
    /// The batches to send first, unmeasured
    #[arg(long, value_name = "N", default_value = "30", value_parser = parse::count_or_zero, conflicts_with = "num_warmups")]
    num_iters_warmup: usize,
    /// The batches to measure
    #[arg(long, value_name = "N", default_value = "100", value_parser = parse::count, conflicts_with = "num_prompts")]
    num_iters: usize,
    #[command(flatten)]
    flags: Flags,
}

/// Runs the command.
pub fn run(cli: Cli) -> Result<ExitCode> {
    interrupt::install().context("cannot listen for Ctrl-C")?;
    machine::raise_open_file_limit();
    let result = match cli.command {
        Command::Measure(command) => match command.into_benchmark()? {
            Benchmark::Plain(flags, kind) => measure(flags, kind),
            Benchmark::Sweep(flags) => sweep::run(flags),
        },
        Command::Ab(flags) => ab::run(flags),
        Command::Bisect(flags) => bisect::run(flags),
        Command::Suite(flags) => suite::run(flags),
    };
    match result {
        Err(error) if error.is::<interrupt::Interrupted>() => Ok(interrupt::EXIT_CODE.into()),
        result => result,
    }
}

fn measure(flags: Flags, kind: Kind) -> Result<ExitCode> {
    let mut output = Output::new(&flags.output)?;
    let mut bench = Bench::new(flags.clone(), kind)?;
    for repeat in 1..=flags.output.repeats {
        if flags.output.repeats > 1 {
            eprintln!("Run {repeat} of {}", flags.output.repeats);
        }
        let measurement = bench.run(&Target::open(&flags.target)?, |_| {})?;
        // The run is kept even if nobody reads stdout, and shown even if the disk is full.
        let kept = output.keep(&measurement);
        let shown = output.show(&measurement.run);
        kept.and(measurement.check()).and(shown)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Measure {
    fn into_benchmark(self) -> Result<Benchmark> {
        let (mut flags, kind) = match self {
            Self::ServeBench(flags) => (flags, Kind::Serving),
            Self::Latency(latency) => (latency.into_flags()?, Kind::Latency),
            Self::Throughput(flags) => (flags, Kind::Throughput),
            Self::Sweep(flags) => return Ok(Benchmark::Sweep(flags)),
        };
        flags.data.default_for(kind);
        Ok(Benchmark::Plain(flags, kind))
    }
}

impl Benchmark {
    /// Reads a command's name and its flags.
    pub fn parse(arguments: &[String]) -> Result<Self, clap::Error> {
        let invalid = |problem: String| clap::Error::raw(clap::error::ErrorKind::ValueValidation, problem);
        let line = ["loadgen"].into_iter().chain(arguments.iter().map(String::as_str));
        match Cli::try_parse_from(line)?.command {
            Command::Measure(command) => command.into_benchmark().map_err(|error| invalid(error.to_string())),
            _ => Err(invalid("it is no benchmark".into())),
        }
    }

    pub fn flags(&mut self) -> &mut Flags {
        match self {
            Self::Plain(flags, _) => flags,
            Self::Sweep(sweep) => &mut sweep.flags,
        }
    }
}

impl Latency {
    fn into_flags(self) -> Result<Flags> {
        let Self { batch_size, num_iters_warmup, num_iters, mut flags } = self;
        let requests = batch_size.saturating_mul(num_iters + num_iters_warmup);
        ensure!(
            parse::count(&requests.to_string()).is_ok(),
            "too many requests; lower --batch-size or --num-iters"
        );
        flags.load.max_concurrency = Some(batch_size);
        flags.load.num_prompts = Some(batch_size * num_iters);
        flags.load.num_warmups = batch_size * num_iters_warmup;
        Ok(flags)
    }
}
