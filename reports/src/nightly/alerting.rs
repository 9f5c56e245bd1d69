//! Turns a night's suspects into alerts, and closes the alerts whose loss is gone.

use runs::metrics::{ITL, Metric, TPOT, TTFT};

use super::judge::Nights;
use super::{Check, Standing, Suspect, base};
use crate::history::{Track, is_older};
use crate::nightly::alerts::{Effect, Event, NightRef, Regression, Search, State, recovered_effects};
use crate::text::{distinct, distinct_by};

impl Check {
    /// Clears the alerts whose night is not among the store's `nights` any more.
    pub(super) fn clear_orphans(&mut self, nights: &[NightRef]) {
        let is_gone = |alert: &&mut Regression| {
            alert.is_unresolved() && nights.iter().all(|night| night.key != alert.first_bad.key)
        };
        for alert in self.alerts.iter_mut().filter(is_gone) {
            alert.events.push(Event::on(
                &self.night,
                State::Cleared,
                Some("its night was excluded, deleted or relabelled"),
            ));
        }
    }

    /// Scenarios that stepped on one night are one alert. Checking a night again brings its alerts up to date.
    pub(super) fn open_alerts(&mut self) {
        let mut alarms: Vec<_> = self.suspects.iter().filter(|suspect| suspect.standing.is_alarm()).collect();
        let weight =
            |suspect: &Suspect| (suspect.effects[0].metric().is_counted(), suspect.effects[0].loss());
        alarms.sort_by(|a, b| weight(b).partial_cmp(&weight(a)).unwrap_or(std::cmp::Ordering::Equal));
        let mut supported = Vec::new();
        for key in distinct(alarms.iter().map(|suspect| &suspect.first_bad.key)) {
            let group = alarms.iter().copied().filter(|suspect| suspect.first_bad.key == *key).collect();
            supported.extend(record(&mut self.alerts, group, &self.night));
        }
        let was_ruled_out = self.suspects.iter().any(|suspect| suspect.standing == Standing::Cleared);
        let reason = if was_ruled_out {
            "interleaved runs ruled the loss out"
        } else {
            "a second check of its night found no loss"
        };
        let lost_support = |alert: &&mut Regression| {
            alert.seen.key == self.night.key
                && alert.state() == State::Open
                && !supported.contains(&alert.number)
        };
        for alert in self.alerts.iter_mut().filter(lost_support).filter(|_| self.gaps.is_empty()) {
            alert.events.push(Event::on(&self.night, State::Cleared, Some(reason)));
        }
    }

    pub(super) fn close_recovered(&mut self, nights: &Nights) {
        for track in nights.tracks() {
            let own = nights.tonight.only(track);
            // A broken server is often a fast one.
            if base::is_sound(&own, nights.options) && !self.gaps.iter().any(|gap| gap.affects(&track.title))
            {
                self.mark_recovered_effects(track, nights);
            }
        }
        for alert in self.alerts.iter_mut().filter(|alert| alert.is_unresolved() && has_recovered(alert)) {
            alert.events.push(Event::on(&self.night, State::Recovered, None));
        }
    }

    fn mark_recovered_effects(&mut self, track: &Track, nights: &Nights) {
        let effects =
            self.alerts.iter().filter(|alert| alert.is_unresolved()).flat_map(|alert| &alert.effects);
        let metrics =
            distinct_by(effects.filter(|effect| effect.track == track.id).map(Effect::metric), |metric| {
                metric.name.clone()
            });
        let last_night =
            nights.earlier.iter().rev().map(|night| night.only(track)).find(|night| !night.runs.is_empty());
        let both = [Some(nights.tonight.only(track)), last_night];
        for metric in metrics {
            let [gone, gone_last_night] = both.each_ref().map(|night| {
                let value = night.as_ref().and_then(|night| night.figure(&metric));
                value
                    .map(|value| recovered_effects(&self.alerts, &track.id, &metric, value))
                    .unwrap_or_default()
            });
            for alert in self.alerts.iter_mut().filter(|alert| gone.contains(&alert.number)) {
                // An old release that is measured late never had the loss.
                let comes_after =
                    alert.seen.date < self.night.date && !is_older(&self.night.label, &alert.first_bad.label);
                let is_sure = !alert.effects[0].is_small() || gone_last_night.contains(&alert.number);
                let mut own = alert
                    .effects
                    .iter_mut()
                    .filter(|effect| effect.track == track.id && effect.metric == metric.name);
                if let Some(effect) = own.next().filter(|_| comes_after && is_sure) {
                    effect.recovered_at = Some(self.night.date);
                }
            }
        }
    }
}

/// Whether each scenario's leading effect is gone, and every other that is not small. End-to-end latency and
/// throughput follow from the first token and the later ones, so another loss in either could hide that they are back.
fn has_recovered(alert: &Regression) -> bool {
    let is_direct = |metric: Metric| {
        metric.is_counted()
            || metric.of_latency.is_some_and(|(latency, _)| [TTFT, TPOT, ITL].contains(&latency))
    };
    let others = alert.effects.iter().filter(|effect| !effect.is_small() && is_direct(effect.metric()));
    distinct_by(&alert.effects, |&effect| &effect.track)
        .into_iter()
        .chain(others)
        .all(|effect| effect.recovered_at.is_some())
}

/// Records suspects that have one first bad night, the worst first. Returns the number of their alert, unless all of
/// them are in one that somebody has already answered.
fn record(alerts: &mut Vec<Regression>, mut group: Vec<&Suspect>, tonight: &NightRef) -> Option<u32> {
    let first_bad = group[0].first_bad.clone();
    let is_tonights =
        |alert: &Regression| alert.first_bad.key == first_bad.key && alert.seen.key == tonight.key;
    let is_answered = |alert: &Regression| matches!(alert.state(), State::Acknowledged | State::Accepted);
    group.retain(|suspect| {
        !alerts
            .iter()
            .any(|alert| is_tonights(alert) && is_answered(alert) && alert.touches(&suspect.track.id))
    });
    let proof = group.iter().map(|suspect| suspect.proof()).max()?;
    let last_good = group.iter().map(|suspect| &suspect.base).min_by_key(|night| night.date)?.clone();
    let effects: Vec<_> = group.iter().flat_map(|suspect| suspect.effects.clone()).collect();

    if let Some(alert) = alerts.iter_mut().find(|alert| is_tonights(alert) && !is_answered(alert)) {
        (alert.effects, alert.last_good, alert.confidence) =
            (effects, last_good, proof.max(alert.confidence));
        if alert.state() != State::Open {
            alert.events.push(Event::on(tonight, State::Open, None));
        }
        return Some(alert.number);
    }
    // The history may find a smaller step of the same night in another scenario some nights later.
    let is_wider = |alert: &&mut Regression| {
        alert.is_unresolved()
            && alert.first_bad.key == first_bad.key
            && !group.iter().any(|suspect| alert.touches(&suspect.track.id))
    };
    if let Some(alert) = alerts.iter_mut().find(is_wider) {
        alert.effects.extend(effects);
        return Some(alert.number);
    }
    let number = alerts.last().map_or(1, |alert| alert.number + 1);
    let (seen, events) = (tonight.clone(), vec![Event::on(tonight, State::Open, None)]);
    alerts.push(Regression {
        explanation: None,
        number,
        first_bad,
        last_good,
        seen,
        effects,
        confidence: proof,
        search: Search::default(),
        events,
    });
    Some(number)
}
