//! Puts the newest night's alarms to the test of `loadgen ab`. `report check` reads the runs that it stores.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use reports::check::{Check, Standing, Suspect};
use reports::compare::{Diff, Options, Verdict};
use reports::text::printable;
use runs::Kind;

use super::{Job, SuiteFlags, pass};
use crate::ab::{Contender, Referee};
use crate::bisect::Workshop;
use crate::cli::Benchmark;
use crate::interrupt::Interrupted;

pub fn run(jobs: Vec<Job>, flags: &SuiteFlags) -> Result<ExitCode> {
    let store = flags.store.open();
    let check =
        Check::of(&store, &reports::cli::readable_runs(&store)?, flags.release.label(), &Options::default())?;
    let mut confirmed = check.suspects.iter().any(|suspect| suspect.standing == Standing::Confirmed);
    let mut lines = Vec::new();
    let mut workshop = None;
    for suspect in check.suspects.iter().filter(|suspect| suspect.standing.is_open()) {
        let is_its = |job: &&Job| {
            suspect.run.suite.as_ref().is_some_and(|place| place.scenario == job.name)
                && suspect.run.server.testbed.as_ref() == Some(&job.server.name)
        };
        // One that is confirmed fails the job, and a trial takes long.
        let Some(job) = jobs.iter().find(is_its).filter(|_| !confirmed) else { continue };
        let outcome = match trial(job, suspect, &mut workshop) {
            Ok(diff) => {
                confirmed = diff.verdict() == Verdict::Regression;
                format!("{}: {}", diff.verdict().to_string().to_uppercase(), diff.headline())
            }
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => format!("not tested: {error:#}"),
        };
        lines.push(printable(&format!(
            "{}, {} against {}: {outcome}",
            job.title(),
            check.label,
            suspect.base
        )));
    }
    writeln!(
        stdout(),
        "{}",
        if lines.is_empty() { "No alarm to confirm.".into() } else { lines.join("\n") }
    )?;
    Ok(ExitCode::SUCCESS)
}

/// `kept` holds the last trial's server and builds, which the next can often use.
fn trial(job: &Job, suspect: &Suspect, kept: &mut Option<(String, Workshop)>) -> Result<Diff> {
    let command = job.server.confirm_command.as_ref().context(
        "its server cannot start another version; put {version} in its `command`, or give it a `confirm_command`",
    )?;
    let versions = vec![suspect.base.clone(), suspect.run.label.clone()];
    let (_, workshop) = match kept
        .take()
        .filter(|(name, workshop)| *name == job.server.name && workshop.versions == versions)
    {
        Some(same) => kept.insert(same),
        None => kept.insert((job.server.name.clone(), job.server.workshop(command, versions.clone())?)),
    };
    let (mut flags, kind) = match &job.benchmark {
        Benchmark::Plain(flags, kind) => (flags.clone(), *kind),
        Benchmark::Sweep(options) => {
            let point = suspect.run.suite.as_ref().and_then(|place| pass::point_of(&place.step));
            (
                point.context("the scenario was no sweep that night")?.applied_to(options.flags.clone()),
                Kind::Serving,
            )
        }
    };
    (flags.output.repeats, flags.target.engine_args) = (1, None);
    let labels = suspect.trial_labels();
    let contenders = [0, 1].map(|side| Contender {
        name: versions[side].clone(),
        label: labels[side].clone(),
        source: workshop.source(side),
    });
    let mut referee = Referee::new(&job.trial.of(flags, kind))?;
    Ok(referee
        .trial(&contenders, &suspect.trial_options(&Options::default()), |side| workshop.prepare(side))?
        .diff)
}
