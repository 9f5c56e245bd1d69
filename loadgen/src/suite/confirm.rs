//! Tests the newest night's alarms as `loadgen ab` would. `report check` then reads the runs that this stores.

use std::rc::Rc;

use anyhow::Result;
use reports::compare::SideId::{self, Base, Candidate};
use reports::compare::{Diff, Options, Verdict};
use reports::nightly::{Check, Confidence, NightRef, Suspect};
use runs::{Store, StoredRun};

use super::job::Job;
use crate::experiment::{Arm, Progress, stop};
use crate::server::Deployment;

/// The builds of the last comparison, which the next can often reuse.
struct Builds<'a> {
    server_name: &'a str,
    nights: [&'a NightRef; 2],
    deployments: [Rc<dyn Deployment>; 2],
}

/// Returns one line for each alarm that was tested.
pub fn run(jobs: &[Job], store: &Store, release: Option<&str>, progress: Progress) -> Result<Vec<String>> {
    let stored = reports::store::listing(store)?;
    let check = Check::new(store, &stored, release, &Options::default())?;
    // The regressions of one night are one alert, which is confirmed once.
    let mut confirmed_nights = Vec::new();
    for alert in
        check.alerts.iter().filter(|alert| alert.is_unresolved() && alert.confidence == Confidence::Confirmed)
    {
        confirmed_nights.push(&alert.first_bad.key);
    }
    let mut lines = Vec::new();
    let mut builds = None;
    for suspect in check.suspects.iter().filter(|suspect| suspect.needs_trial()) {
        let Some(job) = jobs.iter().find(|job| job.made(&suspect.run)) else { continue };
        if confirmed_nights.contains(&&suspect.first_bad.key) {
            continue;
        }
        let nights = [&suspect.base, &suspect.night];
        let compared = deployments(job, nights, &stored.runs, &mut builds)
            .and_then(|deployments| compare(job, suspect, nights, deployments, progress));
        let outcome = match stop::unless_stopped(compared)? {
            Ok(diff) => {
                if diff.verdict() == Verdict::Regression {
                    confirmed_nights.push(&suspect.first_bad.key);
                }
                format!("{}: {}", diff.verdict().to_string().to_uppercase(), diff.headline())
            }
            Err(error) => format!("not tested: {:#}", job.locate(error)),
        };
        lines.push(format!(
            "{}, {} against {}: {outcome}",
            job.title(),
            nights[Candidate].label,
            nights[Base].label
        ));
    }
    Ok(lines)
}

fn deployments<'a>(
    job: &'a Job,
    nights: [&'a NightRef; 2],
    stored: &[StoredRun],
    builds: &mut Option<Builds<'a>>,
) -> Result<[Rc<dyn Deployment>; 2]> {
    if let Some(last) = builds
        && last.server_name == job.server_name
        && last.nights == nights
    {
        return Ok(last.deployments.clone());
    }
    let deployments = job.deployments_of_nights(nights, stored)?;
    *builds = Some(Builds { server_name: &job.server_name, nights, deployments: deployments.clone() });
    Ok(deployments)
}

fn compare(
    job: &Job,
    suspect: &Suspect,
    nights: [&NightRef; 2],
    deployments: [Rc<dyn Deployment>; 2],
    progress: Progress,
) -> Result<Diff> {
    let labels = suspect.trial_labels();
    let arms =
        SideId::BOTH.map(|side| Arm::new(&nights[side].label, &labels[side], deployments[side].clone()));
    let point = job.point_to_test(&suspect.run, &suspect.effects[0])?;
    let options = suspect.trial_options(&Options::default());
    Ok(job.experiment(point, progress)?.compare(&arms, &options)?.diff)
}
