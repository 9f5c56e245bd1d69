//! A history, for people.

use super::blocks::{Block, Detail};
use super::links::{Links, night_file};
use crate::charts::{self, Chart, Room};
use crate::history::{Cause, ChangePoint, History, Night, Series, Track};
use crate::nightly::{Regression, State, state_of_change};
use crate::text::{count, number, sparkline};

/// How many of the last nights a table's line of bars shows.
const SPARK_NIGHTS: usize = 24;

type Found<'a> = (&'a Track, &'a Series, &'a ChangePoint);

pub fn blocks(history: &History, alerts: &[Regression], detail: Detail) -> Vec<Block> {
    let mut blocks = vec![answer(&history.changes(), alerts)];
    for track in &history.tracks {
        blocks.push(Block::Heading(format!("Scenario: {}", track.heading())));
        blocks.extend(track_blocks(history, track, alerts, detail, &Links::default()));
    }
    if !history.warnings.is_empty() {
        blocks.push(Block::Heading("Warnings".into()));
        blocks.push(Block::List(history.warnings.clone()));
    }
    blocks
}

/// Names the regression that matters most: an open one before an acknowledged one, then the newest and largest.
pub fn answer(changes: &[Found], alerts: &[Regression]) -> Block {
    if changes.is_empty() {
        let sentence = "a new level shows only with two nights or more on each side of it";
        return Block::Answer("NO CHANGE SEEN".into(), sentence.into());
    }
    for (state, word) in [(State::Open, "SLOWER"), (State::Acknowledged, "ACKNOWLEDGED")] {
        let in_state = changes.iter().filter(|(_, _, change)| state_of_change(change, alerts) == Some(state));
        let worst = in_state.max_by_key(|(track, _, change)| {
            (track.nights[change.night].date, change.percent().abs() as u64)
        });
        if let Some(&found @ (track, _, _)) = worst {
            let mark = track.key.simulated.mark();
            return Block::Answer(
                word.into(),
                format!("{} In [{}]{mark}", sentence(found, alerts), track.name),
            );
        }
    }
    Block::Answer(
        "STEADY".into(),
        format!("no open regression among {}", count(changes.len(), "change point")),
    )
}

fn sentence((track, series, change): Found, alerts: &[Regression]) -> String {
    let night = &track.nights[change.night];
    let place = if change.is_creep() {
        format!("from {} to {}", dated(night), dated(&track.nights[change.settled]))
    } else if change.cause == Cause::Version {
        format!("in {}, after {}", dated(night), track.nights[change.previous].label)
    } else {
        format!("on {}, at {}", day(night), night.label)
    };
    let mut parts = vec![format!("{} {place}", change.in_words(&series.metric))];
    if change.cause == Cause::Environment {
        parts.push("something other than the version changed".into());
    }
    if let Some(remark) = change.remark {
        parts.push(remark.into());
    }
    if let Some(number) = change.alert {
        parts.push(format!("A-{number}"));
    }
    match state_of_change(change, alerts) {
        Some(State::Accepted) => parts.push("accepted".into()),
        Some(State::Recovered) => parts.push("since recovered".into()),
        _ => {}
    }
    parts.join("; ") + "."
}

fn day(night: &Night) -> String {
    night.date.strftime("%F").to_string()
}

fn dated(night: &Night) -> String {
    format!("{} ({})", night.label, day(night))
}

/// Such as "60 nights of 41 versions, from v1 (2024-07-01) to v41 (2024-08-29)."
fn extent(track: &Track) -> String {
    let first = dated(&track.nights[0]);
    let last = dated(&track.nights[track.nights.len() - 1]);
    format!(
        "{} of {}, from {first} to {last}.",
        count(track.nights.len(), "night"),
        count(track.versions(), "version")
    )
}

/// A metric's chart, in which each night leads to its commit, or else to its page.
pub fn chart(history: &History, track: &Track, series: &Series, links: &Links, room: Room) -> Chart {
    let link = |night: &Night| {
        let commit = night.commit.as_ref().and_then(|id| links.commit(id));
        Some(commit.or_else(|| links.page(&night_file(&night.reference())))?.address)
    };
    charts::history(track, series, &history.annotations, &link, room)
}

pub fn track_blocks(
    history: &History,
    track: &Track,
    alerts: &[Regression],
    detail: Detail,
    links: &Links,
) -> Vec<Block> {
    let mut changes: Vec<_> = track.changes().collect();
    changes.sort_by_key(|(_, change)| change.night);
    let mut lines = vec![extent(track)];
    for (series, change) in changes {
        lines.push(sentence((track, series, change), alerts));
    }
    for note in &history.annotations {
        lines.push(format!("Note of {}: {}", note.date.strftime("%F"), note.text));
    }
    let mut blocks = vec![Block::List(lines)];
    if let Some(charts) = detail.charts(|| {
        track.charted().map(|series| chart(history, track, series, links, Room::Scrolling)).collect()
    }) {
        blocks.push(charts);
    }
    blocks.push(table(track, detail));
    blocks
}

/// On a page, the charts take the place of the last column's bars.
fn table(track: &Track, detail: Detail) -> Block {
    let noise = track.noise_without(&[]);
    let mut header: Vec<String> = ["Metric", "First", "Latest", "Noise"].map(String::from).into();
    if detail == Detail::Text {
        header.push("Last nights".into());
    }
    let mut rows = Vec::new();
    for Series { metric, points, .. } in &track.series {
        let mut row = vec![
            metric.heading(),
            number(points[0].value, metric.unit),
            number(points[points.len() - 1].value, metric.unit),
            noise.get(&metric.name).map_or("-".into(), |noise| format!("{:.1}%", 100.0 * noise.spread)),
        ];
        if detail == Detail::Text {
            let recent = &points[points.len().saturating_sub(SPARK_NIGHTS)..];
            // Bars from zero would hide a change of a tenth, and bars from the least would inflate noise.
            let floor = 0.9 * recent.iter().map(|point| point.value).fold(f64::INFINITY, f64::min);
            row.push(sparkline(&recent.iter().map(|point| point.value - floor).collect::<Vec<_>>()));
        }
        rows.push(row);
    }
    Block::Table(header, rows)
}
