//! Joins a history's change points with the regressions that record them.

use anyhow::Result;

use super::regression::{Regression, State};
use crate::gate::Gate;
use crate::history::{AlertSpan, ChangePoint, History, RunTable};

/// The history of `table`, in which each of `alerts` starts a new level and claims its change points.
pub fn history_with_alerts(table: &RunTable, gate: Gate, alerts: &[Regression]) -> Result<History> {
    let mut spans = Vec::new();
    for alert in alerts.iter().filter(|alert| alert.state() != State::Cleared) {
        for track in alert.tracks() {
            let Some(lead) = alert.effects_in(track).next() else { continue };
            spans.push(AlertSpan {
                number: alert.number,
                track: track.into(),
                first_bad: alert.first_bad.clone(),
                seen: alert.seen.clone(),
                recovered_at: lead.recovered_at,
                is_creep: lead.is_creep,
            });
        }
    }
    History::new(table, gate, &spans)
}

/// The state of a change point, which is that of its alert if it has one. A gain has none.
pub fn state_of_change(change: &ChangePoint, alerts: &[Regression]) -> Option<State> {
    if change.is_gain {
        return None;
    }
    if let Some(alert) = alerts.iter().find(|alert| Some(alert.number) == change.alert) {
        return Some(alert.state());
    }
    if change.has_accepted_night {
        Some(State::Accepted)
    } else if change.has_returned {
        Some(State::Recovered)
    } else {
        Some(State::Open)
    }
}
