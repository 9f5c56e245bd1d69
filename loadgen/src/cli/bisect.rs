//! `loadgen bisect`: its flags, and its answer in each format.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use clap::Args;
use reports::render::{Format, print};
use serde_json::{Value, json};

use super::compare::ComparisonFlags;
use super::flags::Flags;
use super::progress::{self, advise_if_interrupted};
use super::sides::VersionSettings;
use crate::experiment::{Arm, Experiment};
use crate::search::bisect::{Answer, Bisection, Mark};
use crate::server::{Deployment, Repository};
use crate::spec::exclusive;
use crate::spec::setting::Settings;
use crate::suite::{self, Job};

#[derive(Args)]
#[command(next_help_heading = "Versions")]
pub struct BisectFlags {
    #[command(flatten)]
    versions: Flags<VersionSettings>,
    /// A range of commits in this repository. Commands run in a temporary checkout of each
    #[arg(long, value_name = "GOOD..BAD")]
    git: Option<String>,
    /// Take the server's commands, the load and the gate from this suite. Other flags overrule it
    #[arg(long, value_name = "FILE")]
    suite: Option<PathBuf>,
    /// The suite's scenario, as NAME or NAME:SERVER
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Forget the steps of an interrupted search
    #[arg(long)]
    restart: bool,
    /// Go on to the cause of the regression between the last good version and the first bad one
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    comparison: ComparisonFlags,
}

/// All that a bisection needs, from the flags alone or from a suite.
struct Setup {
    experiment: Experiment,
    deployments: Vec<Rc<dyn Deployment>>,
    explains: bool,
}

pub fn run(flags: &BisectFlags) -> Result<ExitCode> {
    let names = flags.version_names()?;
    let Setup { mut experiment, deployments, explains } = match &flags.suite {
        Some(path) => flags.setup_from_suite(path, &names)?,
        None => flags.setup(&names)?,
    };
    let prefix = experiment.spec().output.label.as_ref().map_or(String::new(), |label| format!("{label}-"));
    let arm = |(name, deployment)| Arm::new(name, format!("{prefix}{name}"), deployment);
    let arms = names.iter().zip(deployments).map(arm).collect();

    let verdict = &flags.comparison.verdict;
    let bisection = Bisection::open(&experiment, arms, verdict.options(), flags.restart)?;
    let answer =
        advise_if_interrupted(bisection.run(&mut experiment, explains), "Run the same command to go on.")?;
    print(&render(&answer, verdict.format)?)?;
    Ok(answer.decision().into())
}

impl BisectFlags {
    /// The commits of `--git`, or the names of `--versions`.
    fn version_names(&self) -> Result<Vec<String>> {
        let has_names = !self.versions.0.versions.is_empty();
        exclusive(("versions", has_names), ("git", self.git.is_some()))?;
        match &self.git {
            Some(range) => Repository::current()?.commits(range),
            None if has_names => self.versions.0.names(),
            None => bail!("give --git, or at least two --versions, oldest first, such as v1,v2,v3"),
        }
    }

    fn setup(&self, names: &[String]) -> Result<Setup> {
        ensure!(self.only.is_none(), "--only names a scenario of a suite; add --suite");
        let pairs = &self.comparison.pairs.0;
        let spec = self.comparison.spec();
        let deployments = self.versions.0.deployments(names, self.git.is_some(), pairs, &spec)?;
        let experiment = Experiment::for_comparisons(spec, pairs, progress::show)?;
        Ok(Setup { experiment, deployments, explains: self.explain })
    }

    fn setup_from_suite(&self, path: &Path, names: &[String]) -> Result<Setup> {
        exclusive(("server_cmd", self.versions.0.server_cmd.is_some()), ("suite", true))?;
        exclusive(("build_cmd", self.versions.0.build_cmd.is_some()), ("suite", true))?;
        ensure!(
            !self.versions.0.deployment.is_given() && self.versions.0.url.is_none(),
            "the suite says how its server is deployed; leave out those flags"
        );
        let mut job = chosen_job(suite::file::read(path)?, self.only.as_deref())?;
        ensure!(
            job.sweep.is_none(),
            "{} is a sweep, and a bisection needs one load; name another scenario",
            job.name()
        );
        job.pairs.overrule_with(&self.comparison.pairs.0);
        job.spec.overrule_with(&self.comparison.spec());
        let deployments = if self.git.is_some() {
            job.deployments_of_commits(names)?
        } else {
            job.deployments_of_versions(names)?
        };
        let mut experiment = job.experiment(None, progress::show)?;
        experiment.suite_step = Some(job.step("bisect", "", None));
        Ok(Setup { experiment, deployments, explains: self.explain || job.gate.explain })
    }
}

fn chosen_job(mut jobs: Vec<Job>, wanted: Option<&str>) -> Result<Job> {
    let full_name = |job: &Job| format!("{}:{}", job.name(), job.server_name);
    let names: Vec<_> = jobs.iter().map(full_name).collect();
    if let Some(wanted) = wanted {
        jobs.retain(|job| wanted == job.name() || wanted == full_name(job));
    }
    ensure!(
        jobs.len() == 1,
        "name one scenario on one server with --only; the suite has {}",
        names.join(", ")
    );
    Ok(jobs.remove(0))
}

fn render(answer: &Answer, format: Format) -> Result<String> {
    let (word, sentence) = headline(answer);
    if format == Format::Json {
        return json(answer, &format!("{word}: {sentence}"));
    }
    let mut rows = Vec::new();
    for step in answer.versions.iter().filter_map(|version| answer.steps.about(version)) {
        rows.push(vec![
            step.version.clone(),
            format!("{:?}", step.finding).to_lowercase(),
            step.headline.clone(),
        ]);
    }
    let header = ["Version", "Finding", "Against the oldest"];
    format.listing((word, &sentence), (&header, rows), answer.diff.as_ref())
}

fn json(answer: &Answer, headline: &str) -> Result<String> {
    let mut diff = Value::Null;
    let mut causes = json!([]);
    if let Some(shown) = &answer.diff {
        diff = serde_json::from_str(&Format::Json.render(shown)?)?;
        causes = diff["causes"].clone();
    }
    let (last_good, suspects) = answer.suspects().unzip();
    let json = json!({
        "first_bad": answer.first_bad(),
        "last_good": last_good,
        "suspects": suspects.unwrap_or_default(),
        "confirmed": answer.is_confirmed(),
        "finished": !answer.out_of_time,
        "metric": answer.steps.sought.as_ref().map(|sought| &sought.metric),
        "headline": headline,
        "steps": answer.steps.taken,
        "causes": causes,
        "diff": diff,
    });
    Ok(format!("{json:#}\n"))
}

/// The answer's first word, and its sentence.
fn headline(answer: &Answer) -> (&'static str, String) {
    const RESUME: &str = "the budget ended; run the command again to go on";
    match answer.suspects() {
        None if answer.out_of_time => ("UNFINISHED", RESUME.into()),
        None if answer.clears_the_range() => ("NOT FOUND", why_not_found(answer)),
        None => ("INCONCLUSIVE", why_not_found(answer)),
        Some((_, [bad])) if answer.is_confirmed() => ("FIRST BAD", bad.clone()),
        Some((good, [bad])) if answer.out_of_time => {
            ("FIRST BAD", format!("{bad}, not yet confirmed against {good}: {RESUME}"))
        }
        Some((good, [bad])) => {
            let reason = "the regression may have built up over several versions";
            ("FIRST BAD", format!("{bad}, though against {good} alone it raised no alarm: {reason}"))
        }
        Some((good, suspects)) => {
            let reason = if answer.out_of_time { RESUME } else { "those between were skipped or undecided" };
            let last = &suspects[suspects.len() - 1];
            (
                "NARROWED",
                format!("one of the {} versions after {good} up to {last}; {reason}", suspects.len()),
            )
        }
    }
}

/// Says what was compared, since that may not have been the two ends of the range.
fn why_not_found(answer: &Answer) -> String {
    let versions = answer.versions.iter().map(String::as_str);
    let (skipped, started): (Vec<_>, Vec<_>) =
        versions.partition(|version| answer.mark(version) == Some(Mark::Skipped));
    let [oldest, .., newest] = started[..] else { return "fewer than two versions start".into() };
    let compared = match answer.mark(newest) {
        Some(Mark::Undecided) => format!("{newest} against {oldest} was inconclusive"),
        _ => format!("{newest} raised no alarm against {oldest}"),
    };
    if skipped.is_empty() {
        return compared;
    }
    format!("{} did not start, so a regression there would go unseen; {compared}", skipped.join(", "))
}
