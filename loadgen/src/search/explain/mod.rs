//! Confirms a regression as `ab` does, and names its cause.
//!
//! It reverts the differences on the candidate (`revert`, `reverting`), profiles what they leave (`profiling`), and
//! lists the differences that could not be tested. `reports::causes` chooses the reverts and holds the statistics.

mod duet;
mod imports;
mod profile_plan;
mod profiling;
mod revert;
mod revert_flags;
mod revert_packages;
mod reverting;
mod servers;

use std::time::Duration;

use anyhow::{Context, Result};
use reports::causes::{Cause, CauseKind, Explanation, Suspicion};
use reports::compare::SideId::{self, Base, Candidate};
use reports::compare::{Diff, Difference, Options, Side};
use runs::metrics::Metric;
use runs::sample::median;
use runs::{Attachment, Run, StoredRun};

use crate::experiment::{Arm, Comparison, Experiment, Journal, stop};
use crate::spec::Features;
use duet::Duets;
use profile_plan::ProfilePlan;
use reverting::{ENOUGH_PERCENT, Outcome, Reverting};
use servers::Servers;

/// The time that an explanation may take if the command has no budget.
const DEFAULT_BUDGET: Duration = Duration::from_secs(3600);
/// The comparison may take this share of a budget, so that the search has time too.
const COMPARISON_SHARE: f64 = 0.5;
/// At most so many differences that no experiment could test are listed as suspects.
const MAX_SUSPECTS: usize = 3;
/// The journal keeps the ids of each side's runs in the comparison under this key.
const COMPARISON_KEY: &str = "comparison";

/// The regression to explain.
struct Target {
    metric: Metric,
    /// Each side's runs of the scenario that has it.
    sides: [Side; 2],
    /// How to make its trials, if a duet measured it.
    duets: Option<Duets>,
}

/// Compares the two arms and, if the candidate has a regression, seeks its causes and stores them beside its runs.
/// It goes on where an earlier attempt left off, unless `restart` is set.
pub fn compare_and_explain(
    experiment: &mut Experiment,
    arms: &[Arm; 2],
    options: &Options,
    restart: bool,
) -> Result<Comparison> {
    let mut journal = experiment.journal("explain", arms, options, restart)?;
    let comparison = match resume(experiment, arms, options, &journal)? {
        Some(comparison) => comparison,
        None => {
            journal.clear()?;
            let whole = experiment.budget();
            experiment.set_budget(whole.share(COMPARISON_SHARE));
            let comparison = experiment.compare_or_resume(arms, options, restart);
            experiment.set_budget(whole);
            comparison?
        }
    };
    explain_with(experiment, arms, comparison, journal)
}

/// Seeks the causes of the regression in a `comparison` that has just been made.
pub fn explain(
    experiment: &mut Experiment,
    arms: &[Arm; 2],
    options: &Options,
    comparison: Comparison,
) -> Result<Comparison> {
    let journal = experiment.journal("explain", arms, options, true)?;
    explain_with(experiment, arms, comparison, journal)
}

/// The comparison of an earlier attempt, if the candidate still has its regression.
///
/// The journal's name covers the files that the commands name, but not those that a server loads by itself. So the
/// candidate is measured once more.
fn resume(
    experiment: &mut Experiment,
    arms: &[Arm; 2],
    options: &Options,
    journal: &Journal,
) -> Result<Option<Comparison>> {
    let Some(ids) = journal.get::<[Vec<String>; 2]>(COMPARISON_KEY)? else { return Ok(None) };
    let stored = experiment.store().list()?.runs;
    let sides = SideId::BOTH.map(|side| {
        Side::read(arms[side].name.clone(), stored.iter().filter(|stored| ids[side].contains(&stored.run.id)))
    });
    let Ok(diff) = Diff::between(&sides, options) else { return Ok(None) };
    let comparison = Comparison { sides, diff, out_of_time: false };
    let Some(target) = Target::in_comparison(&comparison) else { return Ok(None) };

    experiment.say("Checking that the candidate is still slower");
    experiment.set_features(target.features(), true);
    let start = |experiment: &Experiment| experiment.start(&arms[Candidate]);
    let run = stop::unless_stopped(match &target.duets {
        Some(duets) => duets.trial(experiment, &arms[Base], start),
        None => start(experiment).and_then(|server| experiment.trial(&server, None)),
    })?;
    if !run.is_ok_and(|run| target.shows_in(&run)) {
        experiment.say("The candidate has changed since the last attempt, so the comparison begins anew");
        return Ok(None);
    }
    let later_runs = journal.len() - 1;
    experiment
        .say(format!("Resuming after the comparison and {later_runs} more runs; --restart begins anew"));
    Ok(Some(comparison))
}

fn explain_with(
    experiment: &mut Experiment,
    arms: &[Arm; 2],
    mut comparison: Comparison,
    mut journal: Journal,
) -> Result<Comparison> {
    let Some(target) = Target::in_comparison(&comparison) else {
        journal.clear()?;
        return Ok(comparison);
    };
    experiment.say(format!("Seeking the cause: {}", comparison.diff.headline()));
    let ids =
        comparison.sides.each_ref().map(|side| Vec::from_iter(side.runs.iter().map(|data| &data.run.id)));
    journal.set(COMPARISON_KEY, &ids)?;
    experiment.set_features(target.features(), true);
    experiment.set_budget(experiment.budget().or_from_now(DEFAULT_BUDGET));

    let stored = [target.stored_runs(experiment, Base)?, target.stored_runs(experiment, Candidate)?];
    let last_run = |side: SideId| stored[side].last().context("a side has no run");
    let mut found = Explanation {
        base_run: last_run(Base)?.run.id.clone(),
        metric: target.metric.name.clone(),
        // Each cause, and each error that a note quotes, is redacted as it is added.
        allow_listed: true,
        ..Explanation::default()
    };
    let mut servers = Servers::new(experiment, arms, target.duets.clone())?;
    let sought =
        seek(&mut servers, &mut journal, &target, comparison.diff.differences(), &stored, &mut found);
    found.finished = stop::within_budget(sought)?.is_some();
    if found.finished {
        journal.clear()?;
    } else {
        found.notes.push("The budget ended first. Run the same command again to go on.".into());
    }
    found.write(&last_run(Candidate)?.folder)?;
    comparison.diff = comparison.diff.with_explanations(&stored.concat())?;
    Ok(comparison)
}

/// Adds to `found` as it goes, so that what it has learned outlasts the budget.
fn seek(
    servers: &mut Servers,
    journal: &mut Journal,
    target: &Target,
    differences: &[Difference],
    stored: &[Vec<StoredRun>; 2],
    found: &mut Explanation,
) -> Result<()> {
    let mut outcome = Outcome::default();
    match servers.inspect(&target.sides)? {
        Ok(inspected) => {
            let mut reverting = Reverting {
                servers,
                journal,
                reverts: revert::of_settings(&inspected, differences),
                sides: inspected,
                metric: &target.metric,
                confirmed: &target.sides,
            };
            outcome = reverting.run(found)?;
        }
        Err(why) => found.notes.push(format!("No difference was reverted, since {why}.")),
    }
    if outcome.explained_percent < ENOUGH_PERCENT {
        let plan = ProfilePlan::new(&target.sides, &target.metric, outcome.explained_percent);
        profiling::run(servers, &plan, outcome.launches.take(), stored, found)?;
        let suspects = suspects(differences, &outcome.ruled_on, found.causes.is_empty());
        found.causes.extend(suspects);
    }
    Ok(())
}

/// The most suspicious differences that no experiment `tested`. With `no_other_lead`, milder ones count too.
fn suspects(differences: &[Difference], tested: &[String], no_other_lead: bool) -> Vec<Cause> {
    let mildest = if no_other_lead { Suspicion::Plain } else { Suspicion::Raised };
    let mut causes = Vec::new();
    for difference in differences {
        let Some(kind) = difference.kind else { continue };
        let was_tested = tested.contains(&difference.key)
            || tested.contains(&revert_flags::flag_of_setting(&difference.key));
        if was_tested || difference.suspicion > mildest {
            continue;
        }
        let name = match (kind, difference.candidate.as_ref().or(difference.base.as_ref())) {
            (CauseKind::Log, Some(line)) => line,
            _ => &difference.key,
        };
        causes.push(Cause::suspected(kind, name, [difference.base.clone(), difference.candidate.clone()]));
    }
    causes.truncate(MAX_SUSPECTS);
    causes
}

impl Target {
    fn in_comparison(comparison: &Comparison) -> Option<Self> {
        let (metric, _) = comparison.diff.loss()?;
        let ids = comparison.diff.runs_of_loss();
        let mut sides = comparison.sides.clone();
        for side in &mut sides {
            side.runs.retain(|data| ids.contains(&data.run.id));
        }
        let metric = Metric::named(&metric)?;
        let duets = Duets::restating(&mut sides, &metric);
        Some(Self { metric, sides, duets })
    }

    fn features(&self) -> Features {
        let names = self.sides[Candidate].runs.first().and_then(|data| data.run.workload.features.as_deref());
        names.and_then(|names| Features::parse(names).ok()).unwrap_or_default()
    }

    /// Whether a new `run` of the candidate is nearer to the candidate's earlier runs than to the base's.
    fn shows_in(&self, run: &Run) -> bool {
        let typical = |side: SideId| {
            median(self.sides[side].runs.iter().filter_map(|data| data.run.metric(&self.metric)))
        };
        match (typical(Base), typical(Candidate), run.metric(&self.metric)) {
            (Some(base), Some(candidate), Some(now)) => (now - candidate).abs() < (now - base).abs(),
            _ => false,
        }
    }

    fn stored_runs(&self, experiment: &Experiment, side: SideId) -> Result<Vec<StoredRun>> {
        let store = experiment.store();
        self.sides[side].runs.iter().map(|data| store.open(&data.run)).collect()
    }
}
