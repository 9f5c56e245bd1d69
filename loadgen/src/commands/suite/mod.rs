//! `loadgen suite`: runs a file of servers and scenarios, and stores the runs as one night.

mod against;
pub mod bisect;
mod commits;
mod confirm;
mod entries;
mod explain;
mod file;
mod job;
mod pass;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use reports::compare::{Diff, Exit, Options};
use reports::gate::Limit;
use reports::render::print;
use reports::text;
use runs::{Shard, Store};

use crate::spec::setting::{list, repeated, settings, switch, value};
use crate::spec::{DEFAULT_STORE, exclusive, parse, shard};
use job::Job;

settings! {
    pub struct SuiteSettings under "Suite" {
        /// The version under test, which also fills {version} in the suite's commands
        label: Option<String> = value("VERSION", parse::any),
        /// Run only these scenarios
        only: Vec<String> = list("NAMES", parse::any),
        /// Run every Nth scenario, as one of N jobs that share a store. auto asks Slurm or Kubernetes
        shard: Option<Shard> = value("I/N|auto", shard::parse),
        /// The name that tells the shards of one pass from those of another [default: the Slurm job array's]
        night: Option<String> = value("NAME", parse::any),
        /// Begin anew, though the last pass was interrupted
        restart: bool = switch(),
        /// Make every check that needs no server, and list what would run
        dry_run: bool = switch(),
        /// Instead, test the newest night's alarms by running both versions interleaved, as ab does
        confirm: bool = switch(),
        /// Instead, search for the commit of each open alert, for as long as the suite's bisect_budget allows
        bisect: bool = switch(),
        /// Instead, measure HEAD against its merge base with this branch or commit, interleaved, as ab does
        against: Option<String> = value("REF", parse::any),
        /// Name the cause of each confirmed alert or, with --against, of each loss. It follows any other step
        explain: bool = switch(),
        /// Fail each scenario in which these do not hold, such as 'p99_ttft_ms<500'
        require: Vec<Limit> = list("LIMIT", parse::any),
        /// Keys and values to store with every run
        metadata: Vec<(String, String)> = repeated("K=V", parse::pair),
        /// The folder that holds the runs
        store: PathBuf = value("DIR", parse::path).or(DEFAULT_STORE.into()),
    }
}

/// `release` is the label of the last release, which `--confirm` and `--bisect` also look for alarms against.
pub fn run(path: &Path, settings: &SuiteSettings, release: Option<&str>) -> Result<Exit> {
    let jobs = chosen_jobs(path, settings)?;
    let (store, label) = (Store::new(&settings.store), settings.label.as_deref());
    let mut exit = Exit::Pass;
    if settings.dry_run {
        return dry_run(path, &jobs, label).map(|()| exit);
    } else if settings.bisect {
        bisect::of_alerts(&jobs, &store, release)?;
    } else if label.is_some() || !(settings.confirm || settings.explain) {
        let label = label.context("name the version under test, such as --label v1.2.0")?;
        exit = pass::run(&jobs, &store, pass::open(path, label, &store, settings)?)?;
    }
    // Only a confirmed loss is explained.
    if settings.confirm || (settings.explain && !settings.bisect) {
        confirm::run(&jobs, &store, release)?;
    }
    // The key `explain` takes effect in the nightly job's last step, when an alert's commit is known.
    if settings.explain || (settings.bisect && jobs.iter().any(|job| job.gate.explain)) {
        explain::of_alerts(&jobs, &store, release)?;
    }
    Ok(exit)
}

/// Compares `HEAD` with its merge base with `reference`, in every scenario.
pub fn run_against(
    path: &Path,
    settings: &SuiteSettings,
    reference: &str,
    options: &Options,
) -> Result<Diff> {
    against::run(&chosen_jobs(path, settings)?, reference, settings.label.as_deref(), options)
}

/// Reads the suite, and applies the command line to the jobs that it chooses.
fn chosen_jobs(path: &Path, settings: &SuiteSettings) -> Result<Vec<Job>> {
    settings.check()?;
    let mut jobs = file::read(path)?;
    for name in &settings.only {
        ensure!(
            jobs.iter().any(|job| job.name() == name),
            "the suite has no scenario {name:?}; --dry-run lists them"
        );
    }
    jobs.retain(|job| settings.only.is_empty() || settings.only.iter().any(|name| job.is_named(name)));
    let mut jobs: Vec<_> = settings.shard.unwrap_or(Shard::WHOLE).pick(jobs).collect();
    for Job { spec, limits, gate, .. } in &mut jobs {
        gate.explain |= settings.explain;
        limits.require.extend(settings.require.iter().cloned());
        limits.add_percentiles(spec);
        (spec.output.label, spec.output.store) = (settings.label.clone(), settings.store.clone());
        spec.output.metadata.extend(settings.metadata.iter().cloned());
    }
    settings.label.iter().try_for_each(|label| Store::new(&settings.store).check_writable(label))?;
    Ok(jobs)
}

impl SuiteSettings {
    fn check(&self) -> Result<()> {
        let (shard, restart) = (("shard", self.shard.is_some()), ("restart", self.restart));
        let (confirm, bisect) = (("confirm", self.confirm), ("bisect", self.bisect));
        exclusive(shard, restart)?;
        exclusive(shard, ("explain", self.explain))?;
        for other in [shard, restart, ("label", self.label.is_some()), ("dry_run", self.dry_run)] {
            exclusive(confirm, other)?;
            exclusive(bisect, other)?;
        }
        exclusive(confirm, bisect)?;
        for other in [shard, restart, confirm, bisect, ("dry_run", self.dry_run)] {
            exclusive(("against", self.against.is_some()), other)?;
        }
        ensure!(self.night.is_none() || self.shard.is_some(), "--night names a pass in shards; add --shard");
        Ok(())
    }
}

fn dry_run(path: &Path, jobs: &[Job], label: Option<&str>) -> Result<()> {
    for job in jobs {
        job.dry_run(label).map_err(|error| anyhow!("{}, {:#}", path.display(), job.locate(error)))?;
    }
    let rows: Vec<_> =
        jobs.iter().map(|job| vec![job.name().into(), job.server_name.clone(), job.command_line()]).collect();
    print(&text::table(&["Scenario", "Server", "Runs as"], &rows))
}
