//! One run of a suite, which measures one version. When it is resumed, a run that is in the store is not made again.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use reports::compare::{Decision, Judge};
use reports::nightly::SuiteRun;
use reports::text::{count, printable};
use runs::metrics::SLO_ATTAINMENT;
use runs::sample::median;
use runs::{Kind, Purpose, Run, Shard, Store, redact};

use super::job::Job;
use crate::experiment::{Arm, Budget, Experiment, Progress, stop};
use crate::run::NotTried;
use crate::search::sweep::{self, Ending, Point};

/// After this long, the same command is the next night's, not a second attempt.
const RESUMED_WITHIN: SignedDuration = SignedDuration::from_hours(20);

/// Which suite run to make.
pub struct NightSettings<'a> {
    /// The version under test.
    pub label: &'a str,
    /// Its share of the scenarios, and the name that all the shards have in common.
    pub shard: Option<(Shard, String)>,
    /// Whether to begin anew, though the last suite run was interrupted.
    pub restart: bool,
    /// Whether `--only` has left no scenario out.
    pub is_whole_suite: bool,
}

/// What became of one job.
pub struct Outcome {
    pub runs: Vec<Run>,
    pub status: Status,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ok,
    /// The server refuses the scenario's features.
    NotTried,
    Failed,
}

pub struct Night<'a> {
    jobs: &'a [Job],
    store: &'a Store,
    progress: Progress,
    pub state: SuiteRun,
    /// The runs that this suite run stored before it was interrupted.
    earlier: Vec<Run>,
    /// The fingerprint of each server as it was before anything ran, by its name.
    fingerprints: BTreeMap<&'a str, String>,
    /// The current server's name, and its arm or why its build failed. A build is tried only once.
    built: Option<(&'a str, Result<Arm, String>)>,
}

impl<'a> Night<'a> {
    /// Resumes the interrupted run of this suite if it measured the same version with the same settings, and else
    /// begins a new one.
    pub fn open(
        suite: String,
        jobs: &'a [Job],
        store: &'a Store,
        settings: NightSettings,
        progress: Progress,
    ) -> Result<Self> {
        let (shard, name) = settings.shard.unzip();
        let state = SuiteRun {
            night: name.unwrap_or_else(runs::random_id),
            suite,
            label: settings.label.into(),
            shard,
            is_whole_suite: settings.is_whole_suite,
            started_at: Timestamp::now(),
            finished: false,
            failures: Vec::new(),
        };
        let mut fingerprints = BTreeMap::new();
        for job in jobs {
            // A server that cannot be deployed fails in its turn.
            let fingerprint =
                || Some(job.deployment_tonight(settings.label).ok()?.fingerprint(&job.spec.server));
            fingerprints.entry(job.server_name.as_str()).or_insert_with(|| fingerprint().unwrap_or_default());
        }
        let mut night = Self { jobs, store, progress, state, earlier: Vec::new(), fingerprints, built: None };
        if let Some(shard) = shard {
            night.resume_shard(shard)?;
        } else if !settings.restart {
            night.resume_newest()?;
        }
        Ok(night)
    }

    /// Runs every job. A job that fails stops no other.
    pub fn run(&mut self) -> Result<(Vec<Outcome>, Decision)> {
        self.state.save(self.store)?;
        let mut outcomes = Vec::new();
        for (number, job) in (1..).zip(self.jobs) {
            (self.progress)(&format!("Scenario {number} of {}: {}", self.jobs.len(), job.title()));
            let mut runs = Vec::new();
            let status = match stop::unless_stopped(self.run_job(job, &mut runs))? {
                Ok(()) => Status::Ok,
                Err(error) if error.is::<NotTried>() => {
                    (self.progress)(&printable(&error.to_string()));
                    Status::NotTried
                }
                Err(error) => {
                    self.note_failure(job, error);
                    Status::Failed
                }
            };
            outcomes.push(Outcome { runs, status });
        }
        self.state.finished = true;
        self.state.save(self.store)?;

        let mut judge = Judge::default();
        for failure in &self.state.failures {
            judge.add_failure(failure);
        }
        // A shard may have been left with no scenario at all.
        if self.jobs.is_empty() || outcomes.iter().any(|outcome| outcome.status == Status::Ok) {
            judge.add_answer();
        }
        Ok((outcomes, judge.decide()))
    }

    fn note_failure(&mut self, job: &Job, error: anyhow::Error) {
        let reason = format!("{:#}", job.locate(error));
        (self.progress)(&printable(&format!(
            "error: {} failed: {}",
            job.title(),
            redact::for_terminal(&reason)
        )));
        self.state.failures.push(printable(&format!("{} failed: {}", job.title(), redact::text(&reason))));
    }

    fn resume_newest(&mut self) -> Result<()> {
        let Some(last) = SuiteRun::newest(self.store)? else { return Ok(()) };
        let is_recent = self.state.started_at.duration_since(last.started_at) < RESUMED_WITHIN;
        if last.finished || last.shard.is_some() || !is_recent || !self.is_same_suite(&last) {
            return Ok(());
        }
        if !self.resume(last, "--restart")? {
            (self.progress)(
                "The version or the settings have changed since the interrupted run, so this one begins anew.",
            );
        }
        Ok(())
    }

    fn resume_shard(&mut self, shard: Shard) -> Result<()> {
        let Some(last) = SuiteRun::of_shard(self.store, &self.state.night, shard) else { return Ok(()) };
        if !self.is_same_suite(&last) || !self.resume(last, "another --night")? {
            bail!(
                "the night {:?} measured another version or suite; give --night a new name",
                self.state.night
            );
        }
        Ok(())
    }

    fn is_same_suite(&self, last: &SuiteRun) -> bool {
        last.label == self.state.label && last.suite == self.state.suite
    }

    /// Goes on with `last`, unless any of its runs was made with another server or other settings. Its failures are
    /// forgotten, since every scenario that failed is tried again.
    fn resume(&mut self, last: SuiteRun, way_to_begin_anew: &str) -> Result<bool> {
        let mut earlier = Vec::new();
        for stored in reports::store::readable_runs(self.store)? {
            let Some(place) = stored.run.suite.as_ref().filter(|place| place.night == last.night) else {
                continue;
            };
            if let Some(job) = self.jobs.iter().find(|job| job.made(&stored.run))
                && !place.step.starts_with(&job.step_name(self.fingerprint(job), None))
            {
                return Ok(false);
            }
            if stored.flaw().is_none() && !stored.run.all_failed() {
                earlier.push(stored.run);
            }
        }
        (self.progress)(&format!(
            "Going on after {}; {way_to_begin_anew} begins anew.",
            count(earlier.len(), "run")
        ));
        self.state.night = last.night;
        self.state.started_at = last.started_at;
        self.earlier = earlier;
        Ok(true)
    }

    fn fingerprint(&self, job: &Job) -> &str {
        &self.fingerprints[job.server_name.as_str()]
    }

    fn run_job(&mut self, job: &'a Job, runs: &mut Vec<Run>) -> Result<()> {
        let Some(settings) = &job.sweep else {
            self.run_step(job, None, runs)?;
            check_soundness(job, runs)?;
            return check_limits(job, runs);
        };
        let mut measure = |point, runs: &mut Vec<Run>| self.run_step(job, Some(point), runs);
        let conclusion = sweep::explore(settings, &job.spec, Purpose::Night, runs, &mut measure)?;
        match conclusion.ending {
            Ending::NoCapacity | Ending::OutOfTime => bail!("{}", conclusion.text),
            Ending::Walked => {}
            Ending::Capacity(answer) => {
                if !self.earlier.iter().any(|run| run.scenario.kind == Kind::Capacity && job.made(run)) {
                    self.store.save(&answer, &[])?;
                }
                *runs = vec![*answer];
            }
        }
        if !conclusion.text.is_empty() {
            (self.progress)(&conclusion.text);
        }
        check_limits(job, runs)
    }

    /// Adds the repeats of one step to `runs`, and makes those that are not in the store yet.
    fn run_step(&mut self, job: &'a Job, point: Option<Point>, runs: &mut Vec<Run>) -> Result<()> {
        let step = job.step(&self.state.night, self.fingerprint(job), point);
        let need = sweep::need_after(runs);
        let wanted = runs.len() + job.spec.output.repeats;
        let is_of_step = |run: &&Run| {
            run.scenario.kind != Kind::Capacity
                && run.suite.as_ref().is_some_and(|place| place.step == step.place.step)
        };
        runs.extend(self.earlier.iter().filter(is_of_step).cloned());

        let purpose = if job.searches_capacity() { Purpose::CapacityTrial } else { Purpose::Night };
        let mut experiment = Experiment::new(job.spec_at(point), purpose, Budget::UNLIMITED, self.progress)?;
        experiment.suite_step = Some(step);
        let features = job.spec.active_features;
        // A feature that this server once served has been lost if it is refused now.
        experiment.set_features(features, !features.is_plain() && self.has_served(job));
        while runs.len() < wanted {
            let measurement = experiment.measure(&self.arm(job)?)?;
            runs.push(measurement.run.clone());
            measurement.check(need)?;
        }
        Ok(())
    }

    fn has_served(&self, job: &Job) -> bool {
        let stored = reports::store::readable_runs(self.store).unwrap_or_default();
        stored
            .iter()
            .any(|stored| job.made(&stored.run) && !stored.run.all_failed() && stored.flaw().is_none())
    }

    /// The job's server. One that has a `build` is built first.
    fn arm(&mut self, job: &'a Job) -> Result<Arm> {
        // Without a command, the scenario's own keys may choose the model of the built-in engine.
        if !job.server.is_started_by_us() {
            return Ok(Arm::only(job.deployment_tonight(&self.state.label)?));
        }
        self.built.take_if(|(name, _)| *name != job.server_name);
        let build = || {
            let deployment = job.deployment_tonight(&self.state.label)?;
            deployment.prepare()?;
            anyhow::Ok(Arm::only(deployment))
        };
        let (_, built) = self
            .built
            .get_or_insert_with(|| (&job.server_name, build().map_err(|error| format!("{error:#}"))));
        built.clone().map_err(|reason| anyhow!(reason))
    }
}

/// Fails if the judge would not take the `repeats` as evidence.
fn check_soundness(job: &Job, repeats: &[Run]) -> Result<()> {
    let mut judge = Judge::default();
    judge.add_measurement(&Vec::from_iter(repeats), !job.gate.no_reply_check);
    match judge.decide().gaps().first() {
        None => Ok(()),
        Some(gap) if gap.rule == reports::compare::Rule::SoundReplies => {
            bail!("{gap}; if that is expected, add `no_reply_check = true`")
        }
        Some(gap) => bail!("{gap}"),
    }
}

/// Fails if the runs miss the job's limits. Each point of a sweep must meet them.
fn check_limits(job: &Job, runs: &[Run]) -> Result<()> {
    let limits = job.limits.for_features(job.spec.active_features, runs);
    let mut missed = Vec::new();
    for repeats in runs.chunk_by(|a, b| a.suite == b.suite) {
        missed.extend(limits.missed_by(repeats)?);
    }
    ensure!(missed.is_empty(), "{}", missed.join("; "));
    if let Some(needed) = job.gate.slo_attainment
        && let Some(attained) = median(runs.iter().filter_map(|run| run.metric(SLO_ATTAINMENT)))
    {
        ensure!(attained >= needed, "{attained:.1}% of the requests met the SLOs, and {needed}% must");
    }
    Ok(())
}

/// The name of a suite run in shards: that of `--night`, or else the Slurm job array's.
pub fn shared_name(given: Option<&str>) -> Result<String> {
    let job_array = || Some(format!("slurm-{}", std::env::var("SLURM_ARRAY_JOB_ID").ok()?));
    given
        .map(String::from)
        .or_else(job_array)
        .context("give all the shards of this suite run one new name, with --night")
}
