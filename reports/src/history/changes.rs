//! What a shift means: which version brought it, whom to blame, and whether it still matters.

use runs::Finding;
use runs::metrics::{Better, Metric};
use serde::Serialize;

use super::{Night, Point, Series, Track, from_log, to_log};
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
        self.state == State::Open && self.cause == Cause::Version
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
pub fn read(shifts: &[Shift], points: &[Point], metric: &Metric, track: &Track) -> Vec<ChangePoint> {
    let threshold = track.threshold_percent;
    let worse = if metric.better == Some(Better::Higher) { -1.0 } else { 1.0 };
    let change = |shift: Shift| {
        let loss_at = |log: f64| worse * 100.0 * (log - shift.before).exp_m1();
        let [previous, night, settled] =
            [shift.first - 1, shift.first, shift.settled].map(|at| points[at].night);
        // One night is too few for a new level, but enough to stop an alert on the night of the fix.
        let is_back =
            loss_at(to_log(points[points.len() - 1].value)) < loss_at(shift.after).min(2.0 * threshold) / 2.0;
        let was_back = points[shift.settled..]
            .iter()
            .any(|point| loss_at(to_log(point.level)) < threshold.min(loss_at(shift.after) / 2.0));
        let state = match () {
            () if loss_at(shift.after) < 0.0 => State::Gain,
            () if is_accepted(&track.nights, previous, settled, night) => State::Accepted,
            () if is_back || was_back => State::Recovered,
            () => State::Open,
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
        }
    };
    let is_large = |shift: &Shift| (100.0 * (shift.after - shift.before).exp_m1()).abs() > threshold;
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

/// Accepting a version accepts all that came before it. A step may be placed a night late, and creep
/// is accepted only once most of it has happened, so that it alerts again if it goes on.
fn is_accepted(nights: &[Night], previous: usize, settled: usize, night: usize) -> bool {
    let from = if settled > night { (previous + settled).div_ceil(2) } else { previous };
    let first_bad = |place: usize| place > previous || nights[place].finding == Some(Finding::Alarm);
    (from..nights.len()).any(|place| nights[place].accepted && first_bad(place))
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
