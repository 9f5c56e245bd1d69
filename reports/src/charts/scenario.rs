//! The charts of one scenario: percentile curves, changes, TTFT against prompt length, backlog and memory.

use hdrhistogram::Histogram;

use super::{Axis, Chart, Ink, Mark, SIDES, Shape, xs, ys};
use crate::compare::{Change, Curves, Section};
use runs::Slos;
use runs::metrics::LATENCIES;

/// A percentile's place is its number of nines, which gives the tail the room.
const PERCENTILES: [(f64, &str); 6] =
    [(0.0, "0"), (std::f64::consts::LOG10_2, "50"), (1.0, "90"), (2.0, "99"), (3.0, "99.9"), (4.0, "99.99")];
const CURVE_POINTS: u32 = 60;
const MIN_CHARTED_GROWTH_MB: f64 = 1.0;

/// One side or two, each with its name.
type Sides<'a> = [(&'a String, &'a Curves)];

/// Those charts for which the runs have data.
pub fn of_scenario(sides: &Sides) -> Vec<Chart> {
    let curves = LATENCIES.iter().filter_map(|latency| percentiles(latency.key, latency.title, sides));
    curves.chain(prompt_lengths(sides)).chain(backlog(sides)).chain(memory(sides)).collect()
}

fn percentiles(key: &str, title: &str, sides: &Sides) -> Option<Chart> {
    let curve = |((name, curves), (ink, line, _)): (&(&String, &Curves), _)| {
        let all = merged(curves, key).filter(|all| all.len() > 1)?;
        // Past one in all the samples, a curve would only repeat the slowest.
        let reach = (all.len() as f64).log10().min(4.0);
        let at = |nines: f64| (nines, all.value_at_quantile(1.0 - 10f64.powf(-nines)) as f64 / 1e3);
        let points = (0..=CURVE_POINTS).map(|step| at(reach * f64::from(step) / f64::from(CURVE_POINTS)));
        Some(Mark::new(ink, line, points).named(name))
    };
    let mut marks: Vec<_> = sides.iter().zip(SIDES).filter_map(curve).collect();
    let reach = xs(&marks).reduce(f64::max)?;
    let slos = sides.last()?.1.slos.into_iter().flat_map(Slos::limits);
    for (_, ms) in slos.filter(|(latency, _)| *latency == key) {
        marks.push(
            Mark::new(Ink::Faint, Shape::Hairline, [(0.0, ms), (reach, ms)]).named(&format!("SLO {ms} ms")),
        );
    }
    let ticks =
        PERCENTILES.iter().filter(|tick| tick.0 <= reach).map(|&(at, text)| (at, text.into())).collect();
    // One freak among the quickest tenth should not set the scale.
    let sizes =
        marks.iter().flat_map(|mark| &mark.points).filter(|point| point.0 > 0.04).map(|point| point.1);
    let (x, y) = (Axis::with_ticks("Percentile", 0.0..reach, ticks), Axis::of_sizes("ms", sizes));
    Some(Chart::new(format!("{title} by percentile"), x, y, marks))
}

fn merged(curves: &Curves, key: &str) -> Option<Histogram<u64>> {
    let mut each = curves.histograms.iter().filter_map(|histograms| histograms.get(key));
    let mut all = each.next()?;
    all.auto(true);
    each.try_for_each(|one| all.add(one)).ok()?;
    Some(all)
}

fn prompt_lengths(sides: &Sides) -> Option<Chart> {
    let dots = |((name, curves), (ink, _, dots)): (&(&String, &Curves), _)| {
        Mark::new(ink, dots, curves.prompts.iter().copied()).named(name)
    };
    let marks: Vec<_> = sides.iter().zip(SIDES).map(dots).collect();
    // Prompts of about one length say nothing of length.
    let varies = xs(&marks).reduce(f64::max)? > 1.2 * xs(&marks).reduce(f64::min)?;
    let (x, y) = (Axis::linear("Prompt tokens", xs(&marks).chain([0.0])), Axis::of_sizes("ms", ys(&marks)));
    varies.then(|| Chart::new("TTFT against prompt length".into(), x, y, marks))
}

fn backlog(sides: &Sides) -> Option<Chart> {
    let line = |((name, curves), (ink, line, _)): (&(&String, &Curves), _)| {
        let backlog = curves.backlog.as_ref()?;
        let points = backlog
            .open
            .iter()
            .zip(0..)
            .map(|(&open, slice)| ((f64::from(slice) + 0.5) * backlog.slice_s, open));
        Some(Mark::new(ink, line, points).named(name))
    };
    let marks: Vec<_> = sides.iter().zip(SIDES).filter_map(line).collect();
    let overlap = ys(&marks).any(|open| open > 1.0) && sides[0].1.scenario.kind != runs::Kind::Latency;
    let x = Axis::linear("Seconds into the last run", xs(&marks).chain([0.0]));
    let y = Axis::linear("Open requests", ys(&marks).chain([0.0]));
    overlap.then(|| Chart::new("Backlog over time".into(), x, y, marks))
}

/// The growth from each side's own start, since a few megabytes would not show beside the whole.
fn memory(sides: &Sides) -> Option<Chart> {
    let mut marks = Vec::new();
    for ((name, curves), (ink, line, _)) in sides.iter().zip(SIDES) {
        let Some(first) = curves.memory.first() else { continue };
        let points = curves.memory.iter().map(|point| (point.requests as f64, point.mb - first.mb));
        marks.push(Mark::new(ink, line, points).named(name));
    }
    if ys(&marks).all(|grown| grown < MIN_CHARTED_GROWTH_MB) {
        return None;
    }
    let x = Axis::linear("Requests served in the last run", xs(&marks).chain([0.0]));
    let y = Axis::linear("MB added", ys(&marks).chain([0.0]));
    Some(Chart::new("Growth of the server's memory".into(), x, y, marks))
}

/// Each gated metric's change with its interval, turned so that worse is always to the right.
pub fn changes(section: &Section) -> Option<Chart> {
    let shown = |change: &&Change| {
        change.gated
            && !change.metric.is_counted()
            && change.stalled_runs().is_none()
            && change.percent().is_some()
            // The wide threshold of memory or start-up would squeeze the speeds into a corner.
            && (change.metric.slack().is_none() || change.decides || change.verdict.is_alarm())
    };
    let rows: Vec<_> = section.changes.iter().filter(shown).rev().zip((0..).map(f64::from)).collect();
    let (bottom, top) = (-0.6, rows.last()?.1 + 0.6);
    let upright = |at: f64| [(at, bottom), (at, top)];
    let threshold = section.threshold_percent;
    let steps =
        rows.iter().flat_map(|&(change, row)| [(change.threshold, row - 0.5), (change.threshold, row + 0.5)]);
    let is_uniform = rows.iter().all(|(change, _)| change.threshold == threshold);
    let name = if is_uniform {
        format!("{} threshold", crate::text::percent(threshold))
    } else {
        "threshold".into()
    };
    let mut marks = vec![
        Mark::new(Ink::Faint, Shape::Hairline, upright(0.0)),
        Mark::new(Ink::Faint, Shape::Dashes, steps).named(&name),
    ];
    for &(change, row) in &rows {
        let (ink, dot, name) = if change.verdict.is_alarm() {
            (Ink::Red, Shape::Crosses, "alarm")
        } else {
            (Ink::Blue, Shape::Dots, "no alarm")
        };
        let ends = change.interval_percent.into_iter().flatten().map(|end| (end * change.worse_sign(), row));
        marks.extend([
            Mark::new(ink, Shape::Hairline, ends),
            Mark::new(ink, dot, [(change.loss(), row)]).named(name),
        ]);
    }
    let has_intervals = rows.iter().any(|(change, _)| change.interval_percent.is_some());
    let title = if has_intervals {
        format!("Changes, with {}s", section.evidence.interval_title().to_lowercase())
    } else {
        "Changes".into()
    };
    let short = |change: &Change| {
        change.metric.title.replace(" token throughput", " tok/s").replace("Request throughput", "Requests/s")
    };
    let ticks = rows.iter().map(|&(change, row)| (row, short(change))).collect();
    let x = Axis::linear("% worse; better is below 0", xs(&marks).chain([-threshold.max(1.0)]));
    Some(Chart::new(title, x, Axis::with_ticks("", bottom..top, ticks), marks))
}
