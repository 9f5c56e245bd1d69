//! One metric over the nights, with its level, its noise, its limits and its change points.

use formats::pattern;

use super::{Axis, Chart, Ink, Mark, Place, Shape, Spot, ys};
use crate::history::annotations::Annotation;
use crate::history::{Cause, Night, Order, Point, Series, Track};
use crate::text::{number, shortened};

/// More nights than this are a line, since their dots would run together.
const MAX_DOTS: usize = 150;
const TICKS: usize = 4;
const MAX_TICK_CHARS: usize = 11;
const MAX_NOTE_CHARS: usize = 40;
/// The least that the vertical axis spans either way, as a share, so that noise looks like noise.
const MIN_REACH: f64 = 0.1;
/// A limit further than this factor from the figures would flatten them, so it is drawn at the chart's edge.
const MAX_LIMIT_FACTOR: f64 = 4.0;

/// A chart of the usual width has room to point at this many nights.
const MAX_NIGHTS_IN_USUAL_WIDTH: usize = 70;
/// A wider chart gives each night this many pixels, and has a date under so many of them.
const NIGHT_WIDTH: u32 = 6;
const NIGHTS_FOR_A_TICK: usize = 20;

/// How wide a chart of many nights may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    /// It keeps the usual width, and has no points to open if they would be too narrow.
    Tile,
    /// It grows with its nights, so that each of them can be opened.
    Scrolling,
}

/// `link` gives the address that a night's point leads to.
pub fn history(
    track: &Track,
    series: &Series,
    notes: &[Annotation],
    link: &dyn Fn(&Night) -> Option<String>,
    room: Room,
) -> Chart {
    let is_crowded = track.nights.len() > MAX_NIGHTS_IN_USUAL_WIDTH;
    let is_wide = is_crowded && room == Room::Scrolling;
    let along =
        |value: fn(&Point) -> f64| series.points.iter().map(move |point| (point.night as f64, value(point)));
    let shape = if series.points.len() > MAX_DOTS && !is_wide { Shape::Hairline } else { Shape::Dots };
    let has_level = series.points.len() > 1 && track.series.iter().any(|gated| gated.metric == series.metric);
    let mut marks = Vec::from_iter(noise_band(track, series));
    marks.extend([
        Mark::new(Ink::Blue, shape, along(|point| point.value)).named("night"),
        Mark::new(Ink::Strong, Shape::Line, along(|point| point.level).filter(|_| has_level)).named("level"),
    ]);
    let (level, limits, x) = (series.points[0].level, limits(track, series), nights(track, is_wide));
    let is_near = |&limit: &f64| {
        ys(&marks).any(|value| limit <= value * MAX_LIMIT_FACTOR && value <= limit * MAX_LIMIT_FACTOR)
    };
    let reach =
        if level > 0.0 { [1.0 - MIN_REACH, 1.0 + MIN_REACH].map(|share| share * level) } else { [0.0, 1.0] };
    let y =
        Axis::linear("", ys(&marks).chain(reach).chain(limits.iter().map(|limit| limit.0).filter(is_near)));
    for (limit, name) in limits {
        let name = if y.span.contains(&limit) { name } else { format!("{name}, off the chart") };
        marks.push(
            Mark::new(Ink::Faint, Shape::Dashes, [(x.span.start, limit), (x.span.end, limit)]).named(&name),
        );
    }
    for (note, place) in notes.iter().filter_map(|note| Some((note, track.place_at(note.date)?))) {
        let (at, name) = (place as f64 - 0.4, shortened(&note.text, MAX_NOTE_CHARS));
        marks
            .push(Mark::new(Ink::Blue, Shape::Hairline, [(at, y.span.start), (at, y.span.end)]).named(&name));
    }
    for (age, change) in series.changes.iter().rev().enumerate() {
        let at = (change.previous + change.night) as f64 / 2.0;
        let (ink, shape) = if change.cause == Cause::Version {
            (Ink::Red, Shape::Dashes)
        } else {
            (Ink::Faint, Shape::Hairline)
        };
        let night = &track.nights[change.night];
        let what = match change.cause {
            _ if change.alert.is_some() => format!("A-{}", change.alert.unwrap_or_default()),
            Cause::Environment => format!("on {}: not the version", night.date.strftime("%F")),
            Cause::Version if change.is_creep() => format!("of creep from {}", night.label),
            Cause::Version => format!("in {}", night.label),
        };
        let mark = Mark::new(ink, shape, [(at, y.span.start), (at, y.span.end)]);
        let size =
            if change.before > 0.0 { format!("{:+.1}%", change.percent()) } else { "up from 0".into() };
        // The page lists them all; a legend has room for the last few.
        marks.push(if age < 3 { mark.named(&format!("{size} {what}")) } else { mark });
    }
    for (place, number) in track.alert_steps() {
        if series.changes.iter().any(|change| change.alert == Some(number)) {
            continue;
        }
        let at = place as f64 - 0.5;
        marks.push(
            Mark::new(Ink::Red, Shape::Dashes, [(at, y.span.start), (at, y.span.end)])
                .named(&format!("A-{number}")),
        );
    }
    let spot = |point: &Point| {
        let (night, unit) = (&track.nights[point.night], series.metric.unit);
        let text =
            format!("{} {unit} on {}, {}", number(point.value, unit), night.date.strftime("%F"), night.label);
        Spot { at: Place::Strip(point.night as f64), text, link: link(night) }
    };
    let spots = if is_crowded && !is_wide { Vec::new() } else { series.points.iter().map(spot).collect() };
    let width = is_wide.then(|| NIGHT_WIDTH * track.nights.len() as u32 + 100);
    Chart { spots, width, ..Chart::new(series.metric.heading(), x, y, marks) }
}

/// Two standard deviations either side of the level, once the noise is known.
fn noise_band(track: &Track, series: &Series) -> Option<Mark> {
    let factor = (2.0 * track.noise_without(&[]).get(&series.metric.name)?.spread).exp();
    let edge =
        |factor: f64| series.points.iter().map(move |point| (point.night as f64, point.level * factor));
    Some(Mark::new(Ink::Faint, Shape::Band, edge(factor).chain(edge(1.0 / factor).rev())).named("noise"))
}

/// The SLO on the series' latency and the fixed limits on its metric, each with its name.
fn limits(track: &Track, series: &Series) -> Vec<(f64, String)> {
    let is_own =
        |(key, _): &(&str, f64)| series.metric.of_latency.is_some_and(|(latency, _)| latency.key == *key);
    let slos = track
        .slos
        .into_iter()
        .flat_map(runs::Slos::limits)
        .filter(is_own)
        .map(|(_, ms)| (ms, format!("SLO {ms} ms")));
    let fixed = track.limits.iter().filter(|limit| limit.metric == series.metric);
    slos.chain(fixed.map(|limit| (limit.value, format!("limit {}", limit.value)))).collect()
}

fn nights(track: &Track, is_wide: bool) -> Axis {
    let (all, last) = (&track.nights, track.nights.len() - 1);
    let hours = all[last].date.duration_since(all[0].date).as_hours();
    let text = |place: usize| match track.order {
        Order::Date if is_wide => all[place].date.strftime("%F").to_string(),
        Order::Date if hours > 24 * 300 => all[place].date.strftime("%b %Y").to_string(),
        Order::Date if hours > 24 * 2 => all[place].date.strftime("%b %-d").to_string(),
        // Of a name from `git describe`, the count of commits says more than the start of a hash.
        _ => shortened(&pattern!(r"-g[0-9a-f]{7,}$").replace(&all[place].label, ""), MAX_TICK_CHARS),
    };
    let stride = if is_wide { NIGHTS_FOR_A_TICK } else { all.len().div_ceil(TICKS) };
    let ticks = (stride / 2..all.len()).step_by(stride).map(|place| (place as f64, text(place)));
    let margin = (0.02 * last as f64).max(0.5);
    Axis::with_ticks("", -margin..last as f64 + margin, ticks.collect())
}
