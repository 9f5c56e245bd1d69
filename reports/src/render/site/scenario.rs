//! One scenario's page: each metric over time, and all its nights as a table.

use super::{Site, header, home};
use crate::history::{Night, Track};
use crate::render::blocks::{Block, Detail};
use crate::render::links::night_file;
use crate::render::{alerts, history};
use crate::text::{count, number};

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
        let (titles, rows) = self.figures_by_night(track);
        blocks.extend([
            Block::Heading(format!("All {}", count(track.nights.len(), "night"))),
            Block::Paragraph(
                "Tick any nights to set them side by side. `report diff` judges two of them.".into(),
            ),
            Block::PickableTable(titles, rows),
        ]);
        blocks
    }

    /// The header, and the figures of each night after the name of its page. The newest is first.
    pub(super) fn figures_by_night(&self, track: &Track) -> (Vec<String>, Vec<(String, Vec<String>)>) {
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
        titles.extend(track.charted().map(|series| series.metric.heading()));
        (titles, track.nights.iter().enumerate().rev().map(row).collect())
    }
}
