//! One pass through a suite. The store is its journal: a run that is already there is not made again.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use formats::tell;
use jiff::{SignedDuration, Timestamp};
use reports::compare::Exit;
use reports::nightly::SuiteRun;
use reports::render::print;
use reports::summary::marks;
use reports::text::{self, count, printable};
use runs::metrics::{CAPACITY, CONCURRENCY_CAPACITY};
use runs::sample::median;
use runs::{Kind, Run, Store, redact};

use super::SuiteSettings;
use super::job::Job;
use crate::commands::sweep::{self, Point};
use crate::interrupt::Interrupted;
use crate::run::{NotTried, Runner};
use crate::server::versions::VersionBuilder;
use crate::spec::ServerSource;

/// After this long, the same command is the next night's, not a second attempt.
const RESUMED_WITHIN: SignedDuration = SignedDuration::from_hours(20);
const SHOWN: [(&str, &str, &str); 3] = [
    ("median_ttft_ms", "Median TTFT ms", "ms"),
    ("median_tpot_ms", "Median TPOT ms", "ms"),
    ("output_throughput", "Out tok/s", "tok/s"),
];

pub struct Pass {
    state: SuiteRun,
    /// The runs that this pass stored before it was interrupted.
    earlier: Vec<Run>,
    /// The current server's name, and its build or why that failed. A build is tried only once.
    built: Option<(String, Build)>,
}

type Build = Result<(VersionBuilder, ServerSource), String>;

pub fn run(jobs: &[Job], store: &Store, mut pass: Pass) -> Result<Exit> {
    pass.state.save(store)?;
    let mut rows = Vec::new();
    for (number, job) in (1..).zip(jobs) {
        tell!("Scenario {number} of {}: {}", jobs.len(), job.title());
        let mut runs = Vec::new();
        let outcome = pass.run_job(job, store, &mut runs);
        let result = match &outcome {
            Err(error) if error.is::<NotTried>() => "not tried",
            Err(_) => "FAILED",
            Ok(()) => "ok",
        };
        rows.push(row(job, &runs, result));
        match outcome {
            Err(error) if error.is::<NotTried>() => tell!("{}", printable(&error.to_string())),
            Err(error) if error.is::<Interrupted>() => {
                tell!("Interrupted. The same command goes on from here.");
                return Err(error);
            }
            Err(error) => {
                let failure =
                    printable(&redact::text(&format!("{} failed: {:#}", job.title(), job.locate(error))));
                tell!("error: {failure}");
                pass.state.failures.push(failure);
            }
            Ok(()) => {}
        }
    }
    pass.state.finished = true;
    pass.state.save(store)?;
    let header =
        [&["Scenario", "Server", "Result", "Runs"][..], &SHOWN.map(|shown| shown.1), &["Marks"]].concat();
    let failures: String = pass.state.failures.iter().map(|failure| format!("{failure}\n")).collect();
    print(&(text::table(&header, &rows) + &failures))?;
    Ok(Exit::new(!failures.is_empty(), false))
}

/// Resumes the interrupted pass of this suite and label if there is one, and else begins a new pass.
pub fn open(path: &Path, label: &str, store: &Store, settings: &SuiteSettings) -> Result<Pass> {
    let (suite, now) =
        (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), Timestamp::now());
    let is_same_work = |state: &SuiteRun| state.label == label && state.suite == suite;
    let can_resume = |state: &SuiteRun| {
        !state.finished && state.shard.is_none() && now.duration_since(state.started_at) < RESUMED_WITHIN
    };
    let (night, last) = match settings.shard {
        Some(shard) => {
            let job_array = || Some(format!("slurm-{}", std::env::var("SLURM_ARRAY_JOB_ID").ok()?));
            let night = settings.night.clone().or_else(job_array);
            let night = night.context("give all the shards of this pass one new name, with --night")?;
            let last = SuiteRun::of_shard(store, &night, shard);
            ensure!(
                last.as_ref().is_none_or(is_same_work),
                "the night {night:?} measured another version or suite; give --night a new name"
            );
            (night, last)
        }
        None if settings.restart => (runs::random_id(), None),
        None => (runs::random_id(), SuiteRun::newest(store)?.filter(is_same_work).filter(can_resume)),
    };
    let (night, started_at) =
        last.as_ref().map_or((night, now), |last| (last.night.clone(), last.started_at));
    let mut earlier = Vec::new();
    if last.is_some() {
        let whole =
            reports::store::readable_runs(store)?.into_iter().filter(|stored| stored.flaw().is_none());
        let is_ours = |run: &Run| run.suite.as_ref().is_some_and(|place| place.night == night);
        earlier.extend(whole.map(|stored| stored.run).filter(|run| is_ours(run) && !run.all_failed()));
        let anew = if settings.shard.is_some() { "another --night" } else { "--restart" };
        tell!("Going on after {}; {anew} begins anew.", count(earlier.len(), "run"));
    }
    // A resumed pass forgets its failures, since every scenario that failed is tried again.
    let (label, shard) = (label.into(), settings.shard);
    let state = SuiteRun { night, suite, label, shard, started_at, finished: false, failures: Vec::new() };
    Ok(Pass { state, earlier, built: None })
}

impl Pass {
    fn run_job(&mut self, job: &Job, store: &Store, runs: &mut Vec<Run>) -> Result<()> {
        let mut capacity = None;
        match &job.sweep {
            None => self.run_step(job, None, runs)?,
            Some(settings) => {
                let mut measure = |point, runs: &mut Vec<Run>| self.run_step(job, Some(point), runs);
                if let Some(conclusion) = sweep::explore(settings, &job.spec, runs, &mut measure)? {
                    ensure!(!conclusion.failed, "{}", conclusion.text);
                    tell!("{}", conclusion.text);
                    capacity = conclusion.capacity;
                }
            }
        }
        if let Some(answer) = capacity {
            if !self.earlier.iter().any(|run| run.scenario.kind == Kind::Capacity && job.made(run)) {
                store.save(&answer, &[])?;
            }
            *runs = vec![answer];
        }
        // Each point of a sweep must meet the limits.
        let limits = job.limits.for_features(job.spec.active_features, runs);
        let missed = runs.chunk_by(|a, b| a.suite == b.suite).map(|repeats| limits.missed_by(repeats));
        let missed = missed.collect::<Result<Vec<_>>>()?.concat();
        ensure!(missed.is_empty(), "{}", missed.join("; "));
        let attained = median(runs.iter().filter_map(|run| run.metric("slo_attainment")));
        if let Some((attained, needed)) = attained.zip(job.gate.slo_attainment) {
            ensure!(attained >= needed, "{attained:.1}% of the requests met the SLOs, and {needed}% must");
        }
        Ok(())
    }

    /// Adds the repeats of one step to `runs`, and makes those that are not in the store yet.
    fn run_step(&mut self, job: &Job, point: Option<Point>, runs: &mut Vec<Run>) -> Result<()> {
        let place = job.place(&self.state.night, point);
        let (need, wanted) = (sweep::need_after(runs), runs.len() + job.spec.output.repeats);
        let is_of_step = |run: &&Run| {
            run.scenario.kind != Kind::Capacity
                && run.suite.as_ref().is_some_and(|own| own.step == place.step)
        };
        runs.extend(self.earlier.iter().filter(is_of_step).cloned());
        let mut runner = Runner::new(job.spec_at(point))?;
        // A feature that this server once served has been lost if it is refused now.
        if !job.spec.active_features.is_plain() {
            let stored = reports::store::readable_runs(&job.spec.output.store()).unwrap_or_default();
            runner.sends_refused =
                stored.iter().any(|one| job.made(&one.run) && !one.run.all_failed() && one.flaw().is_none());
        }
        while runs.len() < wanted {
            let measurement = runner.measure(&self.source(job)?, |run| {
                job.marker(&place.night, point)(run);
                run.capacity_trial = job.sweep.as_ref().is_some_and(|sweep| sweep.searches());
            })?;
            runs.push(measurement.run.clone());
            measurement.check(need)?;
        }
        Ok(())
    }

    /// The job's server. One that has a command is built first.
    fn source(&mut self, job: &Job) -> Result<ServerSource> {
        let Some(command) = &job.server.command else { return Ok(job.spec.server.source()?) };
        self.built.take_if(|(name, _)| *name != job.server_name);
        let build = || {
            let mut builder = job.builder(command, vec![self.state.label.clone()])?;
            builder.build(0).map(|source| (builder, source))
        };
        let (_, built) = self
            .built
            .get_or_insert_with(|| (job.server_name.clone(), build().map_err(|error| format!("{error:#}"))));
        built.as_ref().map(|(_, source)| source.clone()).map_err(|why| anyhow!("{why}"))
    }
}

/// The job's row in the closing table. A sweep's runs differ in their load, so its row has no figures.
fn row(job: &Job, runs: &[Run], result: &str) -> Vec<String> {
    let repeats = if job.sweep.is_some() { &[] } else { runs };
    let figures = SHOWN.map(|(name, _, unit)| {
        median(repeats.iter().filter_map(|run| run.metric(name)))
            .map_or("-".into(), |value| text::number(value, unit))
    });
    let named = [job.name().into(), job.server_name.clone(), result.into(), runs.len().to_string()];
    let capacity = [CAPACITY, CONCURRENCY_CAPACITY]
        .into_iter()
        .find_map(|total| Some(format!("capacity {} {}", runs.last()?.metric(total)?, total.metric().unit)));
    let marks: Vec<_> =
        capacity.into_iter().chain(runs.last().map(marks)).filter(|mark| !mark.is_empty()).collect();
    named.into_iter().chain(figures).chain([marks.join(", ")]).collect()
}
