//! Records tonight's alarms as regressions, and clears the regressions that were never there.

use super::effect::Effect;
use super::gaps::NightGap;
use super::regression::{Confidence, Event, Regression, Search, State};
use super::suspect::Suspect;
use super::tonight::Tonight;
use crate::history::History;
use crate::text::{distinct, distinct_by};

/// An alert keeps this many of the differences between its nights.
const MAX_DIFFERENCES: usize = 5;

/// What tonight's check found.
pub struct Findings<'f> {
    pub tonight: &'f Tonight<'f>,
    pub suspects: &'f [Suspect],
    pub gaps: &'f [NightGap],
    pub history: &'f History,
    /// Whether every run of the store could be read.
    pub store_is_whole: bool,
    /// The number that a new alert gets, unless a stored alert has it.
    pub first_free_number: u32,
}

impl Findings<'_> {
    /// Returns the `stored` regressions with tonight's alarms added, and with those cleared that lost their evidence.
    pub fn apply_to(&self, stored: &[Regression]) -> Vec<Regression> {
        let mut alerts: Vec<_> = stored.iter().map(|alert| self.revise(alert)).collect();
        for mut group in self.alarm_groups() {
            group.retain(|suspect| !alerts.iter().any(|alert| is_recorded(suspect, alert)));
            if !group.is_empty() {
                self.record(&group, &mut alerts);
            }
        }
        alerts
    }

    /// The scenarios that got worse on one night are one alert. The worst group comes first, and in each the worst.
    fn alarm_groups(&self) -> Vec<Vec<&Suspect>> {
        let mut alarms: Vec<_> =
            self.suspects.iter().filter(|suspect| suspect.confidence.is_alarm()).collect();
        alarms.sort_by(|a, b| worst_first(&a.effects[0], &b.effects[0]));
        let nights = |suspect: &Suspect| (suspect.first_bad.key.clone(), suspect.night.key.clone());
        let mut groups = Vec::new();
        for group_nights in distinct(alarms.iter().map(|suspect| nights(suspect))) {
            groups.push(alarms.iter().copied().filter(|suspect| nights(suspect) == group_nights).collect());
        }
        groups
    }

    /// A stored regression after tonight. Only evidence clears it: a base that is gone is none.
    fn revise(&self, stored: &Regression) -> Regression {
        let mut alert = stored.clone();
        if alert.is_unresolved() && self.store_is_whole && self.has_lost_its_nights(&alert) {
            let reason = "its nights were excluded or deleted";
            alert.events.push(Event::by_check(&self.tonight.night, State::Cleared, Some(reason)));
            return alert;
        }
        if alert.state() != State::Open {
            return alert;
        }
        let mut refuted = stored.tracks();
        refuted.retain(|track| self.refutes(stored, track));
        if refuted.len() < stored.tracks().len() {
            alert.effects.retain(|effect| !refuted.contains(&effect.track.as_str()));
            return alert;
        }
        let was_ruled_out = self.suspects.iter().any(|suspect| stored.touches(&suspect.track.id));
        let reason = if was_ruled_out {
            "interleaved runs ruled it out"
        } else {
            "a second check of its night found no regression"
        };
        alert.events.push(Event::by_check(&stored.seen, State::Cleared, Some(reason)));
        alert
    }

    /// Whether none of the nights that had the regression is left.
    fn has_lost_its_nights(&self, alert: &Regression) -> bool {
        let tracks = alert.tracks().into_iter().filter_map(|id| self.history.track(id));
        let mut nights = tracks.flat_map(|track| &track.nights);
        !nights.any(|night| night.key == alert.first_bad.key || night.date >= alert.first_bad.date)
    }

    /// Whether this check judged the alert's own night again, on the same evidence, and found one scenario unharmed.
    fn refutes(&self, alert: &Regression, track: &str) -> bool {
        let Some(scenario) = self.tonight.scenario(track) else { return false };
        if !scenario.opened(alert)
            || scenario.newest.is_accepted()
            || self.gaps.iter().any(|gap| gap.affects(track))
        {
            return false;
        }
        if let Some(suspect) = self.suspects.iter().find(|suspect| suspect.track.id == track) {
            return suspect.confidence == Confidence::RuledOut;
        }
        let has_last_good = scenario.earlier.iter().any(|night| night.key() == alert.last_good.key);
        let is_gated = |effect: &Effect| {
            effect.metric().is_counted()
                || scenario.track.series.iter().any(|series| series.metric.name == effect.metric)
        };
        scenario.base.is_some() && has_last_good && alert.effects_in(track).all(is_gated)
    }

    /// Records one group of alarms, in an alert that has the same nights or else in a new one.
    fn record(&self, group: &[&Suspect], alerts: &mut Vec<Regression>) {
        let stored_numbers = alerts.iter().map(|alert| alert.number + 1);
        let found = new_regression(group, stored_numbers.fold(self.first_free_number, u32::max));
        let is_same_finding = |alert: &&mut Regression| {
            let shares_scenario = found.tracks().iter().any(|track| alert.touches(track));
            alert.seen.key == found.seen.key
                && matches!(alert.state(), State::Open | State::Cleared)
                && (alert.first_bad.key == found.first_bad.key || shares_scenario)
        };
        if let Some(alert) = alerts.iter_mut().find(is_same_finding) {
            update_from(alert, found);
            return;
        }
        // The history may find a smaller step of the same night in another scenario some nights later.
        let is_same_step = |alert: &&mut Regression| {
            alert.state() == State::Open
                && alert.first_bad.key == found.first_bad.key
                && found.tracks().iter().all(|track| !alert.touches(track))
        };
        match alerts.iter_mut().find(is_same_step) {
            Some(alert) => alert.effects.extend(found.effects),
            None => alerts.push(found),
        }
    }
}

/// Whether somebody has already answered an alert that an earlier check of the same night opened for this suspect.
fn is_recorded(suspect: &Suspect, alert: &Regression) -> bool {
    let is_answered = matches!(alert.state(), State::Acknowledged | State::Accepted);
    // A run that was added to the night since may have made it worse than what was answered.
    let has_grown = alert.effects_in(&suspect.track.id).any(|answered| {
        suspect.effects.iter().any(|now| now.metric == answered.metric && answered.is_exceeded_by(now.after))
    });
    is_answered && alert.seen.key == suspect.night.key && alert.touches(&suspect.track.id) && !has_grown
}

fn new_regression(group: &[&Suspect], number: u32) -> Regression {
    let lead = group[0];
    let confidence = group.iter().map(|suspect| suspect.confidence).fold(lead.confidence, Confidence::max);
    let oldest_base = group.iter().map(|suspect| &suspect.base).min_by_key(|night| night.date);
    let all_differences = group.iter().flat_map(|suspect| suspect.setup.differences.clone());
    let mut differences = distinct_by(all_differences, |cause| (cause.kind, cause.name.clone()));
    differences.truncate(MAX_DIFFERENCES);
    // No commit brought a regression that the version is not to blame for.
    let has_no_commit =
        confidence == Confidence::Environment || group.iter().all(|suspect| suspect.setup.is_one_version);
    Regression {
        number,
        first_bad: lead.first_bad.clone(),
        last_good: oldest_base.unwrap_or(&lead.base).clone(),
        seen: lead.night.clone(),
        effects: group.iter().flat_map(|suspect| suspect.effects.clone()).collect(),
        confidence,
        differences,
        search: Search { has_ended: has_no_commit, ..Search::default() },
        explanation: None,
        events: vec![Event::by_check(&lead.night, State::Open, None)],
    }
}

/// Brings an alert up to date with what a second check of its night `found`.
fn update_from(alert: &mut Regression, found: Regression) {
    let mut other_effects = std::mem::take(&mut alert.effects);
    other_effects.retain(|effect| alert.state() == State::Open && !found.touches(&effect.track));
    alert.effects = [found.effects, other_effects].concat();
    alert.first_bad = found.first_bad;
    alert.last_good = found.last_good;
    alert.differences = found.differences;
    alert.search.has_ended |= found.search.has_ended;
    // A bisection may have confirmed it, with runs that a check does not read.
    if alert.confidence != Confidence::Confirmed {
        alert.confidence = found.confidence;
    }
    if alert.state() != State::Open {
        alert.events.extend(found.events);
    }
}

/// Failures and bad replies come before any slowdown.
fn worst_first(a: &Effect, b: &Effect) -> std::cmp::Ordering {
    b.metric().is_counted().cmp(&a.metric().is_counted()).then(b.loss().total_cmp(&a.loss()))
}
