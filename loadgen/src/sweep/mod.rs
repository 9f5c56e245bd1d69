//! `loadgen sweep`: serving runs along one axis, or a search for the highest rate within the SLOs.

mod capacity;
mod table;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use runs::analysis::Load;
use runs::sample::median;
use runs::{Amount, Kind, Run};
use serde::{Deserialize, Serialize};

use crate::bench::Bench;
use crate::cli::flags::{Flags, parse};
use crate::output::{self, Output};
use crate::target::Target;
use capacity::Search;

/// With no --num-prompts, each rate is offered for about this long.
const SECONDS_AT_A_RATE: f64 = 30.0;
/// With no --num-prompts, each place under a cap is used this often.
const REQUESTS_A_PLACE: usize = 10;
const MIN_REQUESTS: usize = 30;
/// More concurrency has stopped paying when throughput gains less than this share of its rise.
const MIN_RETURN: f64 = 0.05;

#[derive(Args)]
#[command(group = ArgGroup::new("axis").required(true))]
pub struct SweepFlags {
    /// The rates to try
    #[arg(long, group = "axis", value_name = "N,N", value_delimiter = ',', num_args = 1.., conflicts_with_all = ["request_rate", "time_scale"])]
    request_rates: Vec<Amount>,
    /// The concurrency caps to try
    #[arg(long, alias = "max-concurrencies", group = "axis", value_name = "N,N", value_delimiter = ',', num_args = 1.., value_parser = parse::count, conflicts_with = "max_concurrency")]
    concurrencies: Vec<usize>,
    /// The reply lengths to try
    #[arg(long, group = "axis", value_name = "N,N", value_delimiter = ',', num_args = 1.., value_parser = parse::tokens, conflicts_with = "output_len")]
    output_lens: Vec<u32>,
    /// The values of --random-output-cap to try, such as 32,128,512,1536
    #[arg(long, group = "axis", value_name = "N,N", value_delimiter = ',', num_args = 1.., value_parser = parse::tokens, conflicts_with = "random_output_cap")]
    output_caps: Vec<u32>,
    /// Search for the highest rate that meets --goodput, starting from --request-rate
    #[arg(long, group = "axis", requires = "goodput", conflicts_with = "time_scale")]
    find_capacity: bool,
    /// The share of requests that must meet the SLOs for a rate to pass
    #[arg(long, value_name = "PERCENT", default_value = "95", value_parser = parse::percent)]
    slo_attainment: f64,
    /// Go on past saturation
    #[arg(long)]
    keep_going: bool,
    /// Where to write the table [default: sweep-TIME.csv]
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
}

/// One place on an axis.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    Rate(Amount),
    Concurrency(usize),
    OutputLen(u32),
    OutputCap(u32),
}

/// Runs and stores the repeats at one point, and adds them to the runs so far.
pub type Measure<'a> = dyn FnMut(&Flags, Point, &mut Vec<Run>) -> Result<()> + 'a;

struct Sweep<'a> {
    flags: &'a Flags,
    measure: &'a mut Measure<'a>,
    runs: &'a mut Vec<Run>,
}

pub fn run(options: SweepFlags) -> Result<ExitCode> {
    options.flags.check_alone("a sweep")?;
    let (mut output, mut runs) = (Output::new(&options.flags.output)?, Vec::new());
    let dated = || jiff::Timestamp::now().strftime("sweep-%Y%m%d-%H%M%S.csv").to_string().into();
    let csv = output.in_result_dir(&options.csv.clone().unwrap_or_else(dated));
    output::check_writable(&csv)?;
    let conclusion = explore(&options, &mut runs, &mut |flags, _, runs| repeat(flags, &mut output, runs));
    // What was measured is reported however the sweep ended.
    if !runs.is_empty() {
        table::write_csv(&runs, &csv).with_context(|| output::unwritable(&csv))?;
        eprintln!("Wrote {}", csv.display());
        write!(stdout(), "{}", table::text(&runs))?;
    }
    if let Some(conclusion) = conclusion? {
        writeln!(stdout(), "{conclusion}")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Visits the points that `options` ask for, and says what it concluded, if anything.
pub fn explore<'a>(
    options: &'a SweepFlags,
    runs: &'a mut Vec<Run>,
    measure: &'a mut Measure<'a>,
) -> Result<Option<String>> {
    let mut sweep = Sweep { flags: &options.flags, measure, runs };
    if options.find_capacity { sweep.search(options.slo_attainment) } else { sweep.walk(options) }
}

fn repeat(flags: &Flags, output: &mut Output, runs: &mut Vec<Run>) -> Result<()> {
    let mut bench = Bench::new(flags.clone(), Kind::Serving)?;
    let is_first = runs.is_empty();
    for _ in 0..flags.output.repeats {
        let measurement = bench.run(&Target::open(&flags.target)?, |_| {})?;
        runs.push(measurement.run.clone());
        output.keep(&measurement)?;
        // Once the server has answered at all, a point where everything fails is a finding.
        if is_first { measurement.check() } else { measurement.check_whole() }?;
    }
    Ok(())
}

impl Sweep<'_> {
    /// Measures the points in rising order, and says why if it stops early.
    fn walk(&mut self, options: &SweepFlags) -> Result<Option<String>> {
        let mut points: Vec<_> = (options.request_rates.iter().copied().map(Point::Rate))
            .chain(options.concurrencies.iter().copied().map(Point::Concurrency))
            .chain(options.output_lens.iter().copied().map(Point::OutputLen))
            .chain(options.output_caps.iter().copied().map(Point::OutputCap))
            .collect();
        points.sort_by(|a, b| a.partial_cmp(b).expect("amounts are numbers"));
        points.dedup();
        let mut previous = None;
        for (done, &point) in (1..).zip(&points) {
            let runs = self.measure(point)?;
            let throughput =
                median(runs.iter().filter_map(|run| run.metric("output_throughput"))).unwrap_or(0.0);
            let is_flat = match (previous.replace((point, throughput)), point) {
                (Some((Point::Concurrency(before), base)), Point::Concurrency(now)) => {
                    throughput / base - 1.0 < MIN_RETURN * (now as f64 / before as f64 - 1.0).min(1.0)
                }
                _ => false,
            };
            // Under a cap that is too small, overload is a reason to go on.
            let can_overload = !matches!(point, Point::Concurrency(_));
            let reasons = [
                (can_overload && most(runs, is_overloaded), "the server was overloaded"),
                (most(runs, |run| run.metric("failure_rate") > Some(50.0)), "most requests failed"),
                (is_flat, "throughput had stopped rising"),
            ];
            if let Some((_, reason)) =
                reasons.iter().find(|(applies, _)| *applies && !options.keep_going && done < points.len())
            {
                let left = reports::text::count(points.len() - done, "point");
                return Ok(Some(format!(
                    "Stopped past saturation, since {reason}; --keep-going runs the other {left}."
                )));
            }
        }
        Ok(None)
    }

    fn search(&mut self, attainment: f64) -> Result<Option<String>> {
        let start = self.flags.load.request_rate.map_or(Some(1.0), Amount::finite);
        let mut search =
            Search::from(start.context("--find-capacity starts from --request-rate, which cannot be inf")?);
        while let Some(rate) = search.next_rate() {
            let runs = self.measure(Point::Rate(Amount(rate)))?;
            let passed =
                most(runs, |run| run.metric("slo_attainment") >= Some(attainment) && !is_overloaded(run));
            let is_burst = most(runs, |run| run.analysis.as_ref().is_some_and(|a| a.backlog.is_burst()));
            ensure!(
                passed || !most(runs, |run| run.client_bottleneck().is_some()),
                "at {rate} req/s the client was the bottleneck, so the server's capacity is unknown; give the client a core of its own"
            );
            if passed && is_burst {
                return Ok(Some(format!(
                    "No capacity found: at {rate} req/s the requests were one short burst, which the server absorbed. Raise --num-prompts."
                )));
            }
            search.record(rate, passed);
        }
        Ok(Some(search.conclusion(attainment, self.runs.iter().any(|run| run.server.is_simulated()))))
    }

    fn measure(&mut self, point: Point) -> Result<&[Run]> {
        let first = self.runs.len();
        (self.measure)(&point.applied_to(self.flags.clone()), point, self.runs)?;
        Ok(&self.runs[first..])
    }
}

impl Point {
    pub fn applied_to(self, mut flags: Flags) -> Flags {
        match self {
            Self::Rate(rate) => flags.load.request_rate = Some(rate),
            Self::Concurrency(cap) => flags.load.max_concurrency = Some(cap),
            Self::OutputLen(tokens) => flags.data.output_len = Some(tokens),
            Self::OutputCap(tokens) => flags.data.random_output_cap = Some(tokens),
        }
        let by_rate = flags
            .load
            .request_rate
            .and_then(Amount::finite)
            .map(|rate| (rate * SECONDS_AT_A_RATE).min(1e6) as usize);
        let by_cap = flags.load.max_concurrency.map(|cap| cap * REQUESTS_A_PLACE);
        flags.load.num_prompts =
            flags.load.num_prompts.or(by_rate.or(by_cap).map(|count| count.max(MIN_REQUESTS)));
        flags
    }
}

fn is_overloaded(run: &Run) -> bool {
    run.analysis.as_ref().is_some_and(|analysis| matches!(analysis.load, Load::Overloaded { .. }))
}

/// Whether more than half of a point's repeats pass `test`.
fn most(runs: &[Run], test: impl Fn(&Run) -> bool) -> bool {
    2 * runs.iter().filter(|run| test(run)).count() > runs.len()
}
