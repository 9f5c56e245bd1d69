//! A store as a few linked pages: the verdict and every scenario, each one's history, and the last night.

use anyhow::Result;
use formats::tell;
use runs::Finding;

use super::document::{Block, Detail};
use super::{check, history, html};
use crate::charts;
use crate::check::Check;
use crate::compare::{Profile, Side};
use crate::history::{History, Night, Track};
use crate::text::{count, number};

const INDEX: &str = "index.html";
const LATEST: &str = "latest.html";
/// `report export` has them all.
const LISTED_NIGHTS: usize = 60;
const LISTED_CHANGES: usize = 12;

/// Each file's name and content. No name holds anything that a user chose.
pub fn pages(check: &Check, history: &History) -> Result<Vec<(String, String)>> {
    let mut pages = vec![
        (INDEX.into(), html::page("Performance", &index(check, history))?),
        (LATEST.into(), html::page(&check.label, &latest(check))?),
    ];
    for track in &history.tracks {
        pages.push((file_of(track), html::page(&track.title, &of_track(track))?));
    }
    Ok(pages)
}

fn file_of(track: &Track) -> String {
    format!("scenario-{}.html", track.id)
}

fn home() -> Block {
    Block::Link { text: "← All scenarios".into(), file: INDEX.into() }
}

fn index(check: &Check, history: &History) -> Vec<Block> {
    let mut blocks = check::summary(check);
    let text = format!("The night of {} in detail →", check.date.strftime("%F"));
    blocks.extend([Block::Link { text, file: LATEST.into() }, Block::Title("History".into())]);
    let changes = history.changes();
    let overview = |track: &Track| {
        let most_moved = track
            .changes()
            .max_by_key(|(_, change)| (change.alerts(), change.night, change.percent().abs() as u64));
        let series = most_moved.map(|(series, _)| series).or(track.series.first())?;
        let title = format!("{}: {} ({})", track.heading(), series.metric.title, series.metric.unit);
        Some(charts::Chart { title, link: Some(file_of(track)), ..charts::history(track, series) })
    };
    blocks.push(history::answer(&changes));
    blocks.push(Block::Charts(history.tracks.iter().filter_map(|track| overview(track)).collect()));
    if !changes.is_empty() {
        let newest = changes.iter().rev().take(LISTED_CHANGES);
        let line = |&found @ (track, ..): &(&Track, _, _)| {
            format!("{} In [{}]", history::sentence(found), track.heading())
        };
        blocks.extend([Block::Heading("The latest changes".into()), Block::List(newest.map(line).collect())]);
    }
    blocks.push(Block::List(history.warnings.clone()));
    blocks
}

fn latest(check: &Check) -> Vec<Block> {
    let mut blocks = check::of(check, Detail::Charts);
    blocks.insert(1, home());
    if check.last_good.is_none() {
        blocks.extend(alone(check));
    }
    blocks
}

/// A night that has nothing to be compared with.
fn alone(check: &Check) -> Vec<Block> {
    let Side { runs: data, warnings, unreadable, .. } = Side::read(check.label.clone(), &check.runs);
    warnings.iter().chain(&unreadable).for_each(|warning| tell!("warning: {warning}"));
    let (mut profiles, mut blocks) = (Vec::new(), Vec::new());
    for track in &check.history.tracks {
        let runs: Vec<_> = data.iter().filter(|data| track.contains(&data.run)).collect();
        if runs.is_empty() {
            continue;
        }
        let profile = Profile::of(&runs);
        blocks.push(Block::Heading(format!("Scenario: {}", track.heading())));
        blocks.push(Block::Charts(charts::of_scenario(&[(&check.label, &profile)])));
        blocks.push(nights(track, 1));
        profiles.push(profile);
    }
    let sweeps = Block::Charts(charts::sweeps(&[(&check.label, profiles.iter().collect())]));
    [sweeps].into_iter().chain(blocks).collect()
}

fn of_track(track: &Track) -> Vec<Block> {
    let changes: Vec<_> = track.changes().map(|(series, change)| (track, series, change)).collect();
    let mut blocks = vec![history::answer(&changes), home(), Block::Title(track.heading())];
    blocks.extend(history::of_track(track, Detail::Charts));
    let listed = track.nights.len().min(LISTED_NIGHTS);
    blocks.extend([Block::Heading(format!("The last {}", count(listed, "night"))), nights(track, listed)]);
    blocks
}

/// The figures of the last nights, the newest first.
fn nights(track: &Track, most: usize) -> Block {
    let row = |(place, night): (usize, &Night)| {
        let outcome = match night.finding {
            _ if night.accepted => "accepted",
            Some(Finding::Alarm) => "slower",
            Some(Finding::Cleared { .. }) => "cleared",
            Some(Finding::Doubtful) => "doubtful",
            Some(Finding::NotCompared) => "not compared",
            Some(Finding::Good) => "good",
            None => "-",
        };
        let figures = track.series.iter().map(|series| {
            let found = series.points.binary_search_by_key(&place, |point| point.night);
            found.map_or("-".into(), |at| number(series.points[at].value, series.metric.unit))
        });
        let date = night.date.strftime("%F %R").to_string();
        [night.label.clone(), date, outcome.into()].into_iter().chain(figures).collect()
    };
    let titles =
        track.series.iter().map(|series| format!("{} ({})", series.metric.title, series.metric.unit));
    let header = ["Version", "Date (UTC)", "Verdict"].map(String::from).into_iter().chain(titles).collect();
    Block::Table(header, track.nights.iter().enumerate().rev().take(most).map(row).collect())
}
