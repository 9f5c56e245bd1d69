//! A regression's record, for people.

use super::blocks::{Block, Card};
use super::links::{Links, alert_file};
use crate::nightly::{Commit, Event, NightRef, Regression, State};
use crate::text::{count, shortened};

/// A card names this many commits of a range, and the alert's page names them all.
const LISTED_COMMITS: usize = 5;
const LISTED_DIFFERENCES: usize = 3;
const MAX_NAME_CHARS: usize = 100;
const MAX_REASON_CHARS: usize = 500;

/// What is broken, by which commit, since when, and who has it. `word` is its state, or `NEW`.
pub fn card(alert: &Regression, word: &str, event: &Event, links: &Links) -> Card {
    let mut lines = commits(alert, LISTED_COMMITS);
    if let Some(cause) = alert.explanation.as_ref().and_then(|explanation| explanation.causes.first()) {
        lines.push(format!("{}: {cause}.", if cause.proven { "Cause" } else { "Suspect" }));
    } else if !alert.differences.is_empty() {
        let named: Vec<_> =
            alert.differences.iter().take(LISTED_DIFFERENCES).map(ToString::to_string).collect();
        lines.push(format!("Changed with it: {}.", named.join(", ")));
    }
    lines.push(format!("Since {}. {}.", dated(&alert.first_bad), alert.confidence));
    if let Some(sentence) = event_in_words(event) {
        lines.push(sentence);
    }
    let commit_link = alert.commit().and_then(|commit| links.commit(&commit.id));
    let all_links = [links.page(&alert_file(alert)), commit_link.or_else(|| links.range(alert)), links.job()];
    Card {
        word: word.to_uppercase(),
        title: format!("{} {}", alert.id(), alert.headline()),
        lines,
        links: all_links.into_iter().flatten().collect(),
    }
}

/// The card of an alert as it stands.
pub fn current(alert: &Regression, links: &Links) -> Block {
    Block::Card(card(alert, &alert.state().to_string(), alert.last_event(), links))
}

/// The commit that brought the regression, or the `most` oldest of those that may have.
pub fn commits(alert: &Regression, most: usize) -> Vec<String> {
    let obstacle = match &alert.search.obstacle {
        Some(obstacle) => format!(" ({})", shortened(obstacle, MAX_REASON_CHARS)),
        None => String::new(),
    };
    match &alert.search.suspects[..] {
        [] => vec![format!("It came {}{obstacle}.", between_nights(alert))],
        [only] if alert.commit().is_some() => vec![only.to_string()],
        [only] => vec![format!("The only commit between the two nights is {only}{obstacle}.")],
        all => {
            let mut lines = vec![format!("One of {}{obstacle}:", count(all.len(), "commit"))];
            lines.extend(all.iter().take(most).map(Commit::to_string));
            if all.len() > most {
                lines.push(format!("and {} more", all.len() - most));
            }
            lines
        }
    }
}

/// Such as "between v1 and v2".
pub fn between_nights(alert: &Regression) -> String {
    let good = &alert.last_good;
    let bad = &alert.first_bad;
    if good.label == bad.label {
        format!(
            "between two nights of {}, {} and {}",
            bad.label,
            good.date.strftime("%F %R"),
            bad.date.strftime("%F %R")
        )
    } else {
        format!("between {} and {}", good.label, bad.label)
    }
}

pub fn dated(night: &NightRef) -> String {
    format!("{} ({})", night.date.strftime("%F"), night.label)
}

/// Who changed the state, when and why, unless the event only opened the alert.
pub fn event_in_words(event: &Event) -> Option<String> {
    let verb = match event.state {
        State::Open if event.by.is_none() => return None,
        State::Open => "Opened again",
        State::Acknowledged => "Acknowledged",
        State::Accepted => "Accepted",
        State::Recovered => "Recovered",
        State::Cleared => "Cleared",
    };
    let when = match (&event.by, &event.night) {
        (Some(by), _) => format!("by {} on {}", shortened(by, MAX_NAME_CHARS), event.at.strftime("%F")),
        (None, Some(night)) => format!("on {}", dated(night)),
        (None, None) => format!("on {}", event.at.strftime("%F")),
    };
    Some(match &event.reason {
        Some(reason) => format!("{verb} {when}: {}.", shortened(reason, MAX_REASON_CHARS)),
        None => format!("{verb} {when}."),
    })
}
