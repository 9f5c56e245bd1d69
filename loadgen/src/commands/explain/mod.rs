//! `loadgen explain`: confirms a loss as `ab` does, and names its cause.
//!
//! It puts the differences back on the candidate (`reversal`, `experiment`), profiles what they leave (`profiling`),
//! and lists the differences that could not be tested. `reports::causes` holds the statistics.

mod experiment;
mod journal;
mod profiling;
mod reversal;
mod sides;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use formats::tell;
use reports::causes::{Cause, CauseKind, Explanation, Suspicion};
use reports::compare::{Diff, Difference, Options, Side};
use runs::metrics::Metric;
use runs::{Attachment, StoredRun};
use serde_json::{Value, json};

use super::ab::{AbResult, AbRunner, AbSettings, AbSide, PairSettings};
use crate::interrupt::Interrupted;
use crate::spec::{BenchSpec, Features, ServerSource};
use experiment::{Experiment, Outcome};
use journal::Journal;
use sides::{OutOfTime, Sides};

/// The time that an explanation may take if the command has no budget.
const DEFAULT_BUDGET: Duration = Duration::from_secs(3600);
/// Once proven causes explain this much of a loss, nothing more is sought.
const ENOUGH_PERCENT: f64 = 75.0;
/// At most so many differences that no experiment could test are listed as suspects.
const MAX_SUSPECTS: usize = 3;

pub fn run(
    settings: &AbSettings,
    pairs: &PairSettings,
    spec: &BenchSpec,
    options: &Options,
    restart: bool,
) -> Result<Diff> {
    let (named, sources) = settings.sides(pairs, spec)?;
    let mut runner = AbRunner::new(spec.clone(), pairs)?;
    let servers = [&settings.base_cmd, &settings.candidate_cmd, &settings.candidate_url];
    let servers = servers.map(|server| server.as_deref().map(runs::redact::text));
    let subject = json!([servers, settings.base_label, spec.output.label]);
    let mut explainer = Explainer::new(&mut runner, &subject, options, restart)?;
    let source = |side: usize| Ok(sources[side].clone());
    let result = explainer.confirm(&named, source).and_then(|result| explainer.explain(result, source));
    match &result {
        Ok(result) => result.tell_how_to_see_again(),
        Err(error) if error.is::<Interrupted>() => tell!("Interrupted. Run the same command to go on."),
        Err(_) => {}
    }
    Ok(result?.diff)
}

pub struct Explainer<'a> {
    runner: &'a mut AbRunner,
    options: &'a Options,
    journal: Journal,
}

impl<'a> Explainer<'a> {
    /// Goes on where an earlier attempt left off, unless `restart` is set. `subject` tells the two servers from
    /// others, and holds no secret.
    pub fn new(
        runner: &'a mut AbRunner,
        subject: &Value,
        options: &'a Options,
        restart: bool,
    ) -> Result<Self> {
        let spec = runner.spec();
        let name = runs::short_hash(json!([subject, spec.fingerprint(), options.fingerprint()]).to_string());
        let journal = Journal::open(&spec.output.store(), &name, restart)?;
        Ok(Self { runner, options, journal })
    }

    /// Compares the two sides, unless an earlier attempt has shown the loss.
    pub fn confirm(
        &mut self,
        named: &[AbSide; 2],
        source: impl FnMut(usize) -> Result<ServerSource>,
    ) -> Result<AbResult> {
        let stored = self.runner.spec().output.store().list()?.runs;
        let sides = [0, 1].map(|side| {
            let runs = stored.iter().filter(|one| self.journal.confirmed[side].contains(&one.run.id));
            Side::read(named[side].name.clone(), runs)
        });
        match Diff::of(&sides[0], &sides[1..], self.options) {
            Ok(diff) if diff.loss().is_some() => {
                tell!(
                    "Resuming after the comparison and {} more runs; --restart begins anew",
                    self.journal.runs()
                );
                Ok(AbResult { sides, diff, out_of_time: false })
            }
            _ => self.runner.compare(named, self.options, source),
        }
    }

    /// If `result` has a loss, seeks its causes and stores them beside its runs. `source` gives a side's server.
    pub fn explain(
        &mut self,
        mut result: AbResult,
        mut source: impl FnMut(usize) -> Result<ServerSource>,
    ) -> Result<AbResult> {
        let Some(metric) = result.diff.loss().and_then(|(name, _)| Metric::named(&name)) else {
            self.journal.remove()?;
            return Ok(result);
        };
        tell!("Seeking the cause: {}", result.diff.headline());
        self.journal.confirm(&result.sides)?;
        let store = self.runner.spec().output.store();
        // Only the scenario with the loss is run again.
        let (all_sides, ids) = (result.sides.clone(), result.diff.runs_of_loss());
        result.sides.iter_mut().for_each(|side| side.runs.retain(|data| ids.contains(&data.run.id)));
        let features = result.sides[1].runs.first().and_then(|data| data.run.workload.features.as_deref());
        self.runner
            .runner
            .set_features(features.and_then(|names| Features::parse(names).ok()).unwrap_or_default());
        self.runner.runner.sends_refused = true;
        let stored =
            |side: &Side| side.runs.iter().map(|data| store.open(&data.run)).collect::<Result<Vec<_>>>();
        let stored = [stored(&result.sides[0])?, stored(&result.sides[1])?];
        let [base, candidate] = stored.each_ref().map(|runs| runs.last().context("a side has no run"));
        let mut found = Explanation {
            base_run: base?.run.id.clone(),
            metric: metric.name.clone(),
            ..Explanation::default()
        };

        let ends = self.runner.runner.budget_ends.unwrap_or_else(|| Instant::now() + DEFAULT_BUDGET);
        let mut sides = Sides::new(self.runner, &mut source, ends)?;
        match seek(&mut sides, &mut self.journal, &result, &stored, &metric, &mut found) {
            Ok(()) => found.finished = true,
            Err(error) if error.is::<OutOfTime>() => {
                found.notes.push("The budget ended first. Run the same command again to go on.".into())
            }
            Err(error) => return Err(error),
        }
        found.write(&candidate?.folder)?;
        if found.finished {
            self.journal.remove()?;
        }
        Ok(AbResult { diff: result.diff.with_explanations(&stored.concat())?, sides: all_sides, ..result })
    }
}

/// Adds to `found` as it goes, so that what it has learned outlasts the budget.
fn seek(
    sides: &mut Sides,
    journal: &mut Journal,
    result: &AbResult,
    stored: &[Vec<StoredRun>; 2],
    metric: &Metric,
    found: &mut Explanation,
) -> Result<()> {
    let differences = result.diff.differences();
    let mut outcome = Outcome::default();
    match sides.inspect(&result.sides)? {
        Ok(inspected) => {
            let reversals = reversal::all(&inspected, differences, sides.scratch(), &mut found.notes);
            let launches = inspected.map(|side| side.launch);
            let mut experiment =
                Experiment { sides, journal, launches, reversals, metric, confirmed: &result.sides };
            outcome = experiment.run(found)?;
        }
        Err(why) => found.notes.push(format!("No difference was put back, since {why}.")),
    }
    if outcome.explained_percent < ENOUGH_PERCENT {
        profiling::run(sides, outcome.launches.take(), &result.sides, stored, found)?;
        let suspects = suspects(differences, &outcome.tested, found.causes.is_empty());
        found.causes.extend(suspects);
    }
    Ok(())
}

/// The most suspicious differences that no experiment `tested`. With `no_other_lead`, milder ones count too.
fn suspects(differences: &[Difference], tested: &[String], no_other_lead: bool) -> Vec<Cause> {
    let mildest = if no_other_lead { Suspicion::Plain } else { Suspicion::Raised };
    let is_tested = |found: &Difference| {
        tested.contains(&found.key) || tested.contains(&reversal::flag_of_setting(&found.key))
    };
    let cause = |found: &Difference| {
        let (kind, values) = (found.kind?, [found.base.clone(), found.candidate.clone()]);
        let line = found.candidate.as_ref().or(found.base.as_ref()).filter(|_| kind == CauseKind::Log);
        Some(Cause::suspected(kind, line.unwrap_or(&found.key), values))
    };
    let untested = differences.iter().filter(|found| found.suspicion <= mildest && !is_tested(found));
    untested.filter_map(cause).take(MAX_SUSPECTS).collect()
}
