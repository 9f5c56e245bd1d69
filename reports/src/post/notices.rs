//! Sends each change of state once to each channel. The store remembers what was sent, so a notice that could not be
//! delivered goes out with the next check.

use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use runs::Store;
use serde::Serialize;

use super::{Destinations, Outcomes, Thread, conclude, http, slack};
use crate::nightly::{ALERTS_FOLDER, Check, read_alerts, update_alert};
use crate::render::{self, Block, Links, Notice};
use crate::store::{read_json, write_json};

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
        let _turn = self.wait_for_turn(store);
        let mut outcomes = self.post_table(&render::check_blocks(check, links), Thread::comment);
        for channel in self.channels() {
            channel.send_events(store, links, &mut outcomes)?;
            channel.send_job_state(store, check, links, &mut outcomes)?;
        }
        conclude(outcomes)
    }

    /// Sends the changes of alerts that the channels have not had yet.
    pub fn notify(&self, store: &Store, links: &Links) -> Result<()> {
        let _turn = self.wait_for_turn(store);
        let mut outcomes = Vec::new();
        for channel in self.channels() {
            channel.send_events(store, links, &mut outcomes)?;
        }
        conclude(outcomes)
    }

    /// Keeps other commands from posting while the result lives, since each would send the same news. This is not the
    /// store's lock, so a slow channel delays no check. A store that cannot be locked still gets its notices.
    fn wait_for_turn(&self, store: &Store) -> Option<File> {
        if self.channels().is_empty() {
            return None;
        }
        let path = store.root().join(ALERTS_FOLDER);
        fs::create_dir_all(&path).ok()?;
        let folder = File::open(path).ok()?;
        folder.lock().ok()?;
        Some(folder)
    }

    fn channels(&self) -> Vec<Channel<'_>> {
        let mut channels = Vec::new();
        if let Some((thread, key)) = self.github {
            channels.push(Channel::GitHub(thread, key));
        }
        if self.slack {
            channels.push(Channel::Slack);
        }
        if let Some(url) = self.webhook {
            channels.push(Channel::Webhook(url));
        }
        channels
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
        let alerts = read_alerts(store)?;
        let oldest = Timestamp::now() - NEWS_FOR;
        let mut unsent = Vec::new();
        for alert in &alerts {
            for (place, event) in alert.events.iter().enumerate() {
                if event.at > oldest && !event.sent_to.iter().any(|name| name == self.name()) {
                    unsent.push((alert, place));
                }
            }
        }
        unsent.sort_by_key(|&(alert, place)| alert.events[place].at);
        for (alert, place) in unsent {
            if !self.send(Notice::for_event(alert, place, links), outcomes) {
                break;
            }
            update_alert(store, alert.number, |alert| alert.events[place].sent_to.push(self.name().into()))?;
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
        let path = store.root().join(ALERTS_FOLDER).join(TOLD_OF_FAILURE);
        let mut told: Vec<String> = if path.exists() { read_json(&path)? } else { Vec::new() };
        let was_told = told.iter().any(|name| name == self.name());
        let fails = !check.problems().is_empty();
        if fails == was_told || !self.send(Notice::for_job(check, links), outcomes) {
            return Ok(());
        }
        if fails {
            told.push(self.name().into());
        } else {
            told.retain(|name| name != self.name());
        }
        write_json(&path, &told)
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
fn call_webhook(url: &str, json: &impl Serialize) -> Result<String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("its address is no URL; write it like https://example.com/hook")?;
    let client = http::client(&url)?;
    let answer = http::with_retries(|| http::send(client.post(url.clone()).json(json)))?;
    ensure!(answer.status.is_success(), "it answered {}; check --webhook", answer.status);
    Ok("Posted to the webhook.".into())
}
