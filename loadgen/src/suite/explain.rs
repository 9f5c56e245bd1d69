//! Names the cause of each confirmed alert that has none yet, in the scenarios that ask for it.

use std::rc::Rc;

use anyhow::Result;
use reports::causes::Explanation;
use reports::compare::Options;
use reports::nightly::{self, Check, Confidence, Regression};
use runs::{Run, Store, StoredRun, redact};

use super::job::Job;
use crate::experiment::{Arm, Progress, stop};
use crate::search::explain::compare_and_explain;
use crate::server::{Deployment, Repository};

/// Returns one line for each alert that was explained.
pub fn run(jobs: &[Job], store: &Store, release: Option<&str>, progress: Progress) -> Result<Vec<String>> {
    let lock = store.lock();
    let stored = reports::store::listing(store)?;
    let check = Check::new(store, &stored, release, &Options::default())?;
    check.save_alerts(store)?;
    drop(lock);

    let mut lines = Vec::new();
    for alert in check.alerts.iter().rev().filter(|alert| needs_cause(alert)) {
        let mut runs = stored.runs.iter().map(|stored| &stored.run);
        let Some(run) = runs.find(|run| run.id == alert.effects[0].run) else { continue };
        let Some(job) = jobs.iter().find(|job| job.made(run) && job.gate.explain) else { continue };
        let found = match stop::unless_stopped(explain(alert, job, run, &stored.runs, progress))? {
            Ok(found) => found,
            Err(error) => {
                let reason = redact::text(&format!("{:#}", job.locate(error)));
                Explanation {
                    notes: vec![format!("No cause was sought: {reason}.")],
                    ..Explanation::default()
                }
            }
        };
        lines.push(match found.causes.first() {
            Some(cause) => format!("{}: {cause}", alert.id()),
            None => format!("{}: no cause. {}", alert.id(), found.notes.join(" ")),
        });
        nightly::update_alert(store, alert.number, |alert| alert.explanation = Some(found))?;
    }
    Ok(lines)
}

fn needs_cause(alert: &Regression) -> bool {
    let is_explained = alert.explanation.as_ref().is_some_and(|found| found.finished);
    // The commit and its parent differ in less than two nights do, so a search that is under way comes first.
    let is_searching = !alert.search.suspects.is_empty() && !alert.search.has_ended;
    alert.is_unresolved() && alert.confidence == Confidence::Confirmed && !is_explained && !is_searching
}

fn explain(
    alert: &Regression,
    job: &Job,
    run: &Run,
    stored: &[StoredRun],
    progress: Progress,
) -> Result<Explanation> {
    let [before, after] = deployments(alert, job, stored)?;
    let arms = [
        Arm::new("before", format!("{}-before", alert.id()), before),
        Arm::new("after", format!("{}-after", alert.id()), after),
    ];
    let effect = &alert.effects[0];
    let options =
        Options { gate_on: vec![effect.trial_metric()], no_reply_check: true, ..Options::default() };
    let options = options.with_threshold(effect.threshold_percent);
    let mut experiment = job.experiment(job.point_to_test(run, effect)?, progress)?;
    let diff = compare_and_explain(&mut experiment, &arms, &options, false)?.diff;
    Ok(diff.explanation().cloned().unwrap_or_else(|| Explanation {
        notes: vec!["New runs did not show the regression.".into()],
        finished: true,
        ..Explanation::default()
    }))
}

/// The alert's commit and its parent or, with no commit, the last good night and the night of the alarm.
fn deployments(alert: &Regression, job: &Job, stored: &[StoredRun]) -> Result<[Rc<dyn Deployment>; 2]> {
    let Some(commit) = alert.commit() else {
        return job.deployments_of_nights([&alert.last_good, &alert.seen], stored);
    };
    let commits = Repository::current()?.commits(&format!("{0}^..{0}", commit.id))?;
    let deployments = job.deployments_of_commits(&commits)?;
    Ok([deployments[0].clone(), deployments[deployments.len() - 1].clone()])
}
