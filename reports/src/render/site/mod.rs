//! A store as linked pages: what is broken now, and a lasting page for each scenario, night and alert.

mod alert;
mod index;
mod night;
mod scenario;

use anyhow::Result;
use jiff::Timestamp;
use runs::StoredRun;

use super::blocks::{Block, Link};
use super::html;
use super::links::{INDEX, Links, alert_file, night_file};
use crate::history::{History, Night, Track};
use crate::nightly::{Check, State};

const LATEST: &str = "latest.html";
const NIGHTS: &str = "nights.html";

/// What the pages are made from.
pub struct Site<'a> {
    pub check: &'a Check,
    pub history: &'a History,
    pub stored: &'a [StoredRun],
    pub links: Links,
}

impl Site<'_> {
    /// Hands each page's name and content to `write`, the index first. No name holds anything that a user chose.
    pub fn write(&self, mut write: impl FnMut(&str, String) -> Result<()>) -> Result<()> {
        let mut page = |file: &str, title: &str, blocks: Vec<Block>| write(file, html::page(title, &blocks)?);
        let nights = self.history.nights();
        page(INDEX, "Performance", self.index(&nights))?;
        page(LATEST, &self.check.night.label, self.latest())?;
        let mut all_nights = vec![home(), Block::Title("All nights".into())];
        all_nights.extend(self.failed_jobs(Timestamp::MIN));
        all_nights.push(self.list_of_nights(&nights));
        page(NIGHTS, "All nights", all_nights)?;
        for track in &self.history.tracks {
            page(&file_of(track), &track.name, self.scenario(track))?;
        }
        for (place, night) in nights.iter().enumerate() {
            page(&night_file(&night.reference()), &night.label, self.night(&nights, place))?;
        }
        self.check
            .alerts
            .iter()
            .try_for_each(|alert| page(&alert_file(alert), &alert.id(), self.alert(alert)))
    }

    /// What became of one scenario's `night`, in a word or two.
    fn outcome(&self, track: &Track, night: &Night) -> &'static str {
        let mut present =
            self.check.alerts.iter().filter(|alert| alert.was_present_on(&track.id, &night.key, night.date));
        if present.any(|alert| alert.state() != State::Accepted) {
            return "slower";
        }
        if night.accepted || track.raised_alert(night) {
            return "accepted";
        }
        match &night.checked {
            Some(checked) if !checked.alike_in.is_empty() => "cleared",
            Some(checked) if checked.passed => "good",
            Some(_) => "not passed",
            None => "-",
        }
    }
}

fn file_of(track: &Track) -> String {
    format!("scenario-{}.html", track.id)
}

fn home() -> Block {
    Block::Link(Link::new("← All scenarios", INDEX))
}

fn header<const N: usize>(titles: [&str; N]) -> Vec<String> {
    titles.map(String::from).into()
}
