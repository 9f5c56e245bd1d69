//! Finds what a check must judge: the newest night, and every scenario that was measured and has not passed yet.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use runs::{Run, StoredRun};

use super::base::BaseRules;
use super::effect::Effect;
use super::regression::Regression;
use super::suite_run::SuiteRun;
use crate::compare::Options;
use crate::history::{NightRef, NightRuns, RunTable, Track};
use crate::text::distinct_by;

/// The runs of other suites that began this long before the newest night are reported with it.
const SAME_NIGHT: SignedDuration = SignedDuration::from_hours(24);

/// What a check judges.
pub struct Tonight<'a> {
    /// The newest night.
    pub night: NightRef,
    /// Whether that night has any whole run.
    pub has_runs: bool,
    /// The scenarios to judge.
    pub scenarios: Vec<ScenarioNights<'a>>,
    /// The scenarios that no suite runs any more, and whose end nobody has accepted.
    pub vanished: Vec<Vanished<'a>>,
    /// The suite runs whose failures count.
    pub suite_runs: Vec<SuiteRun>,
}

/// The nights of one scenario on one server. Each holds only that scenario's runs.
pub struct ScenarioNights<'a> {
    pub track: Arc<Track>,
    /// The night to judge.
    pub newest: NightRuns<'a>,
    /// The nights before it, oldest first.
    pub earlier: Vec<NightRuns<'a>>,
    /// Those of them that passed, or were accepted. While an alert is open, this includes the nights that have its
    /// regression and no other. They pass nothing, since the alert fails the job, but they show a second regression.
    pub passed: Vec<NightRuns<'a>>,
    /// Whether this night or an earlier one has passed.
    pub has_ever_passed: bool,
    /// The newest night that passed, or else the first night of a scenario that no check has seen.
    pub base: Option<NightRuns<'a>>,
}

/// A scenario that ran on an earlier night, and not tonight.
pub struct Vanished<'a> {
    pub track: Arc<Track>,
    pub last_night: NightRuns<'a>,
    /// The name of the suite that measured it then.
    pub suite: Option<String>,
}

impl<'a> Tonight<'a> {
    /// `options.history` is that of `table`, and `suite_runs` are newest first. Returns `None` for an empty store.
    pub fn find(
        table: &RunTable<'a>,
        stored: &[StoredRun],
        mut suite_runs: Vec<SuiteRun>,
        alerts: &[Regression],
        options: &Options,
    ) -> Result<Option<Self>> {
        let excluded = excluded_nights(stored);
        suite_runs.retain(|suite_run| !excluded.contains(suite_run.night.as_str()));
        let Some(night) = newest_night(&table.nights, suite_runs.first()) else { return Ok(None) };
        let other_suites = newest_of_other_suites(&suite_runs, &night);
        let is_recent = |suite_run: &SuiteRun| night.date.duration_since(suite_run.started_at) < SAME_NIGHT;
        let last_acceptance = last_acceptance(&table.nights);

        let mut scenarios = Vec::new();
        let mut vanished = Vec::new();
        for (track, means) in options.history.tracks.iter().zip(table.nights_by_track(&[])?) {
            let mut earlier: Vec<_> = means.into_iter().map(|means| means.night).collect();
            let Some(newest) = earlier.pop() else { continue };
            if newest.key() == night.key() {
                scenarios.push(ScenarioNights::new(track, newest, earlier, alerts, options));
                continue;
            }
            let other_suite = other_suites.iter().find(|suite_run| suite_run.night == newest.id);
            let is_answered = last_acceptance.is_some_and(|accepted| accepted > newest.date);
            if !is_answered && other_suite.is_none_or(|suite_run| suite_run.label != night.label) {
                let suite_run = suite_runs.iter().find(|suite_run| suite_run.night == newest.id);
                let suite = suite_run.map(|suite_run| suite_run.suite.clone());
                vanished.push(Vanished { track: track.clone(), last_night: newest.clone(), suite });
            }
            // An imported history is not something that a job measured.
            let is_imported = newest.runs[0].run.imported_from.is_some();
            let awaits_verdict =
                !newest.has_passed() && !newest.is_accepted() && !is_answered && !is_imported;
            if awaits_verdict || other_suite.is_some_and(|suite_run| is_recent(suite_run)) {
                scenarios.push(ScenarioNights::new(track, newest, earlier, alerts, options));
            }
        }

        let mut counted = Vec::new();
        for suite_run in &suite_runs {
            let is_judged = suite_run.night == night.id
                || scenarios.iter().any(|scenario| scenario.newest.id == suite_run.night);
            let other_suite_stored_nothing = is_recent(suite_run)
                && other_suites.iter().any(|other| other.night == suite_run.night)
                && table.nights.iter().all(|night| night.id != suite_run.night);
            if is_judged || other_suite_stored_nothing {
                counted.push(suite_run.clone());
            }
        }
        let has_runs = !night.runs.is_empty();
        Ok(Some(Self { night: night.reference(), has_runs, scenarios, vanished, suite_runs: counted }))
    }

    /// The scenario with this track id, if it is to be judged.
    pub fn scenario(&self, track: &str) -> Option<&ScenarioNights<'a>> {
        self.scenarios.iter().find(|scenario| scenario.track.id == track)
    }
}

impl<'a> ScenarioNights<'a> {
    fn new(
        track: &Arc<Track>,
        newest: NightRuns<'a>,
        earlier: Vec<NightRuns<'a>>,
        alerts: &[Regression],
        options: &Options,
    ) -> Self {
        let rules = BaseRules { track: &track.id, alerts, options };
        let passed = rules.passed_nights(&earlier, &newest.label);
        let has_ever_passed = !passed.is_empty() || rules.passed_part(&newest).is_some();
        let base = passed.last().cloned().or_else(|| rules.first_night(&earlier, &newest));
        Self { track: track.clone(), newest, earlier, passed, has_ever_passed, base }
    }

    /// One of the newest night's runs.
    pub fn run(&self) -> &'a Run {
        &self.newest.runs[0].run
    }

    /// Whether the check of the newest night opened `alert`, as when that night is checked again.
    pub fn opened(&self, alert: &Regression) -> bool {
        alert.seen.key == self.newest.key()
    }

    /// Whether an earlier night opened `alert`, and the newest night is taken to have its regression. An alert of a
    /// later night, which has since been deleted, accounts for nothing here.
    pub fn inherits(&self, alert: &Regression) -> bool {
        let track = &self.track.id;
        let had_begun = alert.was_present_on(track, &self.newest.key(), self.newest.date);
        had_begun && alert.is_present_in(track) && !self.opened(alert)
    }

    /// An effect on this scenario.
    pub fn effect(&self, metric: &str, before: f64, after: f64, threshold_percent: f64) -> Effect {
        Effect {
            track: self.track.id.clone(),
            scenario: self.track.name.clone(),
            run: self.run().id.clone(),
            simulated: self.track.key.simulated.into(),
            emulated_gpu: self.track.key.simulated == runs::Simulated::EmulatedGpu,
            metric: metric.into(),
            before,
            after,
            threshold_percent,
            is_creep: false,
            recovered_at: None,
        }
    }
}

/// A suite that measured nothing is an empty night, so that it cannot pass on the results of the night before.
fn newest_night<'a>(nights: &[NightRuns<'a>], newest_suite_run: Option<&SuiteRun>) -> Option<NightRuns<'a>> {
    if let Some(suite_run) = newest_suite_run
        && nights.iter().all(|night| night.id != suite_run.night && night.date < suite_run.started_at)
    {
        return Some(NightRuns {
            label: suite_run.label.clone(),
            id: suite_run.night.clone(),
            date: suite_run.started_at,
            runs: Vec::new(),
        });
    }
    nights.last().cloned()
}

/// The newest run of each suite but the one that measured `night`.
fn newest_of_other_suites<'s>(suite_runs: &'s [SuiteRun], night: &NightRuns) -> Vec<&'s SuiteRun> {
    let own_suite =
        suite_runs.iter().find(|suite_run| suite_run.night == night.id).map(|suite_run| &suite_run.suite);
    let others = suite_runs.iter().filter(|suite_run| Some(&suite_run.suite) != own_suite);
    distinct_by(others, |suite_run| suite_run.suite.clone())
}

/// The names of the suite runs whose measurements are all excluded.
fn excluded_nights(stored: &[StoredRun]) -> BTreeSet<&str> {
    let mut excluded = BTreeSet::new();
    let mut in_use = BTreeSet::new();
    for StoredRun { run, notes, .. } in stored {
        if let Some(place) = &run.suite {
            let nights = if notes.excluded.is_some() { &mut excluded } else { &mut in_use };
            nights.insert(place.night.as_str());
        }
    }
    &excluded - &in_use
}

/// When the newest accepted night began. Accepting a label answers for all that came before it.
fn last_acceptance(nights: &[NightRuns]) -> Option<Timestamp> {
    let has_accepted_run =
        |night: &&NightRuns| night.runs.iter().any(|stored| stored.notes.accepted.is_some());
    nights.iter().rfind(has_accepted_run).map(|night| night.date)
}
