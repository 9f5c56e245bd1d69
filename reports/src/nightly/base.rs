//! Chooses the earlier nights that a scenario is held against. What has not passed is never among them.

use runs::metrics::{COMPLETED, FAILED, Total};

use super::regression::{Regression, State};
use crate::compare::{BROKEN_REPLIES, Options};
use crate::history::{NightRuns, has_version_number, is_older};

/// A night on which this share of the requests failed or came back broken is no base unless it is accepted.
const UNSOUND_SHARE: f64 = 0.1;

/// The rules by which one scenario's nights can be bases.
pub struct BaseRules<'a> {
    /// The id of the scenario's track.
    pub track: &'a str,
    pub alerts: &'a [Regression],
    pub options: &'a Options,
}

impl BaseRules<'_> {
    /// The nights among `earlier` that passed or were accepted, oldest first, with only the runs that did.
    pub fn passed_nights<'r>(&self, earlier: &[NightRuns<'r>], tonights_label: &str) -> Vec<NightRuns<'r>> {
        let mut passed = Vec::new();
        // The highest version so far that is not above tonight's.
        let mut highest = String::new();
        for night in earlier.iter().filter_map(|night| self.passed_part(night)) {
            // An old release that was measured late must not take the place of a newer one.
            if is_older(&night.label, &highest) && is_older(&night.label, tonights_label) {
                continue;
            }
            if has_version_number(&night.label) && !is_older(tonights_label, &night.label) {
                highest.clone_from(&night.label);
            }
            passed.push(night);
        }
        passed
    }

    /// The runs of `night` that can be a base, if it has any. A run that joined it after its check cannot.
    pub fn passed_part<'r>(&self, night: &NightRuns<'r>) -> Option<NightRuns<'r>> {
        let mut accepted = night.runs.clone();
        accepted.retain(|stored| stored.notes.accepted.is_some());
        if accepted.iter().any(|stored| !stored.run.all_failed()) {
            return Some(night.with_runs(accepted));
        }
        let mut runs = night.runs.clone();
        runs.retain(|stored| match &stored.notes.checked {
            Some(checked) => checked.passed && checked.alerts.iter().all(|&number| self.is_on_record(number)),
            None => false,
        });
        let passed = night.with_runs(runs);
        let can_be_base = !passed.runs.is_empty()
            && is_reliable(&passed, self.options)
            && !self.had_regression_that_is_gone(&passed);
        if can_be_base { Some(passed) } else { None }
    }

    /// A night that had an alert's regression passed only because that alert recorded it. Once the alert is deleted or
    /// cleared, nothing does.
    fn is_on_record(&self, number: u32) -> bool {
        self.alerts.iter().any(|alert| alert.number == number && alert.state() != State::Cleared)
    }

    /// Against such a night, the regression could come back unseen.
    fn had_regression_that_is_gone(&self, night: &NightRuns) -> bool {
        self.alerts.iter().any(|alert| {
            !alert.is_present_in(self.track) && alert.was_present_on(self.track, &night.key(), night.date)
        })
    }

    /// The first night of a scenario that no check has seen yet. It passes as any first night does, by being sound.
    pub fn first_night<'r>(&self, earlier: &[NightRuns<'r>], newest: &NightRuns) -> Option<NightRuns<'r>> {
        // If a night was compared with a base that is gone, the oldest one left may have a regression.
        if was_ever_compared(earlier, newest) {
            return None;
        }
        let first = earlier.iter().find(|night| is_reliable(night, self.options))?;
        let has_alert =
            self.alerts.iter().any(|alert| alert.was_present_on(self.track, &first.key(), first.date));
        if first.checked().is_none() && !has_alert { Some(first.clone()) } else { None }
    }
}

/// Whether a check has compared any of a scenario's nights with a base.
pub fn was_ever_compared(earlier: &[NightRuns], newest: &NightRuns) -> bool {
    let mut notes = earlier.iter().chain([newest]).filter_map(NightRuns::checked);
    notes.any(|checked| checked.base.is_some())
}

/// Whether a night's figures can stand for its version.
pub fn is_reliable(night: &NightRuns, options: &Options) -> bool {
    night.client_kept_up() && is_sound(night, options)
}

/// Whether under a tenth of a night's requests failed or came back broken.
pub fn is_sound(night: &NightRuns, options: &Options) -> bool {
    let sum = |total: Total| -> f64 { night.runs.iter().filter_map(|stored| stored.run.metric(total)).sum() };
    let mut bad = sum(FAILED);
    if night.runs.iter().any(|stored| options.gate().checks_replies(&stored.run)) {
        bad += BROKEN_REPLIES.into_iter().map(sum).sum::<f64>();
    }
    bad == 0.0 || bad < UNSOUND_SHARE * (sum(COMPLETED) + sum(FAILED))
}
