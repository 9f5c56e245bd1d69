//! One piece of news, as people and programs get it.

use serde_json::{Value, json};

use super::blocks::Card;
use super::links::{INDEX, Links, alert_file};
use super::{alerts, check};
use crate::nightly::Check;
use crate::nightly::alerts::Regression;
use crate::text::shortened;

/// A notice has room for this many of a night's failures, each of this length.
const LISTED_FAILURES: usize = 3;
const MAX_FAILURE_CHARS: usize = 300;

pub struct Notice {
    /// Tells it from every other notice.
    pub key: String,
    pub card: Card,
    pub json: Value,
}

impl Notice {
    /// The notice of the event at `place` among an alert's.
    pub fn of_event(alert: &Regression, place: usize, links: &Links) -> Self {
        let event = &alert.events[place];
        let word = if place == 0 { "new".into() } else { event.state.to_string() };
        let mut json = alerts::event_json(event);
        json["event"] = "alert".into();
        json["previous_state"] = json!(alert.events[..place].last().map(|before| before.state));
        json["url"] = json!(links.page(&alert_file(alert)).map(|link| link.address));
        json["alert"] = alerts::json(alert);
        Self {
            key: format!("{} {place} {}", alert.id(), event.at),
            card: alerts::card(alert, &word, event, links),
            json,
        }
    }

    /// The notice that the job has begun to fail for a reason other than an alert, or that it works again.
    pub fn of_job(night: &Check, links: &Links) -> Self {
        let problems: Vec<_> =
            night.failures.iter().cloned().chain(night.gaps.iter().map(ToString::to_string)).collect();
        let (word, what) = if problems.is_empty() {
            ("ok", "was measured and judged in full again")
        } else {
            ("failed", "has a failure, or was not fully judged")
        };
        let page = links.page(INDEX);
        let json = json!({
            "event": "job",
            "state": word,
            "label": night.night.label,
            "headline": check::answer(night).1,
            "problems": problems,
            "url": page.as_ref().map(|link| &link.address),
        });
        let card = Card {
            word: word.to_uppercase(),
            title: format!("The night of {} {what}", alerts::dated(&night.night)),
            lines: problems
                .iter()
                .take(LISTED_FAILURES)
                .map(|problem| shortened(problem, MAX_FAILURE_CHARS))
                .collect(),
            links: page.into_iter().chain(links.job()).collect(),
        };
        Self { key: format!("job {word} {}", night.night.key), card, json }
    }
}
