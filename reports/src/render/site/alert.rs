//! One alert's page: its effects, its commits, what has been said of it, and the two nights compared.

use super::{Site, file_of, header, home};
use crate::charts::{Chart, Room};
use crate::compare::{Diff, Options, Side};
use crate::nightly::{Effect, NightRef, Regression};
use crate::render::blocks::{Block, Detail};
use crate::render::document;
use crate::render::{alerts, causes, history};
use crate::text::{distinct, distinct_by, number};

impl Site<'_> {
    pub(super) fn alert(&self, alert: &Regression) -> Vec<Block> {
        let chart = |effect: &Effect| {
            let track = self.history.track(&effect.track)?;
            let series = track
                .series
                .iter()
                .chain(&track.ungated)
                .find(|series| series.metric.name == effect.metric)?;
            let chart = history::chart(self.history, track, series, &self.links, Room::Tile);
            Some(Chart {
                title: format!("{}: {}", track.marked_name(), chart.title),
                link: Some(file_of(track)),
                ..chart
            })
        };
        let leads = distinct_by(&alert.effects, |&effect| &effect.track);
        let row = |effect: &Effect| {
            let gone = effect.recovered_at.map_or("-".into(), |date| date.strftime("%F").to_string());
            let metric = effect.metric();
            let unit = metric.unit;
            let change = effect.change_percent().map_or("-".into(), |percent| format!("{percent:+.1}%"));
            vec![
                format!("{}: {}", effect.scenario, metric.heading()),
                change,
                number(effect.before, unit),
                number(effect.after, unit),
                gone,
            ]
        };
        let opening = format!("Opened on {}.", alerts::dated(&alert.seen));
        let mut blocks = vec![
            alerts::current(alert, &self.links.without_site()),
            home(),
            Block::Charts(leads.into_iter().filter_map(chart).collect()),
            Block::Table(
                header(["Effect", "Change", "Before", "After", "Gone since"]),
                alert.effects.iter().map(row).collect(),
            ),
            Block::Heading("The commit".into()),
            Block::List(alerts::commits(alert, usize::MAX)),
            Block::Heading("Events".into()),
            Block::List(
                [opening].into_iter().chain(alert.events.iter().filter_map(alerts::event_in_words)).collect(),
            ),
        ];
        blocks.extend(alert.explanation.iter().flat_map(|found| causes::details(found, "Causes".into())));
        if let Some(diff) = self.comparison(alert) {
            let title = format!("{} against {}", alert.seen.label, alert.last_good.label);
            blocks.push(Block::Folded(title, document::figures(&diff, Detail::Charts)));
        }
        blocks
    }

    /// There is none once either night has been deleted.
    fn comparison(&self, alert: &Regression) -> Option<Diff> {
        let tracks = distinct(alert.effects.iter().map(|effect| &effect.track));
        let side = |night: &NightRef| {
            let nights = tracks
                .iter()
                .filter_map(|id| self.history.track(id)?.nights.iter().find(|own| own.key == night.key));
            let ids: Vec<_> = nights.flat_map(|own| &own.runs).collect();
            Side::read(night.label.clone(), self.stored.iter().filter(|one| ids.contains(&&one.run.id)))
        };
        let options = Options { history: self.history.clone(), ..Options::default() };
        Diff::of(&side(&alert.last_good), &[side(&alert.seen)], &options).ok()
    }
}
