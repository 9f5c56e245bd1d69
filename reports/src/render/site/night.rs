//! The pages of nights. Only the newest is made from records, so that a year of them is quick to write.

use formats::tell;
use jiff::Timestamp;

use super::{Site, file_of, header, home};
use crate::charts;
use crate::compare::{Curves, Side};
use crate::history::{Night, Series, Track};
use crate::render::blocks::{Block, Detail, Link};
use crate::render::links::night_file;
use crate::render::{alerts, check};
use crate::text::number;

impl Site<'_> {
    /// `nights` are oldest first, and the table has the newest first.
    pub(super) fn list_of_nights(&self, nights: &[&Night]) -> Block {
        let row = |night: &&Night| {
            let changed = self
                .check
                .alerts
                .iter()
                .flat_map(|alert| alert.events.iter().map(move |event| (alert, event)));
            let news =
                changed.filter(|(_, event)| event.night.as_ref().is_some_and(|own| own.key == night.key));
            let news: Vec<_> = news.map(|(alert, event)| format!("{} {}", alert.id(), event.state)).collect();
            (
                night_file(&night.reference()),
                vec![night.date.strftime("%F %R").to_string(), night.label.clone(), news.join(", ")],
            )
        };
        Block::LinkedTable(
            header(["Date (UTC)", "Version", "Alerts"]),
            nights.iter().rev().map(row).collect(),
        )
    }

    /// The runs of a suite that failed or never ended, since this time. They may have left no night to list.
    pub(super) fn failed_jobs(&self, since: Timestamp) -> Vec<Block> {
        let mut lines = Vec::new();
        for job in self.check.suite_runs.iter().filter(|job| job.started_at >= since) {
            let when = job.started_at.strftime("%F %R");
            lines.extend(job.problems().iter().map(|problem| format!("{when}, {}: {problem}", job.label)));
        }
        if lines.is_empty() {
            Vec::new()
        } else {
            vec![Block::Heading("Jobs that failed".into()), Block::List(lines)]
        }
    }

    /// The page of the night at `place` among all `nights`.
    pub(super) fn night(&self, nights: &[&Night], place: usize) -> Vec<Block> {
        let night = nights[place];
        let mut blocks =
            vec![home(), Block::Title(format!("The night of {}", alerts::dated(&night.reference())))];
        let neighbours =
            [("← The night before", place.checked_sub(1)), ("The night after →", Some(place + 1))];
        let neighbours = neighbours
            .into_iter()
            .filter_map(|(text, place)| Some(Link::new(text, night_file(&nights.get(place?)?.reference()))));
        blocks.extend(
            night.commit.iter().filter_map(|id| self.links.commit(id)).chain(neighbours).map(Block::Link),
        );
        for alert in &self.check.alerts {
            let own = alert
                .events
                .iter()
                .filter(|event| event.night.as_ref().is_some_and(|own| own.key == night.key));
            blocks.extend(
                own.map(|event| {
                    Block::Card(alerts::card(alert, &event.state.to_string(), event, &self.links))
                }),
            );
        }
        let is_tonights =
            |date| date <= night.date && nights[..place].last().is_none_or(|before| before.date < date);
        blocks.push(Block::List(
            self.history
                .annotations
                .iter()
                .filter(|note| is_tonights(note.date))
                .map(|note| note.text.clone())
                .collect(),
        ));
        for track in &self.history.tracks {
            if let Some(&own) = track.places.get(&night.key) {
                let heading = format!("{}: {}", track.marked_name(), self.outcome(track, &track.nights[own]));
                blocks.extend([Block::Heading(heading), beside_the_night_before(track, own)]);
            }
        }
        blocks
    }

    pub(super) fn latest(&self) -> Vec<Block> {
        let mut blocks = check::blocks(self.check, Detail::Charts, &self.links);
        blocks.insert(1, home());
        if self.check.last_good.is_none() {
            blocks.extend(self.alone());
        }
        blocks
    }

    /// A night that has nothing to be compared with.
    fn alone(&self) -> Vec<Block> {
        let check = self.check;
        let Side { runs: data, warnings, unreadable, .. } =
            Side::read(check.night.label.clone(), &check.runs);
        warnings.iter().chain(&unreadable).for_each(|warning| tell!("warning: {warning}"));
        let (mut all_curves, mut blocks) = (Vec::new(), Vec::new());
        for track in &check.history.tracks {
            let runs: Vec<_> = data.iter().filter(|data| track.contains(&data.run)).collect();
            if runs.is_empty() {
                continue;
            }
            let curves = Curves::of(&runs);
            blocks.push(Block::Heading(format!("Scenario: {}", track.heading())));
            blocks.push(Block::Charts(charts::of_scenario(&[(&check.night.label, &curves)])));
            let (titles, mut rows) = self.figures_by_night(track);
            rows.truncate(1);
            blocks.push(Block::LinkedTable(titles, rows));
            all_curves.push(curves);
        }
        let sweeps = Block::Charts(charts::sweeps(&[(&check.night.label, all_curves.iter().collect())]));
        [sweeps].into_iter().chain(blocks).collect()
    }
}

fn beside_the_night_before(track: &Track, place: usize) -> Block {
    let row = |series: &Series| {
        let (before, value) =
            (place.checked_sub(1).and_then(|place| series.value_at(place)), series.value_at(place)?);
        let change = before
            .filter(|&before| before > 0.0)
            .map(|before| format!("{:+.1}%", 100.0 * (value / before - 1.0)));
        let unit = series.metric.unit;
        let before = before.map_or("-".into(), |before| number(before, unit));
        Some((
            file_of(track),
            vec![series.metric.heading(), before, number(value, unit), change.unwrap_or("-".into())],
        ))
    };
    let before = place
        .checked_sub(1)
        .map_or("No earlier night".into(), |place| alerts::dated(&track.nights[place].reference()));
    Block::LinkedTable(
        header(["Metric", &before, "This night", "Change"]),
        track.charted().filter_map(row).collect(),
    )
}
