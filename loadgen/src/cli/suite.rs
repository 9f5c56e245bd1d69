//! `loadgen suite`: its flags choose one of five things to do with a suite, and each has a function here.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, Args};
use formats::tell;
use reports::cli::{ExitFlag, ReleaseFlag, VerdictFlags};
use reports::compare::Options;
use reports::gate::Limit;
use reports::nightly::{Check, SuiteRun};
use reports::render::{print, print_diff};
use reports::text::{self, printable};
use runs::{Shard, Store};

use super::flags::Flags;
use super::progress::{self, advise_if_interrupted};
use super::suite_table;
use crate::spec::setting::{list, repeated, settings, switch, value};
use crate::spec::{DEFAULT_STORE, exclusive, parse, shard};
use crate::suite::against::Against;
use crate::suite::night::{self, Night, NightSettings};
use crate::suite::{self, Job};

settings! {
    pub struct SuiteSettings under "Suite" {
        /// The version under test, which also fills {version} in the suite's commands
        label: Option<String> = value("VERSION", parse::any),
        /// Run only these scenarios
        only: Vec<String> = list("NAMES", parse::any),
        /// Run every Nth scenario, as one of N jobs that share a store. auto asks Slurm or Kubernetes
        shard: Option<Shard> = value("I/N|auto", shard::parse),
        /// The name that tells the shards of one suite run from those of another [default: the Slurm job array's]
        night: Option<String> = value("NAME", parse::any),
        /// Begin anew, though the last suite run was interrupted
        restart: bool = switch(),
        /// Make every check that needs no server, and list what would run
        dry_run: bool = switch(),
        /// Instead, test the newest night's alarms by running both versions interleaved, and exit as report check would
        confirm: bool = switch(),
        /// Instead, search for the commit of each open alert, for as long as the suite's bisect_budget allows
        bisect: bool = switch(),
        /// Instead, measure HEAD against its merge base with this branch or commit, interleaved, as ab does
        against: Option<String> = value("REF", parse::any),
        /// Name the cause of each confirmed alert or, with --against, of each regression. It follows any other step
        explain: bool = switch(),
        /// Fail each scenario in which these do not hold, such as 'p99_ttft_ms<500'
        require: Vec<Limit> = list("LIMIT", parse::any),
        /// Keys and values to store with every run
        metadata: Vec<(String, String)> = repeated("K=V", parse::pair),
        /// The folder that holds the runs
        store: PathBuf = value("DIR", parse::path).or(DEFAULT_STORE.into()),
    }
}

#[derive(Args)]
pub struct SuiteFlags {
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
}

enum Task<'a> {
    DryRun,
    Measure,
    Confirm,
    Bisect,
    Against(&'a str),
}

/// A suite's jobs, with the command line applied to them.
struct Suite<'a> {
    flags: &'a SuiteFlags,
    settings: &'a SuiteSettings,
    jobs: Vec<Job>,
    store: Store,
}

pub fn run(flags: &SuiteFlags) -> Result<ExitCode> {
    let task = flags.settings.0.task()?;
    let suite = Suite::read(flags)?;
    match task {
        Task::DryRun => suite.dry_run(),
        Task::Measure => suite.measure(),
        Task::Confirm => suite.confirm(),
        Task::Bisect => suite.bisect(),
        Task::Against(reference) => suite.against(reference),
    }
}

/// A suite gives a verdict only with `--against`. At night, `report check` does.
pub fn needs_against(flag: Arg) -> Arg {
    if flag.get_help_heading() == Some("Verdict") { flag.requires("against") } else { flag }
}

impl SuiteSettings {
    /// The one task that the flags ask for. A flag that the task would ignore is refused.
    fn task(&self) -> Result<Task<'_>> {
        let shard = ("shard", self.shard.is_some());
        let restart = ("restart", self.restart);
        let label = ("label", self.label.is_some());
        let dry_run = ("dry_run", self.dry_run);
        let confirm = ("confirm", self.confirm);
        let bisect = ("bisect", self.bisect);
        let refuse = |task, ignored: &[_]| ignored.iter().try_for_each(|&flag| exclusive(task, flag));
        refuse(shard, &[restart, ("explain", self.explain)])?;
        ensure!(
            self.night.is_none() || self.shard.is_some(),
            "--night names a suite run in shards; add --shard"
        );

        if let Some(reference) = &self.against {
            refuse(("against", true), &[shard, restart, confirm, bisect, dry_run])?;
            Ok(Task::Against(reference))
        } else if self.confirm {
            refuse(confirm, &[shard, restart, label, dry_run, bisect])?;
            Ok(Task::Confirm)
        } else if self.bisect {
            refuse(bisect, &[shard, restart, label, dry_run])?;
            Ok(Task::Bisect)
        } else if self.dry_run {
            Ok(Task::DryRun)
        } else if self.explain && self.label.is_none() {
            Ok(Task::Confirm)
        } else {
            Ok(Task::Measure)
        }
    }
}

impl<'a> Suite<'a> {
    fn read(flags: &'a SuiteFlags) -> Result<Self> {
        let settings = &flags.settings.0;
        let mut jobs = suite::file::read(&flags.file)?;
        if let Some(name) = settings.only.iter().find(|name| !jobs.iter().any(|job| job.name() == *name)) {
            bail!("the suite has no scenario {name:?}; --dry-run lists them");
        }
        jobs.retain(|job| settings.only.is_empty() || settings.only.iter().any(|name| job.is_named(name)));
        let mut jobs: Vec<_> = settings.shard.unwrap_or(Shard::WHOLE).pick(jobs).collect();
        for Job { spec, limits, gate, .. } in &mut jobs {
            gate.explain |= settings.explain;
            limits.require.extend(settings.require.iter().cloned());
            limits.add_percentiles(spec);
            spec.output.label.clone_from(&settings.label);
            spec.output.store.clone_from(&settings.store);
            spec.output.metadata.extend(settings.metadata.iter().cloned());
        }
        let store = Store::new(&settings.store);
        if let Some(label) = &settings.label {
            store.check_writable(label)?;
        }
        Ok(Self { flags, settings, jobs, store })
    }

    fn dry_run(&self) -> Result<ExitCode> {
        let mut rows = Vec::new();
        for job in &self.jobs {
            if let Err(error) = job.dry_run(self.settings.label.as_deref()) {
                return Err(anyhow!("{}, {:#}", self.flags.file.display(), job.locate(error)));
            }
            rows.push(vec![job.name().into(), job.server_name.clone(), job.command_line()]);
        }
        print(&text::table(&["Scenario", "Server", "Runs as"], &rows))?;
        Ok(ExitCode::SUCCESS)
    }

    fn measure(&self) -> Result<ExitCode> {
        let label =
            self.settings.label.as_deref().context("name the version under test, such as --label v1.2.0")?;
        let mut settings = NightSettings {
            label,
            shard: None,
            restart: self.settings.restart,
            is_whole_suite: self.settings.only.is_empty(),
        };
        if let Some(shard) = self.settings.shard {
            settings.shard = Some((shard, night::shared_name(self.settings.night.as_deref())?));
        }
        let name = SuiteRun::suite_name(&self.flags.file);
        let mut night = Night::open(name, &self.jobs, &self.store, settings, progress::show)?;
        let (outcomes, decision) = advise_if_interrupted(night.run(), "The same command goes on from here.")?;
        print(&suite_table::render(&self.jobs, &outcomes))?;
        print_lines(decision.failures(), "")?;
        if self.settings.explain {
            return self.confirm();
        }
        Ok(decision.into())
    }

    fn confirm(&self) -> Result<ExitCode> {
        let release = self.flags.release.label();
        let lines = suite::confirm::run(&self.jobs, &self.store, release, progress::show)?;
        print_lines(&lines, "No alarm to confirm.\n")?;
        if self.settings.explain {
            self.explain()?;
        }
        let check =
            Check::new(&self.store, &reports::store::listing(&self.store)?, release, &Options::default())?;
        Ok(check.decision().into())
    }

    fn bisect(&self) -> Result<ExitCode> {
        let lines = suite::bisect::run(&self.jobs, &self.store, self.flags.release.label(), progress::show)?;
        print_lines(&lines, "No alert needs a search.\n")?;
        // The key `explain` takes effect here, in the nightly job's last step, when an alert's commit is known.
        if self.jobs.iter().any(|job| job.gate.explain) {
            self.explain()?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn explain(&self) -> Result<()> {
        let lines = suite::explain::run(&self.jobs, &self.store, self.flags.release.label(), progress::show)?;
        print_lines(&lines, "No alert needs a cause.\n")
    }

    fn against(&self, reference: &str) -> Result<ExitCode> {
        let against = Against {
            reference,
            label: self.settings.label.clone().unwrap_or_else(|| format!("against-{}", runs::random_id())),
            is_whole_suite: self.settings.only.is_empty(),
            options: &self.flags.verdict.options(),
            progress: progress::show,
        };
        let findings = against.run(&self.jobs)?;
        print_diff(&findings.diff, self.flags.verdict.format)?;
        let mut judge = self.flags.exit.judge();
        judge.add_comparison(&findings.diff);
        for miss in findings.missed_limits {
            tell!("LIMIT MISSED: {}", printable(&miss));
            judge.add_failure(miss);
        }
        Ok(judge.decide().into())
    }
}

fn print_lines(lines: &[String], if_none: &str) -> Result<()> {
    if lines.is_empty() {
        return print(if_none);
    }
    print(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}
