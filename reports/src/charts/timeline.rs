//! One metric over the nights, with its level and its change points.

use super::{Axis, Chart, Ink, Mark, Shape, ys};
use crate::history::{Cause, Order, Point, Series, Track};

/// More nights than this are a line, since their dots would run together.
const MAX_DOTS: usize = 150;
const TICKS: usize = 4;
const MAX_TICK_CHARS: usize = 11;
/// The least that the vertical axis spans either way, as a share, so that noise looks like noise.
const MIN_REACH: f64 = 0.1;

pub fn history(track: &Track, series: &Series) -> Chart {
    let along =
        |value: fn(&Point) -> f64| series.points.iter().map(move |point| (point.night as f64, value(point)));
    let shape = if series.points.len() > MAX_DOTS { Shape::Hairline } else { Shape::Dots };
    let mut marks = vec![
        Mark::new(Ink::Blue, shape, along(|point| point.value)).named("night"),
        Mark::new(Ink::Strong, Shape::Line, along(|point| point.level).filter(|_| series.points.len() > 1))
            .named("level"),
    ];
    let level = series.points[0].level;
    let y = Axis::linear("", ys(&marks).chain([1.0 - MIN_REACH, 1.0 + MIN_REACH].map(|share| share * level)));
    for (age, change) in series.changes.iter().rev().enumerate() {
        let at = (change.previous + change.night) as f64 / 2.0;
        let (ink, shape) = if change.cause == Cause::Version {
            (Ink::Red, Shape::Dashes)
        } else {
            (Ink::Faint, Shape::Hairline)
        };
        let night = &track.nights[change.night];
        let what = match change.cause {
            Cause::Environment => format!("on {}: the environment", night.date.strftime("%F")),
            Cause::Version if change.is_creep() => format!("of creep from {}", night.label),
            Cause::Version => format!("in {}", night.label),
        };
        let mark = Mark::new(ink, shape, [(at, y.span.start), (at, y.span.end)]);
        let size =
            if change.before > 0.0 { format!("{:+.1}%", change.percent()) } else { "up from 0".into() };
        // The page lists them all; a legend has room for the last few.
        marks.push(if age < 3 { mark.named(&format!("{size} {what}")) } else { mark });
    }
    Chart::new(format!("{} ({})", series.metric.title, series.metric.unit), nights(track), y, marks)
}

fn nights(track: &Track) -> Axis {
    let (all, last) = (&track.nights, track.nights.len() - 1);
    let hours = all[last].date.duration_since(all[0].date).as_hours();
    let text = |place: usize| match track.order {
        Order::Date if hours > 24 * 300 => all[place].date.strftime("%b %Y").to_string(),
        Order::Date if hours > 24 * 2 => all[place].date.strftime("%b %-d").to_string(),
        _ => {
            let letters: Vec<_> = all[place].label.chars().collect();
            let cut = letters.len() > MAX_TICK_CHARS;
            letters.into_iter().take(MAX_TICK_CHARS - usize::from(cut)).chain(cut.then_some('…')).collect()
        }
    };
    let stride = all.len().div_ceil(TICKS);
    let ticks = (stride / 2..all.len()).step_by(stride).map(|place| (place as f64, text(place)));
    let margin = (0.02 * last as f64).max(0.5);
    Axis::with_ticks("", -margin..last as f64 + margin, ticks.collect())
}
