//! Sends each change of state once to each channel. The store remembers what was sent, so a notice that could not be
//! delivered goes out with the next check.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use runs::Store;

use super::{Destinations, Outcomes, Thread, conclude, http, slack};
use crate::nightly::Check;
use crate::nightly::alerts::{self, read_json, write_json};
use crate::render::{self, Block, Links, Notice};

/// A channel that is added later does not get older news than this.
const NEWS_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Lists the channels that were told that the job fails, and not yet that it works again.
const TOLD_OF_FAILURE: &str = "told-of-failure.json";

#[derive(Clone, Copy)]
enum Channel<'a> {
    GitHub(&'a Thread, &'a str),
    Slack,
    Webhook(&'a str),
}

impl Destinations<'_> {
    /// Posts a night's table where that notifies nobody, and then its news.
    pub fn post_night(&self, store: &Store, check: &Check, links: &Links) -> Result<()> {
        let mut outcomes = self.post_table(&render::check_blocks(check, links), Thread::comment);
        for channel in self.channels() {
            channel.send_events(store, links, &mut outcomes)?;
            channel.send_job_state(store, check, links, &mut outcomes)?;
        }
        conclude(outcomes)
    }

    /// Sends the changes of alerts that the channels have not had yet.
    pub fn notify(&self, store: &Store, links: &Links) -> Result<()> {
        let mut outcomes = Vec::new();
        self.channels().try_for_each(|channel| channel.send_events(store, links, &mut outcomes))?;
        conclude(outcomes)
    }

    fn channels(&self) -> impl Iterator<Item = Channel<'_>> {
        let github = self.github.map(|(thread, key)| Channel::GitHub(thread, key));
        [github, self.slack.then_some(Channel::Slack), self.webhook.map(Channel::Webhook)]
            .into_iter()
            .flatten()
    }
}

impl Channel<'_> {
    /// The store keeps these names.
    fn name(self) -> &'static str {
        match self {
            Self::GitHub(..) => "GitHub",
            Self::Slack => "Slack",
            Self::Webhook(_) => "webhook",
        }
    }

    /// It stops at the first notice that fails, so that they stay in order.
    fn send_events(self, store: &Store, links: &Links, outcomes: &mut Outcomes) -> Result<()> {
        let (all, oldest) = (alerts::read_all(store)?, Timestamp::now() - NEWS_FOR);
        let mut events: Vec<_> = all
            .iter()
            .flat_map(|alert| alert.events.iter().enumerate().map(move |event| (alert, event)))
            .collect();
        events.retain(|(_, (_, event))| {
            event.at > oldest && !event.sent_to.iter().any(|name| name == self.name())
        });
        events.sort_by_key(|(_, (_, event))| event.at);
        for (alert, (place, _)) in events {
            if !self.send(Notice::of_event(alert, place, links), outcomes) {
                break;
            }
            alerts::update(store, alert.number, |alert| {
                alert.events[place].sent_to.push(self.name().into())
            })?;
        }
        Ok(())
    }

    fn send_job_state(
        self,
        store: &Store,
        check: &Check,
        links: &Links,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        let path = store.root().join(alerts::FOLDER).join(TOLD_OF_FAILURE);
        let mut told: Vec<String> = if path.exists() { read_json(&path)? } else { Vec::new() };
        let fails = !check.failures.is_empty() || !check.gaps.is_empty();
        if fails != told.iter().any(|name| name == self.name())
            && self.send(Notice::of_job(check, links), outcomes)
        {
            told.retain(|name| name != self.name());
            told.extend(fails.then(|| self.name().into()));
            write_json(&path, &told)?;
        }
        Ok(())
    }

    /// Returns whether the notice was delivered.
    fn send(self, Notice { key, card, json }: Notice, outcomes: &mut Outcomes) -> bool {
        let blocks = [Block::Card(card)];
        let outcome = match self {
            // A comment with a key of its own is a new one, which notifies whoever follows the thread.
            Self::GitHub(thread, job) => thread.comment(&format!("{job} {key}"), &render::markdown(&blocks)),
            Self::Slack => slack::post(&blocks),
            Self::Webhook(url) => call_webhook(url, &json),
        };
        let was_delivered = outcome.is_ok();
        outcomes.push((self.name(), outcome));
        was_delivered
    }
}

/// A webhook's address is often its secret, so no message repeats it or what it answered.
fn call_webhook(url: &str, json: &serde_json::Value) -> Result<String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("its address is no URL; write it like https://example.com/hook")?;
    let client = http::client(&url)?;
    let answer = http::with_retries(|| http::send(client.post(url.clone()).json(json)))?;
    ensure!(answer.status.is_success(), "it answered {}; check --webhook", answer.status);
    Ok("Posted to the webhook.".into())
}
