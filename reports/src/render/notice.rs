//! One piece of news, as people and programs get it.

use serde::Serialize;

use super::blocks::Card;
use super::json::{AlertJson, EventJson};
use super::links::{INDEX, Links, alert_file};
use super::{alerts, check};
use crate::nightly::{Check, Regression, State};
use crate::text::shortened;

/// A notice has room for this many of a night's problems.
const LISTED_PROBLEMS: usize = 3;
const MAX_PROBLEM_CHARS: usize = 300;

pub struct Notice<'a> {
    /// Tells it from every other notice.
    pub key: String,
    pub card: Card,
    pub json: NoticeJson<'a>,
}

/// What a webhook gets.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum NoticeJson<'a> {
    Alert {
        #[serde(flatten)]
        change: EventJson<'a>,
        previous_state: Option<State>,
        url: Option<String>,
        alert: Box<AlertJson<'a>>,
    },
    Job {
        state: &'static str,
        label: &'a str,
        headline: String,
        problems: Vec<String>,
        url: Option<String>,
    },
}

impl<'a> Notice<'a> {
    /// The notice of the event at `place` among an alert's.
    pub fn for_event(alert: &'a Regression, place: usize, links: &Links) -> Self {
        let event = &alert.events[place];
        let word = if place == 0 { "new".into() } else { event.state.to_string() };
        Self {
            key: format!("{} {place} {}", alert.id(), event.at),
            card: alerts::card(alert, &word, event, links),
            json: NoticeJson::Alert {
                change: EventJson::new(event),
                previous_state: alert.events[..place].last().map(|before| before.state),
                url: links.page(&alert_file(alert)).map(|link| link.address),
                alert: Box::new(AlertJson::new(alert)),
            },
        }
    }

    /// The notice that the job has begun to fail for a reason other than an alert, or that it works again.
    pub fn for_job(night: &'a Check, links: &Links) -> Self {
        let problems = night.problems();
        let state = if problems.is_empty() { "ok" } else { "failed" };
        let what = if problems.is_empty() {
            "was measured and judged in full again"
        } else {
            "has a failure, or was not fully judged"
        };
        let page = links.page(INDEX);
        let url = page.as_ref().map(|link| link.address.clone());
        let listed = problems.iter().take(LISTED_PROBLEMS);
        let card = Card {
            word: state.to_uppercase(),
            title: format!("The night of {} {what}", alerts::dated(&night.night)),
            lines: listed.map(|problem| shortened(problem, MAX_PROBLEM_CHARS)).collect(),
            links: [page, links.job()].into_iter().flatten().collect(),
        };
        let headline = check::answer(night).sentence;
        Self {
            key: format!("job {state} {}", night.night.key),
            card,
            json: NoticeJson::Job { state, label: &night.night.label, headline, problems, url },
        }
    }
}
