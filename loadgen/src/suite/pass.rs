//! One pass through a suite. The store is its journal: a run that is there is not made again.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use reports::check::Logbook;
use reports::summary::marks;
use reports::text::{self, count, printable};
use runs::sample::median;
use runs::{Kind, Run, Store, SuitePlace, redact};
use sha2::{Digest, Sha256};

use super::{Job, Server, SuiteFlags};
use crate::ab::Source;
use crate::bench::{Bench, new_id};
use crate::bisect::Workshop;
use crate::cli::Benchmark;
use crate::cli::flags::Flags;
use crate::interrupt::Interrupted;
use crate::output::Output;
use crate::sweep::{self, Point};
use crate::target::Target;

/// After this long, the same command is the next night's, not a second attempt.
const RESUMED_WITHIN: SignedDuration = SignedDuration::from_hours(20);
const SHOWN: [(&str, &str, &str); 3] = [
    ("median_ttft_ms", "Median TTFT ms", "ms"),
    ("median_tpot_ms", "Median TPOT ms", "ms"),
    ("output_throughput", "Out tok/s", "tok/s"),
];

struct Pass {
    book: Logbook,
    /// What it stored before it was interrupted.
    earlier: Vec<Run>,
    /// The current server's name and its build, or why that failed. It is tried once.
    built: Option<(String, Result<Workshop, String>)>,
}

pub fn run(jobs: Vec<Job>, label: &str, flags: &SuiteFlags) -> Result<ExitCode> {
    let store = flags.store.open();
    store.check_writable(label)?;
    let mut pass = Pass::open(&store, label, flags)?;
    pass.book.save(&store)?;
    let mut rows = Vec::new();
    for (number, job) in (1..).zip(&jobs) {
        eprintln!("\nScenario {number} of {}: {}", jobs.len(), job.title());
        let mut runs = Vec::new();
        let outcome = pass.work(job, &mut runs);
        rows.push(row(job, &runs, outcome.is_ok()));
        match outcome {
            Err(error) if error.is::<Interrupted>() => {
                eprintln!("Interrupted. The same command goes on from here.");
                return Err(error);
            }
            Err(error) => {
                let failure = printable(&redact::text(&format!("{} failed: {error:#}", job.title())));
                eprintln!("error: {failure}");
                pass.book.failures.push(failure);
            }
            Ok(()) => {}
        }
    }
    pass.book.finished = true;
    pass.book.save(&store)?;
    let header: Vec<_> = ["Scenario", "Server", "Result", "Runs"]
        .into_iter()
        .chain(SHOWN.map(|shown| shown.1))
        .chain(["Marks"])
        .collect();
    let failures: String = pass.book.failures.iter().map(|failure| format!("{failure}\n")).collect();
    // Whether anyone reads this must not decide the exit code.
    let _ = write!(stdout(), "{}{failures}", text::table(&header, &rows));
    Ok(ExitCode::from(u8::from(!failures.is_empty())))
}

impl Pass {
    fn open(store: &Store, label: &str, flags: &SuiteFlags) -> Result<Self> {
        let (suite, now) =
            (flags.file.file_name().unwrap_or_default().to_string_lossy().into_owned(), Timestamp::now());
        let goes_on = |book: &Logbook| {
            !book.finished
                && book.shard.is_none()
                && book.label == label
                && book.suite == suite
                && now.duration_since(book.started_at) < RESUMED_WITHIN
        };
        let (night, last) = match flags.shard {
            Some(shard) => {
                let of_array = || Some(format!("slurm-{}", std::env::var("SLURM_ARRAY_JOB_ID").ok()?));
                let night = flags.night.clone().or_else(of_array);
                let night = night.context("give all the shards of this pass one new name, with --night")?;
                let last = Logbook::of_shard(store, &night, shard);
                let is_ours = last.as_ref().is_none_or(|book| book.label == label && book.suite == suite);
                ensure!(
                    is_ours,
                    "the night {night:?} measured another version or suite; give --night a new name"
                );
                (night, last)
            }
            None if flags.restart => (new_id(), None),
            None => (new_id(), Logbook::newest(store)?.filter(goes_on)),
        };
        let Some(book) = last else {
            let (label, shard) = (label.into(), flags.shard);
            let book = Logbook {
                night,
                suite,
                label,
                shard,
                started_at: now,
                finished: false,
                failures: Vec::new(),
            };
            return Ok(Self { book, earlier: Vec::new(), built: None });
        };
        // Every scenario that failed is tried again.
        let book = Logbook { finished: false, failures: Vec::new(), ..book };
        let whole = reports::cli::readable_runs(store)?
            .into_iter()
            .filter(|one| one.flaw().is_none())
            .map(|one| one.run);
        let is_ours = |run: &Run| run.suite.as_ref().is_some_and(|place| place.night == book.night);
        let earlier: Vec<_> =
            whole.filter(|run| is_ours(run) && run.metric("completed") > Some(0.0)).collect();
        let anew = if flags.shard.is_some() { "another --night" } else { "--restart" };
        eprintln!("Going on after {}; {anew} begins anew.", count(earlier.len(), "run"));
        Ok(Self { book, earlier, built: None })
    }

    fn work(&mut self, job: &Job, runs: &mut Vec<Run>) -> Result<()> {
        match &job.benchmark {
            Benchmark::Plain(flags, kind) => self.measure(job, (flags, *kind, None), runs)?,
            Benchmark::Sweep(options) => {
                let mut at_point = |flags: &Flags, point, runs: &mut Vec<Run>| {
                    self.measure(job, (flags, Kind::Serving, Some(point)), runs)
                };
                sweep::explore(options, runs, &mut at_point)?.inspect(|conclusion| eprintln!("{conclusion}"));
            }
        }
        let attained = median(runs.iter().filter_map(|run| run.metric("slo_attainment")));
        if let Some((attained, needed)) = attained.zip(job.slo_attainment) {
            ensure!(attained >= needed, "{attained:.1}% of the requests met the SLOs, and {needed}% must");
        }
        Ok(())
    }

    /// Adds the repeats of one step to `runs`, making those that are missing.
    fn measure(
        &mut self,
        job: &Job,
        (flags, kind, point): (&Flags, Kind, Option<Point>),
        runs: &mut Vec<Run>,
    ) -> Result<()> {
        let options = job.trial.verdict.options();
        let place = SuitePlace {
            night: self.book.night.clone(),
            scenario: job.name.clone(),
            step: step(job, point),
            threshold_percent: options.threshold_percent,
            gate_on: options.gate_on,
        };
        let first = runs.len();
        runs.extend(
            self.earlier
                .iter()
                .filter(|run| run.suite.as_ref().is_some_and(|own| own.step == place.step))
                .cloned(),
        );
        let (mut output, mut bench) = (Output::new(&flags.output)?, Bench::new(flags.clone(), kind)?);
        while runs.len() - first < flags.output.repeats {
            let amend = |run: &mut Run| {
                (run.suite, run.server.testbed) = (Some(place.clone()), Some(job.server.name.clone()))
            };
            let measurement = match self.source(&job.server)? {
                Some(source) => {
                    bench.run(&source.open(&flags.target, job.trial.startup_timeout)?.target, amend)?
                }
                None => bench.run(&Target::open(&flags.target)?, amend)?,
            };
            runs.push(measurement.run.clone());
            output.keep(&measurement)?;
            // Past a sweep's first point, a run in which everything fails is a finding.
            if first == 0 { measurement.check() } else { measurement.check_whole() }?;
        }
        Ok(())
    }

    /// The server's command, built and filled in, if it has one.
    fn source(&mut self, server: &Server) -> Result<Option<Source>> {
        let Some(command) = &server.command else { return Ok(None) };
        self.built.take_if(|(name, _)| *name != server.name);
        let build = || {
            let mut workshop = server.workshop(command, vec![self.book.label.clone()])?;
            workshop.prepare(0).map(|()| workshop)
        };
        let (_, built) = self
            .built
            .get_or_insert_with(|| (server.name.clone(), build().map_err(|error| format!("{error:#}"))));
        built.as_ref().map(|workshop| Some(workshop.source(0))).map_err(|why| anyhow!("{why}"))
    }
}

/// Names what a run was asked to do, so that a scenario that was edited in between is measured again.
fn step(job: &Job, point: Option<Point>) -> String {
    let Server { name, command, build, .. } = &job.server;
    // The hash is stored, so no key may go into it.
    let asked = redact::text(&format!("{:?}", (&job.name, name, command, build, job.arguments.join(" "))));
    let hash: String = Sha256::digest(asked)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    point.map_or_else(|| hash.clone(), |point| format!("{hash} {}", serde_json::json!(point)))
}

/// The point of a sweep that [`step`] named.
pub fn point_of(step: &str) -> Option<Point> {
    serde_json::from_str(step.split_once(' ')?.1).ok()
}

/// A sweep has no one figure, so its row has none.
fn row(job: &Job, runs: &[Run], succeeded: bool) -> Vec<String> {
    let alike = if matches!(job.benchmark, Benchmark::Sweep(_)) { &[] } else { runs };
    let figures = SHOWN.map(|(name, _, unit)| {
        median(alike.iter().filter_map(|run| run.metric(name)))
            .map_or("-".into(), |value| text::number(value, unit))
    });
    let result = if succeeded { "ok" } else { "FAILED" };
    let named = [job.name.clone(), job.server.name.clone(), result.into(), runs.len().to_string()];
    named.into_iter().chain(figures).chain([runs.last().map(marks).unwrap_or_default()]).collect()
}
