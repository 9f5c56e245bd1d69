//! One scenario's page: each metric over time, and its last nights as a table.

use super::{Site, header, home};
use crate::history::{Night, Track};
use crate::render::blocks::{Block, Detail};
use crate::render::links::night_file;
use crate::render::{alerts, history};
use crate::text::{count, number};

/// `report export` has them all.
const LISTED_NIGHTS: usize = 60;

impl Site<'_> {
    pub(super) fn scenario(&self, track: &Track) -> Vec<Block> {
        let unresolved =
            self.check.alerts.iter().rev().filter(|alert| alert.is_unresolved() && alert.touches(&track.id));
        let mut blocks: Vec<_> = unresolved.map(|alert| alerts::current(alert, &self.links)).collect();
        if blocks.is_empty() {
            blocks.push(history::answer(
                &track.changes().map(|(series, change)| (track, series, change)).collect::<Vec<_>>(),
                &self.check.alerts,
            ));
        }
        blocks.extend([home(), Block::Title(track.heading())]);
        blocks.extend(history::track_blocks(
            self.history,
            track,
            &self.check.alerts,
            Detail::Charts,
            &self.links,
        ));
        let listed = track.nights.len().min(LISTED_NIGHTS);
        blocks.extend([
            Block::Heading(format!("The last {}", count(listed, "night"))),
            self.figures_by_night(track, listed),
        ]);
        blocks
    }

    /// The figures of the `most` last nights, the newest first.
    pub(super) fn figures_by_night(&self, track: &Track, most: usize) -> Block {
        let row = |(place, night): (usize, &Night)| {
            let figures = track.charted().map(|series| {
                series.value_at(place).map_or("-".into(), |value| number(value, series.metric.unit))
            });
            let about = [
                night.label.clone(),
                night.date.strftime("%F %R").to_string(),
                self.outcome(track, night).into(),
            ];
            (night_file(&night.reference()), about.into_iter().chain(figures).collect())
        };
        let mut titles = header(["Version", "Date (UTC)", "Verdict"]);
        titles.extend(
            track.charted().map(|series| format!("{} ({})", series.metric.title, series.metric.unit)),
        );
        Block::LinkedTable(titles, track.nights.iter().enumerate().rev().take(most).map(row).collect())
    }
}
