//! A history, for people and for programs.

use anyhow::Result;
use serde_json::{Value, json};

use super::blocks::{Block, Detail};
use super::links::{Links, night_file};
use crate::charts::{self, Chart};
use crate::history::{Cause, ChangePoint, History, Night, Series, State, Track};
use crate::text::{count, escape_csv_formula, number, sparkline};

/// How many of the last nights a table's line of bars shows.
const SPARK_NIGHTS: usize = 24;

type Found<'a> = (&'a Track, &'a Series, &'a ChangePoint);

pub fn of(history: &History, detail: Detail) -> Vec<Block> {
    let mut blocks = vec![answer(&history.changes())];
    for track in &history.tracks {
        blocks.push(Block::Heading(format!("Scenario: {}", track.heading())));
        blocks.extend(of_track(history, track, detail, &Links::default()));
    }
    if !history.warnings.is_empty() {
        blocks.extend([Block::Heading("Warnings".into()), Block::List(history.warnings.clone())]);
    }
    blocks
}

/// The loss that matters most: one that alerts before one that does not, then the newest and largest.
pub fn answer(changes: &[Found]) -> Block {
    let open = changes.iter().filter(|found| found.2.state == State::Open);
    let weight = |&&(track, _, change): &&Found| {
        (change.alerts(), track.nights[change.night].date, change.percent().abs() as u64)
    };
    let (word, sentence) = match open.max_by_key(weight) {
        Some(&found @ (track, _, change)) => {
            let word = if change.alerts() { "SLOWER" } else { "ENVIRONMENT" };
            let simulated = if track.key.simulated { " [simulated]" } else { "" };
            (word, format!("{} In [{}]{simulated}", sentence(found), track.name))
        }
        None if changes.is_empty() => {
            ("NO CHANGE SEEN", "a new level shows only with two nights or more on each side of it".into())
        }
        None => ("STEADY", format!("no open loss among {}", count(changes.len(), "change point"))),
    };
    Block::Answer(word.into(), sentence)
}

pub fn sentence((track, series, change): Found) -> String {
    let [previous, night, settled] =
        [change.previous, change.night, change.settled].map(|at| &track.nights[at]);
    let place = match change.cause {
        _ if change.is_creep() => format!("from {} to {}", dated(night), dated(settled)),
        Cause::Version => format!("in {}, after {}", dated(night), previous.label),
        Cause::Environment => format!("on {}, at {}", day(night), night.label),
    };
    let cause = (change.cause == Cause::Environment).then_some("the environment changed, not the version");
    let state = match change.state {
        State::Accepted => Some("accepted"),
        State::Recovered => Some("since recovered"),
        State::Open | State::Gain => None,
    };
    let alert = change.alert.map(|number| format!("A-{number}"));
    let remarks: String = [cause, change.remark, alert.as_deref(), state]
        .into_iter()
        .flatten()
        .map(|text| format!("; {text}"))
        .collect();
    format!("{} {place}{remarks}.", change.in_words(series))
}

fn day(night: &Night) -> String {
    night.date.strftime("%F").to_string()
}

fn dated(night: &Night) -> String {
    format!("{} ({})", night.label, day(night))
}

/// Such as "60 nights of 41 versions, from v1 (2024-07-01) to v41 (2024-08-29)."
pub fn extent(track: &Track) -> String {
    let (first, last) = (&track.nights[0], &track.nights[track.nights.len() - 1]);
    let (nights, versions) = (count(track.nights.len(), "night"), count(track.versions(), "version"));
    format!("{nights} of {versions}, from {} to {}.", dated(first), dated(last))
}

/// A metric's chart, in which each night leads to its commit, or else to its page.
pub fn chart(history: &History, track: &Track, series: &Series, links: &Links) -> Chart {
    let link = |night: &Night| {
        let commit = night.commit.as_ref().and_then(|id| links.commit(id));
        Some(commit.or_else(|| links.page(&night_file(&night.reference())))?.address)
    };
    charts::history(track, series, &history.annotations, &link)
}

pub fn of_track(history: &History, track: &Track, detail: Detail, links: &Links) -> Vec<Block> {
    let noise = track.noise_without(&[]);
    let row = |series: &Series| {
        let (metric, points) = (&series.metric, &series.points);
        let recent = &points[points.len().saturating_sub(SPARK_NIGHTS)..];
        // Bars from zero would hide a change of a tenth, and bars from the least would inflate noise.
        let floor = 0.9 * recent.iter().map(|point| point.value).fold(f64::INFINITY, f64::min);
        vec![
            format!("{} ({})", metric.title, metric.unit),
            number(points[0].value, metric.unit),
            number(points[points.len() - 1].value, metric.unit),
            noise.get(&metric.name).map_or("-".into(), |noise| format!("{:.1}%", 100.0 * noise.spread)),
            sparkline(&recent.iter().map(|point| point.value - floor).collect::<Vec<_>>()),
        ]
    };
    let mut changes: Vec<_> = track.changes().collect();
    changes.sort_by_key(|(_, change)| change.night);
    let lines = changes.into_iter().map(|(series, change)| sentence((track, series, change)));
    let notes =
        history.annotations.iter().map(|note| format!("Note of {}: {}", note.date.strftime("%F"), note.text));
    let header = ["Metric", "First", "Latest", "Noise", "Last nights"].map(String::from).into();
    let mut blocks = vec![Block::List([extent(track)].into_iter().chain(lines).chain(notes).collect())];
    blocks.extend(
        detail.charts(|| track.charted().map(|series| chart(history, track, series, links)).collect()),
    );
    // On a page, the charts take the place of the bars.
    let cut = |mut cells: Vec<String>| {
        cells.truncate(cells.len() - usize::from(detail == Detail::Charts));
        cells
    };
    blocks.push(Block::Table(cut(header), track.series.iter().map(row).map(cut).collect()));
    blocks
}

pub fn json(history: &History) -> Value {
    let change_point = |(track, series, change): Found| {
        json!({
            "scenario": track.title,
            "metric": series.metric.name,
            "label": track.nights[change.night].label,
            "date": track.nights[change.night].date,
            "change_percent": change.percent(),
            "cause": change.cause,
            "shape": if change.is_creep() { "creep" } else { "step" },
            "state": change.state,
            "before": change.before,
            "after": change.after,
            "previous_label": track.nights[change.previous].label,
            "settled_label": track.nights[change.settled].label,
            "remark": change.remark,
            "alert": change.alert.map(|number| format!("A-{number}")),
            "simulated": track.key.simulated,
        })
    };
    json!({
        "change_points": history.changes().into_iter().map(change_point).collect::<Vec<_>>(),
        "scenarios": history.tracks.iter().map(|track| scenario(track)).collect::<Vec<_>>(),
        "annotations": history.annotations,
        "warnings": history.warnings,
    })
}

fn scenario(track: &Track) -> Value {
    let noise = track.noise_without(&[]);
    let metric = |series: &Series| {
        let mut values = vec![None; track.nights.len()];
        series.points.iter().for_each(|point| values[point.night] = Some(point.value));
        let noise = noise.get(&series.metric.name).map(|noise| 100.0 * noise.spread);
        json!({"name": series.metric.name, "noise_percent": noise, "values": values})
    };
    let night = |night: &Night| json!({"label": night.label, "date": night.date, "runs": night.runs});
    json!({
        "scenario": track.title,
        "simulated": track.key.simulated,
        "name": track.name,
        "threshold_percent": track.tolerance.percent,
        "nights": track.nights.iter().map(night).collect::<Vec<_>>(),
        "metrics": track.series.iter().map(metric).collect::<Vec<_>>(),
    })
}

/// One row for each night and metric.
pub fn csv(history: &History) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record("scenario,metric,label,date,value,level,change_percent,cause,simulated".split(','))?;
    for track in &history.tracks {
        for series in &track.series {
            for point in &series.points {
                let night = &track.nights[point.night];
                let change = series.changes.iter().find(|change| change.night == point.night);
                writer.serialize((
                    (
                        escape_csv_formula(&track.title),
                        &series.metric.name,
                        escape_csv_formula(&night.label),
                        night.date,
                    ),
                    (
                        point.value,
                        point.level,
                        change.map(ChangePoint::percent),
                        change.map(|change| change.cause),
                    ),
                    track.key.simulated,
                ))?;
            }
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
