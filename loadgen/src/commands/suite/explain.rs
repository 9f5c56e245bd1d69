//! Names the cause of each confirmed alert that has none yet, in the scenarios that ask for it.

use anyhow::Result;
use reports::causes::Explanation;
use reports::compare::Options;
use reports::nightly::Check;
use reports::nightly::{self, Confidence, Regression};
use reports::render::print;
use reports::text::printable;
use runs::{Run, Store, redact};
use serde_json::json;

use super::job::Job;
use crate::commands::ab::{AbRunner, AbSide};
use crate::commands::explain::Explainer;
use crate::interrupt::Interrupted;

pub fn of_alerts(jobs: &[Job], store: &Store, release: Option<&str>) -> Result<()> {
    let (lock, stored) = (store.lock(), reports::store::listing(store)?);
    let check = Check::new(store, &stored, release, &Options::default())?;
    check.save_alerts(store)?;
    drop(lock);
    let needs_cause = |alert: &&Regression| {
        let is_explained = alert.explanation.as_ref().is_some_and(|found| found.finished);
        // The commit and its parent differ in less than two nights do, so a search that is under way comes first.
        let is_searching = !alert.search.suspects.is_empty() && !alert.search.has_ended;
        alert.is_unresolved() && alert.confidence == Confidence::Confirmed && !is_explained && !is_searching
    };
    let mut lines = String::new();
    for alert in check.alerts.iter().rev().filter(needs_cause) {
        let run = stored.runs.iter().map(|one| &one.run).find(|run| run.id == alert.effects[0].run);
        let Some((job, run)) =
            run.and_then(|run| Some((jobs.iter().find(|job| job.made(run) && job.gate.explain)?, run)))
        else {
            continue;
        };
        let found = match explain(alert, job, run) {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => Explanation {
                notes: vec![redact::text(&format!("No cause was sought: {:#}.", job.locate(error)))],
                ..Explanation::default()
            },
            Ok(found) => found,
        };
        let answer = found
            .causes
            .first()
            .map_or_else(|| format!("no cause. {}", found.notes.join(" ")), ToString::to_string);
        lines += &(printable(&format!("{}: {answer}", alert.id())) + "\n");
        nightly::update_alert(store, alert.number, |alert| alert.explanation = Some(found))?;
    }
    print(if lines.is_empty() { "No alert needs a cause.\n" } else { &lines })
}

/// Explains the alert's commit against its parent or, with no commit, the night of the alarm against the last good one.
fn explain(alert: &Regression, job: &Job, run: &Run) -> Result<Explanation> {
    let mut builder = match alert.commit() {
        Some(commit) => job.builder_of_commits(
            crate::server::Repository::current()?.commits(&format!("{0}^..{0}", commit.id))?,
        )?,
        None => job.builder(
            job.command_of_any_version()?,
            vec![alert.last_good.label.clone(), alert.seen.label.clone()],
        )?,
    };
    let effect = &alert.effects[0];
    let options =
        Options { gate_on: vec![effect.trial_metric()], no_reply_check: true, ..Options::default() };
    let options = options.with_threshold(effect.threshold_percent);
    let named =
        ["before", "after"].map(|side| AbSide { name: side.into(), label: format!("{}-{side}", alert.id()) });
    let mut runner = AbRunner::new(job.spec_for_pairs(job.point_to_test(run, effect)?), &job.pairs)?;
    runner.check_builder(&builder)?;
    let mut explainer = Explainer::new(&mut runner, &json!([alert.id(), builder.versions]), &options, false)?;
    let result = explainer.confirm(&named, |side| builder.build(side))?;
    let diff = explainer.explain(result, |side| builder.build(side))?.diff;
    let unseen = Explanation {
        notes: vec!["New runs did not show the loss.".into()],
        finished: true,
        ..Explanation::default()
    };
    Ok(diff.explanation().cloned().unwrap_or(unseen))
}
