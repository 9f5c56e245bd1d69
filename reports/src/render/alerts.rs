//! Alerts, for people and for programs.

use serde_json::{Value, json};

use super::blocks::{Block, Card};
use super::links::{Links, alert_file};
use crate::nightly::alerts::{Commit, Effect, Event, NightRef, Regression, State};
use crate::text::{count, shortened};

/// A card names this many commits of a range, and the alert's page names them all.
const LISTED_COMMITS: usize = 5;
const MAX_REASON_CHARS: usize = 500;

/// What is broken, by which commit, since when, and who has it. `word` is its state, or `NEW`.
pub fn card(alert: &Regression, word: &str, event: &Event, links: &Links) -> Card {
    let cause = alert.explanation.as_ref().and_then(|found| found.causes.first());
    let cause = cause.map(|cause| format!("{}: {cause}.", if cause.proven { "Cause" } else { "Suspect" }));
    let lines =
        commits(alert, LISTED_COMMITS).into_iter().chain(cause).chain([since(alert)]).chain(answer(event));
    let commit = alert.commit().and_then(|commit| links.commit(&commit.id));
    Card {
        word: word.to_uppercase(),
        title: format!("{} {}", alert.id(), alert.headline()),
        lines: lines.collect(),
        links: [links.page(&alert_file(alert)), commit.or_else(|| links.range(alert)), links.job()]
            .into_iter()
            .flatten()
            .collect(),
    }
}

/// The card of an alert as it stands.
pub fn current(alert: &Regression, links: &Links) -> Block {
    Block::Card(card(alert, &alert.state().to_string(), alert.last_event(), links))
}

/// The commit that brought the loss, or the `most` oldest of those that may have.
pub fn commits(alert: &Regression, most: usize) -> Vec<String> {
    let search = &alert.search;
    let why = search
        .obstacle
        .as_ref()
        .map_or(String::new(), |why| format!(" ({})", shortened(why, MAX_REASON_CHARS)));
    match &search.suspects[..] {
        [] => vec![format!("It came after {} and by {}{why}.", alert.last_good.label, alert.first_bad.label)],
        [only] if alert.commit().is_some() => vec![only.to_string()],
        [only] => vec![format!("The only commit between the two nights is {only}{why}.")],
        all => {
            let more = all.len().checked_sub(most + 1).map(|rest| format!("and {} more", rest + 1));
            let head = format!("One of {}{why}:", count(all.len(), "commit"));
            [head].into_iter().chain(all.iter().take(most).map(Commit::to_string)).chain(more).collect()
        }
    }
}

fn since(alert: &Regression) -> String {
    format!("Since {}. {}.", dated(&alert.first_bad), alert.confidence)
}

pub fn dated(night: &NightRef) -> String {
    format!("{} ({})", night.date.strftime("%F"), night.label)
}

/// Who changed the state, when and why, unless the event only opened the alert.
pub fn answer(event: &Event) -> Option<String> {
    let verb = match (event.state, &event.by) {
        (State::Open, None) => return None,
        (State::Open, Some(_)) => "Opened again",
        (State::Acknowledged, _) => "Acknowledged",
        (State::Accepted, _) => "Accepted",
        (State::Recovered, _) => "Recovered",
        (State::Cleared, _) => "Cleared",
    };
    let when = match (&event.by, &event.night) {
        (Some(by), _) => format!("by {} on {}", shortened(by, 100), event.at.strftime("%F")),
        (None, Some(night)) => format!("on {}", dated(night)),
        (None, None) => format!("on {}", event.at.strftime("%F")),
    };
    let why = event
        .reason
        .as_ref()
        .map_or(String::new(), |reason| format!(": {}", shortened(reason, MAX_REASON_CHARS)));
    Some(format!("{verb} {when}{why}."))
}

pub fn json(alert: &Regression) -> Value {
    let effect = |effect: &Effect| {
        json!({
            "scenario": effect.scenario,
            "metric": effect.metric,
            "change_percent": effect.change_percent(),
            "before": effect.before,
            "after": effect.after,
            "recovered": effect.recovered_at.is_some(),
            "simulated": effect.simulated,
        })
    };
    json!({
        "id": alert.id(),
        "state": alert.state(),
        "headline": alert.headline(),
        "first_bad": alert.first_bad.label,
        "last_good": alert.last_good.label,
        "since": alert.first_bad.date,
        "proof": alert.confidence,
        "commit": alert.commit().map(|commit| &commit.id),
        "commits": alert.search.suspects,
        "causes": alert.explanation.as_ref().map_or(&[][..], |found| &found.causes),
        "effects": alert.effects.iter().map(effect).collect::<Vec<_>>(),
        "events": alert.events.iter().map(event_json).collect::<Vec<_>>(),
    })
}

pub fn event_json(event: &Event) -> Value {
    let label = event.night.as_ref().map(|night| &night.label);
    json!({"state": event.state, "at": event.at, "label": label, "by": event.by, "reason": event.reason})
}
