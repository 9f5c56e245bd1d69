//! Bisection with a suite's server and load: of each alert by `loadgen suite --bisect`, and of any range by
//! `loadgen bisect --suite`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use formats::tell;
use reports::compare::{Exit, Options};
use reports::nightly::Check;
use reports::nightly::{self, Confidence, Regression, Search};
use reports::render::{Format, print};
use reports::text::{count, printable};
use runs::{Store, StoredRun, redact};

use super::file;
use super::job::Job;
use crate::commands::ab::{AbRunner, PairSettings};
use crate::commands::bisect::{BisectSettings, Bisection};
use crate::interrupt::Interrupted;
use crate::server::Repository;
use crate::spec::setting::Settings;
use crate::spec::{BenchSpec, exclusive};

/// Opens the newest night's alerts, and searches for the commit of each unresolved one, the newest first.
pub fn of_alerts(jobs: &[Job], store: &Store, release: Option<&str>) -> Result<()> {
    let (lock, stored) = (store.lock(), reports::store::listing(store)?);
    let check = Check::new(store, &stored, release, &Options::default())?;
    check.save_alerts(store)?;
    drop(lock);
    let (began, mut lines) = (Instant::now(), String::new());
    for alert in check.alerts.iter().rev().filter(|alert| alert.is_unresolved() && !alert.search.has_ended) {
        let mut found = alert.clone();
        let outcome = narrow(&mut found, jobs, &stored.runs, began);
        let interrupted = match outcome {
            Err(error) if error.is::<Interrupted>() => Some(error),
            Err(error) => {
                found.search.obstacle = Some(redact::text(&format!("{error:#}")));
                None
            }
            Ok(()) => None,
        };
        lines += &printable(&format!("{}: {}", alert.id(), in_words(&found)));
        lines.push('\n');
        nightly::update_alert(store, alert.number, |alert| {
            (alert.search, alert.confidence) = (found.search, found.confidence)
        })?;
        interrupted.map_or(Ok(()), Err)?;
    }
    print(if lines.is_empty() { "No alert needs a search.\n" } else { &lines })
}

fn in_words(alert: &Regression) -> String {
    let Search { suspects, obstacle, .. } = &alert.search;
    let left = || {
        format!(
            "{} left, since {}",
            count(suspects.len(), "commit"),
            obstacle.as_deref().unwrap_or("it was interrupted")
        )
    };
    alert.commit().map_or_else(left, ToString::to_string)
}

/// Narrows the alert's suspects as far as tonight's budget allows. An error leaves the search to be tried again.
fn narrow(alert: &mut Regression, jobs: &[Job], stored: &[StoredRun], began: Instant) -> Result<()> {
    let is_searched = alert.confidence != Confidence::Unsettled && !alert.effects[0].is_creep;
    // The first bad night may only have looked slow. It is the night that raised the alarm that was confirmed.
    let (good, bad) =
        (alert.last_good.revision(), if is_searched { &alert.seen } else { &alert.first_bad }.revision());
    let repository = Repository::current()?;
    let versions = repository.commits(&format!("{good}..{bad}")).ok();
    let versions = versions
        .with_context(|| format!("this checkout has no line of commits from {good:.12} to {bad:.12}"))?;
    let commits = repository.describe(&versions)?;
    alert.search = Search { suspects: commits[1..].to_vec(), ..Search::default() };
    let is_confirmed = alert.confidence == Confidence::Confirmed;
    if !is_searched || (is_confirmed && commits.len() == 2) {
        let why = if alert.effects[0].is_creep {
            "creep has no one commit"
        } else {
            "a loss that could not be confirmed is not bisected"
        };
        alert.search.obstacle = alert.commit().is_none().then(|| why.into());
        alert.search.has_ended = true;
        return Ok(());
    }

    let effect = alert.effects[0].clone();
    let run =
        &stored.iter().find(|one| one.run.id == effect.run).context("the run that showed it is gone")?.run;
    let job = jobs.iter().find(|job| job.made(run)).context("the suite does not have its scenario")?;
    let mut spec = job.spec_for_pairs(job.point_to_test(run, &effect)?);
    spec.output.label = Some(alert.id());
    // The commit that is sought carries most of the loss, and a wider margin settles each step sooner.
    let options =
        Options { gate_on: vec![effect.trial_metric()], no_reply_check: true, ..Options::default() };
    let options = options.with_threshold(effect.threshold_percent.max(effect.loss() / 2.0));
    let builder = job.builder_of_commits(versions).map_err(|error| job.locate(error))?;
    let mut bisection = Bisection::new(builder, &job.pairs, &spec, options, false)?;
    if is_confirmed {
        bisection.assume_loss(effect.trial_metric(), effect.loss())?;
    }
    tell!("Searching {} for {} {}", count(commits.len() - 1, "commit"), alert.id(), alert.headline());
    for steps in 0.. {
        if let Some(suspects) = bisection.suspects() {
            alert.search.suspects = commits[suspects].to_vec();
        }
        alert.confidence = if bisection.has_shown_loss() { Confidence::Confirmed } else { alert.confidence };
        if !bisection.has_step() {
            break;
        }
        // Each night takes a step at least, so that the search ends however small the budget is.
        ensure!(steps == 0 || began.elapsed() < job.gate.bisect_budget, "the search goes on the next night");
        bisection.runner = AbRunner::new(spec.clone(), &job.pairs)?;
        bisection.step()?;
    }
    (alert.search.obstacle, alert.search.has_ended) = (bisection.end()?.map(String::from), true);
    Ok(())
}

/// `pairs` and `spec` hold the command line's flags.
pub fn of_scenario(
    path: &Path,
    settings: &BisectSettings,
    pairs: &PairSettings,
    spec: &BenchSpec,
    options: Options,
    format: Format,
) -> Result<Exit> {
    for own in [("server_cmd", settings.server_cmd.is_some()), ("build_cmd", settings.build_cmd.is_some())] {
        exclusive(own, ("suite", true))?;
    }
    let mut job = chosen_job(file::read(path)?, settings.only.as_deref())?;
    ensure!(
        job.sweep.is_none(),
        "{} is a sweep, and a bisection needs one load; name another scenario",
        job.name()
    );
    job.pairs.overrule_with(pairs);
    job.spec.overrule_with(spec);
    let builder = match &job.server.confirm_command {
        _ if settings.git.is_some() => job.builder_of_commits(settings.versions()?)?,
        Some(command) => job.builder(command, settings.versions()?)?,
        None => bail!(
            "the server `{}` cannot start another version; put {{version}} in its `command` or its `build`",
            job.server_name
        ),
    };
    let mut bisection =
        Bisection::new(builder, &job.pairs, &job.spec_for_pairs(None), options, settings.restart)?;
    bisection.explains = settings.explain || job.gate.explain;
    bisection.runner.amend = job.marker("bisect", None);
    bisection.run(format)
}

fn chosen_job(jobs: Vec<Job>, wanted: Option<&str>) -> Result<Job> {
    let full_name = |job: &Job| format!("{}:{}", job.name(), job.server_name);
    let names: Vec<_> = jobs.iter().map(full_name).collect();
    let mut fitting =
        jobs.into_iter().filter(|job| wanted.is_none_or(|name| name == job.name() || name == full_name(job)));
    match (fitting.next(), fitting.next()) {
        (Some(only), None) => Ok(only),
        _ => bail!("name one scenario on one server with --only; the suite has {}", names.join(", ")),
    }
}
