//! What a shift means: which version brought it, whom to blame, and whether it still matters.

use runs::Finding;
use runs::metrics::{Better, Metric};
use serde::Serialize;

use super::{Night, Point, Series, Track, from_log, to_log};
use crate::nightly::alerts::{self, Regression};
use crate::stats::shifts::Shift;
use crate::text::from_to;

/// A lasting change of a metric by more than the threshold. Nights are places in the track's.
#[derive(Clone, Debug)]
pub struct ChangePoint {
    /// The last night before it.
    pub previous: usize,
    /// The first night after it began.
    pub night: usize,
    /// The first night on the new level. It is later than `night` for creep.
    pub settled: usize,
    pub before: f64,
    pub after: f64,
    pub cause: Cause,
    pub state: State,
    /// What changed with it and could explain it, other than the version.
    pub remark: Option<&'static str>,
    /// The number of the alert that this loss is part of.
    pub alert: Option<u32>,
    is_acknowledged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Version,
    Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// A loss that lasts.
    Open,
    Accepted,
    /// A loss that has since been made up.
    Recovered,
    Gain,
}

impl ChangePoint {
    pub fn percent(&self) -> f64 {
        100.0 * (self.after / self.before - 1.0)
    }

    pub fn is_creep(&self) -> bool {
        self.settled > self.night
    }

    /// Whether it should fail a job.
    pub fn alerts(&self) -> bool {
        self.state == State::Open && self.cause == Cause::Version && !self.is_acknowledged
    }

    /// Such as "Median TTFT stepped 16.5% worse (27.0 → 31.5 ms)".
    pub fn in_words(&self, series: &Series) -> String {
        let Metric { title, unit, .. } = &series.metric;
        let (size, figures) = (self.percent().abs(), from_to(self.before, self.after, unit));
        let way = if self.state == State::Gain { "better" } else { "worse" };
        if self.before == 0.0 {
            format!("{title} rose from zero ({figures})")
        } else if self.is_creep() {
            format!("{title} crept {size:.1}% {way} over {} nights ({figures})", self.settled - self.previous)
        } else {
            format!("{title} stepped {size:.1}% {way} ({figures})")
        }
    }
}

/// The change points among the shifts of a series.
pub fn read(
    shifts: &[Shift],
    points: &[Point],
    metric: &Metric,
    track: &Track,
    alerts: &[Regression],
) -> Vec<ChangePoint> {
    let threshold_of = |shift: &Shift| track.tolerance.of(metric, from_log(shift.before));
    let worse = if metric.better == Some(Better::Higher) { -1.0 } else { 1.0 };
    let change = |shift: Shift| {
        let threshold = threshold_of(&shift);
        let loss_at = |log: f64| worse * 100.0 * (log - shift.before).exp_m1();
        let [previous, night, settled] =
            [shift.first - 1, shift.first, shift.settled].map(|at| points[at].night);
        // One night is too few for a new level, but enough to stop an alert on the night of the fix.
        let is_back =
            loss_at(to_log(points[points.len() - 1].value)) < loss_at(shift.after).min(2.0 * threshold) / 2.0;
        let was_back = points[shift.settled..]
            .iter()
            .any(|point| loss_at(to_log(point.level)) < threshold.min(loss_at(shift.after) / 2.0));
        // A step may be placed a night late. Creep counts as known only once most of it has happened, so that it
        // alerts again if it goes on.
        let known_from = if settled > night { (previous + settled).div_ceil(2) } else { previous };
        let alert = alert_of(track, known_from, settled, alerts).filter(|_| loss_at(shift.after) > 0.0);
        let state = match alert.map(Regression::state) {
            _ if loss_at(shift.after) < 0.0 => State::Gain,
            Some(alerts::State::Accepted) => State::Accepted,
            Some(alerts::State::Recovered) => State::Recovered,
            Some(_) => State::Open,
            None if is_accepted(&track.nights, known_from, previous) => State::Accepted,
            None if is_back || was_back => State::Recovered,
            None => State::Open,
        };
        let span = &track.nights[previous..=settled];
        let (first, last) = (&span[0], &span[span.len() - 1]);
        let cleared = was_cleared(&track.nights, previous, settled, &metric.name);
        let same_version = first.version.is_some() && span.iter().all(|night| night.version == first.version);
        let remarks = [
            (cleared, "interleaved runs found the versions alike"),
            (first.cpu != last.cpu, "the processor changed too"),
            (first.plan_hash != last.plan_hash, "the requests changed too"),
        ];
        ChangePoint {
            previous,
            night,
            settled,
            before: from_log(shift.before),
            after: from_log(shift.after),
            cause: if same_version || cleared { Cause::Environment } else { Cause::Version },
            state,
            remark: remarks.into_iter().find_map(|(applies, remark)| applies.then_some(remark)),
            alert: alert.map(|alert| alert.number),
            is_acknowledged: alert.is_some_and(|alert| alert.state() == alerts::State::Acknowledged),
        }
    };
    let is_large =
        |shift: &Shift| (100.0 * (shift.after - shift.before).exp_m1()).abs() > threshold_of(shift);
    joined(shifts, is_large).into_iter().filter(is_large).map(change).collect()
}

/// Shifts that are each too small to matter, and go one way, are creep together.
fn joined(shifts: &[Shift], is_large: impl Fn(&Shift) -> bool) -> Vec<Shift> {
    let rises = |shift: &Shift| shift.after > shift.before;
    let stairs = shifts.chunk_by(|a, b| !is_large(a) && !is_large(b) && rises(a) == rises(b));
    let whole =
        |stair: &[Shift]| Shift { first: stair[0].first, before: stair[0].before, ..stair[stair.len() - 1] };
    stairs.map(whole).collect()
}

/// The alert on `track` that was seen on the night at `known_from` or later, and began no more than a night after
/// the change `settled`. Of several, it is the one that began nearest to `settled`.
fn alert_of<'a>(
    track: &Track,
    known_from: usize,
    settled: usize,
    alerts: &'a [Regression],
) -> Option<&'a Regression> {
    let placed = alerts
        .iter()
        .filter(|alert| alert.touches(&track.id) && alert.state() != alerts::State::Cleared)
        .filter_map(|alert| {
            let (began, seen) = track.place_of(&alert.first_bad).zip(track.place_of(&alert.seen))?;
            (seen >= known_from && began <= settled + 1).then_some((began.abs_diff(settled), alert))
        });
    placed.min_by_key(|(distance, _)| *distance).map(|(_, alert)| alert)
}

/// Accepting a version accepts all that came before it.
fn is_accepted(nights: &[Night], known_from: usize, previous: usize) -> bool {
    let is_bad = |place: usize| place > previous || nights[place].had_alarm();
    (known_from..nights.len()).any(|place| nights[place].accepted && is_bad(place))
}

/// Whether a version from before the change and one from after it were alike when run side by side.
fn was_cleared(nights: &[Night], previous: usize, settled: usize, metric: &str) -> bool {
    nights[settled..].iter().any(|night| match &night.finding {
        Some(Finding::Cleared { base, metrics }) => {
            metrics.iter().any(|name| name == metric)
                && nights[..=previous].iter().any(|night| night.label == *base)
        }
        _ => false,
    })
}
