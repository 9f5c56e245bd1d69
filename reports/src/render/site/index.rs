//! The first page: what is broken, since when, by how much and by which commit, and then every scenario.

use super::{LATEST, NIGHTS, Site, file_of, header};
use crate::charts::Chart;
use crate::history::{Night, Track};
use crate::nightly::{Regression, State, state_of_change};
use crate::render::blocks::{Block, Link};
use crate::render::links::alert_file;
use crate::render::{alerts, check, history};
use crate::text::count;

const LISTED_NIGHTS: usize = 7;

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
            format!("{sentence}. The night of {tonight}")
        };
        let mut blocks = vec![Block::Answer(word, sentence)];
        blocks.extend(check::cards(self.check, &self.links));
        blocks.push(Block::Charts(self.history.tracks.iter().filter_map(|track| self.tile(track)).collect()));
        blocks.extend(check::remarks(self.check));
        blocks.extend([
            Block::Link(Link::new("The newest night in detail →", LATEST)),
            Block::Title("Nights".into()),
            self.list_of_nights(&nights[nights.len().saturating_sub(LISTED_NIGHTS)..]),
            Block::Link(Link::new(&format!("All {} →", count(nights.len(), "night")), NIGHTS)),
        ]);
        if !self.check.alerts.is_empty() {
            blocks.extend([Block::Title("Alerts".into()), self.list_of_alerts()]);
        }
        blocks.push(Block::List(self.history.warnings.clone()));
        blocks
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
        let title = format!("{}: {} ({}){ids}", track.marked_name(), series.metric.title, series.metric.unit);
        Some(Chart {
            title,
            link: Some(file_of(track)),
            ..history::chart(self.history, track, series, &self.links)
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
