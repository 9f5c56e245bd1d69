//! The first page: what is broken, since when, by how much and by which commit, and then every scenario.

use formats::pattern;
use jiff::Timestamp;

use super::{LATEST, NIGHTS, Site, file_of, header};
use crate::charts::{Chart, Room};
use crate::history::{Night, Track};
use crate::nightly::{Regression, State, state_of_change};
use crate::render::blocks::{Block, Link};
use crate::render::links::alert_file;
use crate::render::{alerts, check, history};
use crate::text::count;

const LISTED_NIGHTS: usize = 7;
/// The charts of so many scenarios fit one row, and need no list.
const MAX_UNLISTED_SCENARIOS: usize = 3;

/// A key by which "2 req/s" comes before "10 req/s".
fn natural_order(name: &str) -> String {
    pattern!(r"\d+").replace_all(name, |digits: &regex::Captures| format!("{:0>20}", &digits[0])).into_owned()
}

impl Site<'_> {
    pub(super) fn index(&self, nights: &[&Night]) -> Vec<Block> {
        let check::Answer { word, sentence } = check::answer(self.check);
        let (open, tonight) = (
            self.check.alerts.iter().filter(|alert| alert.state() == State::Open).count(),
            alerts::dated(&self.check.night),
        );
        // The cards say the rest.
        let sentence = if open > 0 {
            format!("{} on {tonight}", count(open, "open alert"))
        } else {
            format!("{sentence}. This is the night of {tonight}")
        };
        let mut blocks =
            Vec::from_iter(self.check.staleness().map(|stale| Block::Answer("STOPPED".into(), stale)));
        blocks.push(Block::Answer(word, sentence));
        blocks.extend(check::cards(self.check, &self.links));
        for alert in self.check.unsaved_alerts() {
            blocks.push(Block::Paragraph(format!(
                "{} is not in the store yet. Run report check to record it, before you acknowledge or accept it.",
                alert.id()
            )));
        }
        blocks.extend(check::remarks(self.check, &self.links));

        let mut tracks: Vec<_> = self.history.tracks.iter().map(AsRef::as_ref).collect();
        tracks.sort_by_cached_key(|track| (self.is_calm(track), natural_order(&track.name)));
        if tracks.len() > MAX_UNLISTED_SCENARIOS {
            blocks.push(self.list_of_scenarios(&tracks));
        }
        blocks.push(Block::Charts(tracks.iter().filter_map(|track| self.tile(track)).collect()));
        let recent = &nights[nights.len().saturating_sub(LISTED_NIGHTS)..];
        blocks.extend([
            Block::Link(Link::new("The newest night in detail →", LATEST)),
            Block::Title("Nights".into()),
            self.list_of_nights(recent),
            Block::Link(Link::new(&format!("All {} →", count(nights.len(), "night")), NIGHTS)),
        ]);
        blocks.extend(self.failed_jobs(if recent.len() < nights.len() {
            recent[0].date
        } else {
            Timestamp::MIN
        }));
        if !self.check.alerts.is_empty() {
            blocks.extend([Block::Title("Alerts".into()), self.list_of_alerts()]);
        }
        blocks.push(Block::List(self.history.warnings.clone()));
        blocks
    }

    /// What became of a scenario on the newest night.
    fn newest_outcome(&self, track: &Track) -> &'static str {
        match track.nights.last() {
            Some(night) if self.check.judged(&night.reference()) => self.outcome(track, night),
            _ => "not run",
        }
    }

    fn is_calm(&self, track: &Track) -> bool {
        !["slower", "not passed"].contains(&self.newest_outcome(track))
    }

    fn list_of_scenarios(&self, tracks: &[&Track]) -> Block {
        let row = |track: &&Track| {
            let last = track.nights.last().map_or(String::new(), |night| alerts::dated(&night.reference()));
            (file_of(track), vec![track.marked_name(), self.newest_outcome(track).into(), last])
        };
        Block::LinkedTable(header(["Scenario", "Verdict", "Last night"]), tracks.iter().map(row).collect())
    }

    /// A scenario's chart of the metric that leads its newest unresolved alert, or else of the one that moved last.
    fn tile(&self, track: &Track) -> Option<Chart> {
        let unresolved: Vec<_> = self
            .check
            .alerts
            .iter()
            .filter(|alert| alert.is_unresolved() && alert.touches(&track.id))
            .collect();
        let effects = unresolved
            .iter()
            .rev()
            .flat_map(|alert| &alert.effects)
            .filter(|effect| effect.track == track.id);
        let alerted = effects
            .filter_map(|effect| track.charted().find(|series| series.metric.name == effect.metric))
            .next();
        let moved = track.changes().max_by_key(|(_, change)| {
            let is_open = state_of_change(change, &self.check.alerts) == Some(State::Open);
            (is_open, change.night, change.percent().abs() as u64)
        });
        let series = alerted.or(moved.map(|(series, _)| series)).or(track.series.first())?;
        let ids: String = unresolved.iter().map(|alert| format!(" · {}", alert.id())).collect();
        let title = format!("{}: {}{ids}", track.marked_name(), series.metric.heading());
        Some(Chart {
            title,
            link: Some(file_of(track)),
            ..history::chart(self.history, track, series, &self.links, Room::Tile)
        })
    }

    fn list_of_alerts(&self) -> Block {
        let row = |alert: &Regression| {
            let commit = alert.commit().map_or("-".into(), ToString::to_string);
            let since = alert.first_bad.date.strftime("%F").to_string();
            (alert_file(alert), vec![alert.id(), alert.state().to_string(), since, alert.headline(), commit])
        };
        Block::LinkedTable(
            header(["Alert", "Verdict", "Since", "Regression", "Commit"]),
            self.check.alerts.iter().rev().map(row).collect(),
        )
    }
}
