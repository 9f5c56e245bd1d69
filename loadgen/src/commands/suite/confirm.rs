//! Tests the newest night's alarms as `loadgen ab` would. `report check` then reads the runs that this stores.

use anyhow::{Context, Result, ensure};
use reports::check::{Check, Standing, Suspect};
use reports::compare::{Diff, Options, Verdict};
use reports::render::print;
use reports::text::printable;
use runs::Store;

use super::job::Job;
use crate::commands::ab::{AbRunner, AbSide};
use crate::interrupt::Interrupted;
use crate::server::versions::VersionBuilder;

pub fn run(jobs: &[Job], store: &Store, release: Option<&str>) -> Result<()> {
    let check = Check::of(store, &reports::store::readable_runs(store)?, release, &Options::default())?;
    let mut confirmed = check.suspects.iter().any(|suspect| suspect.standing == Standing::Confirmed);
    let (mut lines, mut builds) = (Vec::new(), None);
    for suspect in check.suspects.iter().filter(|suspect| suspect.standing.is_open()) {
        let made_the_run = |job: &&Job| {
            suspect.run.suite.as_ref().is_some_and(|place| place.scenario == job.name())
                && suspect.run.server.testbed.as_ref() == Some(&job.server_name)
        };
        // One confirmed loss is enough to fail the night, and each comparison takes long.
        let Some(job) = jobs.iter().find(made_the_run).filter(|_| !confirmed) else { continue };
        let outcome = match compare(job, suspect, &mut builds) {
            Ok(diff) => {
                confirmed = diff.verdict() == Verdict::Regression;
                format!("{}: {}", diff.verdict().to_string().to_uppercase(), diff.headline())
            }
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => format!("not tested: {:#}", job.locate(error)),
        };
        lines.push(printable(&format!(
            "{}, {} against {}: {outcome}",
            job.title(),
            check.label,
            suspect.base
        )));
    }
    print(&if lines.is_empty() { "No alarm to confirm.\n".into() } else { lines.join("\n") + "\n" })
}

/// `builds` holds the name of the last comparison's server and its builds, which the next can often reuse.
fn compare(job: &Job, suspect: &Suspect, builds: &mut Option<(String, VersionBuilder)>) -> Result<Diff> {
    let command = job.server.confirm_command.as_ref().context(
        "its server cannot start another version; put {version} in its `command`, or give it a `confirm_command`",
    )?;
    let versions = vec![suspect.base.clone(), suspect.run.label.clone()];
    let reusable =
        builds.take().filter(|(name, builder)| *name == job.server_name && builder.versions == versions);
    let (_, builder) = builds.insert(match reusable {
        Some(same) => same,
        None => (job.server_name.clone(), job.builder(command, versions.clone())?),
    });
    let point = suspect.run.suite.as_ref().and_then(|place| Job::point_in(&place.step));
    ensure!(point.is_some() == job.sweep.is_some(), "the scenario was of another kind that night");
    let labels = suspect.trial_labels();
    let sides = [0, 1].map(|side| AbSide { name: versions[side].clone(), label: labels[side].clone() });
    let options = suspect.trial_options(&Options::default());
    let mut runner = AbRunner::new(job.spec_for_pairs(point), &job.pairs)?;
    Ok(runner.compare_versions(&sides, &options, builder, [0, 1])?.diff)
}
