//! Searches for the commit of each open alert, with the suite's server and load.

use anyhow::{Context, Result, ensure};
use reports::compare::Options;
use reports::nightly::{self, Check, Commit, Confidence, Regression, Search};
use reports::text::count;
use runs::{Store, StoredRun, redact};

use super::job::Job;
use crate::experiment::{Arm, Budget, Progress, stop};
use crate::search::bisect::Bisection;
use crate::server::Repository;

/// Opens the newest night's alerts, and searches for the commit of each unresolved one, the newest first. Returns one
/// line for each.
pub fn run(jobs: &[Job], store: &Store, release: Option<&str>, progress: Progress) -> Result<Vec<String>> {
    let lock = store.lock();
    let stored = reports::store::listing(store)?;
    let check = Check::new(store, &stored, release, &Options::default())?;
    check.save_alerts(store)?;
    drop(lock);

    // All the alerts of a night share its time, so every job's budget begins now.
    let jobs: Vec<_> = jobs.iter().map(|job| (job, Budget::from_now(Some(job.gate.bisect_budget)))).collect();
    let mut lines = Vec::new();
    for alert in check.alerts.iter().rev().filter(|alert| alert.is_unresolved() && !alert.search.has_ended) {
        let mut found = alert.clone();
        let narrowed = stop::unless_stopped(narrow(&mut found, &jobs, &stored.runs, progress));
        if let Ok(Err(error)) = &narrowed {
            found.search.obstacle = Some(redact::text(&format!("{error:#}")));
        }
        lines.push(format!("{}: {}", alert.id(), in_words(&found)));
        // What the search has learned is stored even if it was interrupted.
        nightly::update_alert(store, alert.number, |alert| {
            alert.search = found.search;
            alert.confidence = found.confidence;
        })?;
        narrowed.map(drop)?;
    }
    Ok(lines)
}

fn in_words(alert: &Regression) -> String {
    if let Some(commit) = alert.commit() {
        return commit.to_string();
    }
    let obstacle = alert.search.obstacle.as_deref().unwrap_or("it was interrupted");
    format!("{} left, since {obstacle}", count(alert.search.suspects.len(), "commit"))
}

/// Narrows the alert's suspects as far as tonight's budget allows. An error leaves the search to be tried again.
fn narrow(
    alert: &mut Regression,
    jobs: &[(&Job, Budget)],
    stored: &[StoredRun],
    progress: Progress,
) -> Result<()> {
    let why_not_searched = if alert.effects[0].is_creep {
        Some("creep has no one commit")
    } else if alert.confidence == Confidence::Unsettled {
        Some("a regression that could not be confirmed is not bisected")
    } else {
        None
    };
    // The first bad night may only have looked slow. It is the night that raised the alarm that was confirmed.
    let bad_night = if why_not_searched.is_none() { &alert.seen } else { &alert.first_bad };
    let commits = commits_between(alert.last_good.revision(), bad_night.revision())?;
    alert.search = Search { suspects: commits[1..].to_vec(), ..Search::default() };

    let is_known = alert.confidence == Confidence::Confirmed && commits.len() == 2;
    if why_not_searched.is_some() || is_known {
        if alert.commit().is_none() {
            alert.search.obstacle = why_not_searched.map(String::from);
        }
        alert.search.has_ended = true;
        return Ok(());
    }
    bisect(alert, &commits, jobs, stored, progress)
}

/// The commit `good`, and each after it up to `bad`.
fn commits_between(good: &str, bad: &str) -> Result<Vec<Commit>> {
    let repository = Repository::current()?;
    let ids = repository.commits(&format!("{good}..{bad}")).ok();
    repository.describe(
        &ids.with_context(|| format!("this checkout has no line of commits from {good:.12} to {bad:.12}"))?,
    )
}

fn bisect(
    alert: &mut Regression,
    commits: &[Commit],
    jobs: &[(&Job, Budget)],
    stored: &[StoredRun],
    progress: Progress,
) -> Result<()> {
    let effect = alert.effects[0].clone();
    let run = stored.iter().map(|stored| &stored.run).find(|run| run.id == effect.run);
    let run = run.context("the run that showed it is gone")?;
    let &(job, budget) =
        jobs.iter().find(|(job, _)| job.made(run)).context("the suite does not have its scenario")?;
    let point = job.point_to_test(run, &effect)?;

    let ids: Vec<_> = commits.iter().map(|commit| commit.id.clone()).collect();
    let deployments = job.deployments_of_commits(&ids).map_err(|error| job.locate(error))?;
    let arm = |(id, deployment)| Arm::new(id, format!("{}-{id}", alert.id()), deployment);
    let arms = ids.iter().zip(deployments).map(arm).collect();
    // The commit that is sought carries most of the regression, and a wider margin settles each step sooner.
    let options =
        Options { gate_on: vec![effect.trial_metric()], no_reply_check: true, ..Options::default() };
    let options = options.with_threshold(effect.threshold_percent.max(effect.loss() / 2.0));
    let mut bisection = Bisection::open(&job.experiment(point, progress)?, arms, options, false)?;
    if alert.confidence == Confidence::Confirmed {
        bisection.assume_regression(effect.trial_metric(), effect.loss())?;
    }

    progress(&format!(
        "Searching {} for {} {}",
        count(commits.len() - 1, "commit"),
        alert.id(),
        alert.headline()
    ));
    for steps in 0.. {
        if let Some(suspects) = bisection.suspects() {
            alert.search.suspects = commits[suspects].to_vec();
        }
        if bisection.has_shown_regression() {
            alert.confidence = Confidence::Confirmed;
        }
        if !bisection.has_step() {
            break;
        }
        // Each night takes a step at least, so that the search ends however small the budget is.
        ensure!(steps == 0 || !budget.is_spent(), "the search goes on the next night");
        bisection.step(&mut job.experiment(point, progress)?)?;
    }
    alert.search.obstacle = bisection.end()?.map(String::from);
    alert.search.has_ended = true;
    Ok(())
}
