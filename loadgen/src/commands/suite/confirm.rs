//! Tests the newest night's alarms as `loadgen ab` would. `report check` then reads the runs that this stores.

use anyhow::Result;
use reports::compare::{Diff, Options, Verdict};
use reports::nightly::{Check, Suspect};
use reports::nightly::{Confidence, Regression};
use reports::render::print;
use reports::text::printable;
use runs::Store;

use super::job::Job;
use crate::commands::ab::{AbRunner, AbSide};
use crate::interrupt::Interrupted;
use crate::server::versions::VersionBuilder;

pub fn run(jobs: &[Job], store: &Store, release: Option<&str>) -> Result<()> {
    let check = Check::new(store, &reports::store::listing(store)?, release, &Options::default())?;
    let is_confirmed = |alert: &Regression| alert.confidence == Confidence::Confirmed;
    let mut confirmed: Vec<_> = check
        .alerts
        .iter()
        .filter(|alert| alert.is_unresolved() && is_confirmed(alert))
        .map(|alert| &alert.first_bad.key)
        .collect();
    let (mut lines, mut builds) = (Vec::new(), None);
    for suspect in check.suspects.iter().filter(|suspect| suspect.needs_trial()) {
        // The losses of one night are one alert, which is confirmed once.
        let Some(job) = jobs
            .iter()
            .find(|job| job.made(&suspect.run))
            .filter(|_| !confirmed.contains(&&suspect.first_bad.key))
        else {
            continue;
        };
        let outcome = match compare(job, suspect, &mut builds) {
            Ok(diff) => {
                confirmed.extend((diff.verdict() == Verdict::Regression).then_some(&suspect.first_bad.key));
                format!("{}: {}", diff.verdict().to_string().to_uppercase(), diff.headline())
            }
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => format!("not tested: {:#}", job.locate(error)),
        };
        lines.push(printable(&format!(
            "{}, {} against {}: {outcome}",
            job.title(),
            check.night.label,
            suspect.base.label
        )));
    }
    print(&if lines.is_empty() { "No alarm to confirm.\n".into() } else { lines.join("\n") + "\n" })
}

/// `builds` holds the name of the last comparison's server and its builds, which the next can often reuse.
fn compare(job: &Job, suspect: &Suspect, builds: &mut Option<(String, VersionBuilder)>) -> Result<Diff> {
    let command = job.command_of_any_version()?;
    let versions = vec![suspect.base.label.clone(), suspect.run.label.clone()];
    let reusable =
        builds.take().filter(|(name, builder)| *name == job.server_name && builder.versions == versions);
    let (_, builder) = builds.insert(match reusable {
        Some(same) => same,
        None => (job.server_name.clone(), job.builder(command, versions.clone())?),
    });
    let point = job.point_to_test(&suspect.run, &suspect.effects[0])?;
    let labels = suspect.trial_labels();
    let sides = [0, 1].map(|side| AbSide { name: versions[side].clone(), label: labels[side].clone() });
    let options = suspect.trial_options(&Options::default());
    let mut runner = AbRunner::new(job.spec_for_pairs(point), &job.pairs)?;
    Ok(runner.compare_versions(&sides, &options, builder, [0, 1])?.diff)
}
