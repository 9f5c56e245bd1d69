//! The sequential test: pairs of runs in balanced order, until the verdict is settled.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use jiff::SignedDuration;
use reports::cli::VerdictFlags;
use reports::compare::{Diff, Observation, Options, Schedule, Side, Verdict};
use reports::text::{count, printable};
use runs::{Kind, Pair};

use super::server::Source;
use crate::bench::{Bench, new_id, new_seed};
use crate::cli::flags::Flags;
use crate::interrupt::{self, Interrupted};
use crate::output::Output;

const LATENCY_BATCHES: usize = 100;

/// The flags that `ab` and `bisect` share.
#[derive(Args, Clone)]
#[command(next_help_heading = "Pairs")]
pub struct TrialFlags {
    /// Which benchmark each run is. For latency, --max-concurrency is the batch size
    #[arg(long, value_enum, default_value = "serving")]
    benchmark: Benchmark,
    /// Give up on a comparison after this many pairs
    #[arg(long, value_name = "N", default_value = "12", value_parser = clap::value_parser!(u16).range(1..=1000))]
    max_pairs: u16,
    /// Start no pair that would end after this long, such as 90s, 20m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    budget: Option<Duration>,
    /// How long a server may take to answer
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub startup_timeout: Duration,
    #[command(flatten)]
    pub verdict: VerdictFlags,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Serving,
    Latency,
    Throughput,
}

/// One side of a trial.
pub struct Contender {
    /// What the result calls it.
    pub name: String,
    /// What its runs are stored under.
    pub label: String,
    pub source: Source,
}

/// Runs trials with one plan and within one budget.
pub struct Referee {
    flags: TrialFlags,
    bench: Bench,
    output: Output,
    began: Instant,
    /// How long the last pair took.
    pace: Option<Duration>,
}

/// The runs of a trial, and what they say.
pub struct Trial {
    pub sides: [Side; 2],
    pub diff: Diff,
    /// Whether the budget ended it.
    pub cut_short: bool,
}

/// The context of an error in one side's run: 0 is the base.
#[derive(Debug)]
pub struct OnSide {
    pub side: usize,
    name: String,
}

impl TrialFlags {
    /// The same trial of another benchmark.
    pub fn of(&self, flags: Flags, kind: Kind) -> Self {
        let benchmark = match kind {
            Kind::Serving => Benchmark::Serving,
            Kind::Latency => Benchmark::Latency,
            Kind::Throughput => Benchmark::Throughput,
        };
        Self { benchmark, flags, ..self.clone() }
    }
}

impl Referee {
    /// Checks everything that can be checked without a server.
    pub fn new(flags: &TrialFlags) -> Result<Self> {
        let mut run = flags.flags.clone();
        run.check_alone("a comparison")?;
        ensure!(
            run.output.repeats == 1,
            "the number of runs follows the evidence; use --max-pairs, not --repeats"
        );
        ensure!(
            run.target.engine_args.is_none(),
            "--engine-args does not apply; put its flags in the server's command"
        );
        run.data.ignore_eos = !run.data.no_ignore_eos;
        let kind = match flags.benchmark {
            Benchmark::Serving => Kind::Serving,
            Benchmark::Latency => Kind::Latency,
            Benchmark::Throughput => Kind::Throughput,
        };
        run.data.default_for(kind);
        if kind == Kind::Latency {
            let batch = *run.load.max_concurrency.get_or_insert(1);
            run.load.num_prompts.get_or_insert(batch * LATENCY_BATCHES);
        }
        let (output, bench) = (Output::new(&run.output)?, Bench::new(run, kind)?);
        Ok(Self { flags: flags.clone(), bench, output, began: Instant::now(), pace: None })
    }

    /// Whether the budget has room for another pair. It always has for the first.
    pub fn has_time(&self) -> bool {
        self.flags.budget.zip(self.pace).is_none_or(|(budget, pace)| self.began.elapsed() + pace <= budget)
    }

    /// `prepare` is called with a side's number before its server starts.
    pub fn trial(
        &mut self,
        contenders: &[Contender; 2],
        options: &Options,
        mut prepare: impl FnMut(usize) -> Result<()>,
    ) -> Result<Trial> {
        let max_pairs = self.flags.max_pairs.into();
        let (schedule, series) = (Schedule::up_to(max_pairs, new_seed()), new_id());
        let mut sides = contenders.each_ref().map(|one| Side { name: one.name.clone(), ..Side::default() });
        loop {
            let (number, start) = (sides[0].runs.len(), Instant::now());
            for side in schedule.order(number) {
                let contender = &contenders[side];
                eprintln!("Pair {} of at most {max_pairs}: {}", number + 1, printable(&contender.name));
                let pair = Pair { series: series.clone(), number, looks: schedule.looks() };
                let seen =
                    prepare(side).and_then(|()| self.measure(contender, pair, side == 0 && number == 0));
                sides[side].runs.push(seen.with_context(|| OnSide { side, name: contender.name.clone() })?);
            }
            self.pace = Some(start.elapsed());
            let pairs = number + 1;
            // Made after every pair so that sides that cannot be compared fail at once, but only a
            // look that the schedule allows may stop the trial. The budget's end takes the place of one.
            let diff = Diff::of(&sides[0], &sides[1..], options)?;
            let is_open = diff.verdict() == Verdict::Inconclusive;
            let is_over = pairs == max_pairs || (schedule.looks_after(pairs) && !is_open);
            if is_over || !self.has_time() {
                if !is_over {
                    sides[0].warnings.push(format!("The budget ended after {}.", count(pairs, "pair")));
                }
                return Ok(Trial {
                    diff: Diff::of(&sides[0], &sides[1..], options)?,
                    sides,
                    cut_short: !is_over,
                });
            }
        }
    }

    /// A run with no success is evidence, unless it is the base's first: then the load is at fault.
    fn measure(&mut self, contender: &Contender, pair: Pair, must_succeed: bool) -> Result<Observation> {
        let serving = contender.source.open(&self.flags.flags.target, self.flags.startup_timeout)?;
        let measurement = self
            .bench
            .run(&serving.target, |run| (run.label, run.pair) = (contender.label.clone(), Some(pair)))?;
        self.output.keep(&measurement)?;
        if interrupt::requested() {
            bail!(Interrupted);
        }
        if must_succeed {
            measurement.check()?;
        }
        Ok(Observation { run: measurement.run, records: measurement.records })
    }
}

impl std::fmt::Display for OnSide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot measure {}", self.name)
    }
}

/// Seconds, or a duration with units.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.parse().ok().or_else(|| text.parse::<SignedDuration>().ok().map(|span| span.as_secs_f64()));
    let valid = seconds.filter(|&seconds: &f64| seconds > 0.0 && seconds <= 1e9);
    valid.map(Duration::from_secs_f64).ok_or("give a duration such as 90s, 20m or 1h30m")
}
