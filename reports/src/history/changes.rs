//! Describes the shifts of a series: which nights they lie between, what changed with them, and what followed.

use runs::metrics::{Better, Metric};

use super::nights::Night;
use super::series::{Cause, ChangePoint, Point, from_log, to_log};
use super::track::Track;
use crate::stats::shifts::Shift;

/// Returns a change point for each shift that is larger than the threshold.
pub fn among(shifts: &[Shift], points: &[Point], metric: &Metric, track: &Track) -> Vec<ChangePoint> {
    let threshold = |shift: &Shift| track.tolerance.percent_for(metric, from_log(shift.before));
    let is_large = |shift: &Shift| 100.0 * (shift.after - shift.before).exp_m1().abs() > threshold(shift);
    let rises = |shift: &Shift| shift.after > shift.before;

    let mut changes = Vec::new();
    // Shifts that are each too small to matter, and go one way, are creep together.
    for steps in shifts.chunk_by(|a, b| !is_large(a) && !is_large(b) && rises(a) == rises(b)) {
        let whole = Shift { first: steps[0].first, before: steps[0].before, ..steps[steps.len() - 1] };
        if is_large(&whole) {
            changes.push(describe(&whole, threshold(&whole), points, metric, track));
        }
    }
    changes
}

fn describe(shift: &Shift, threshold: f64, points: &[Point], metric: &Metric, track: &Track) -> ChangePoint {
    let previous = points[shift.first - 1].night;
    let night = points[shift.first].night;
    let settled = points[shift.settled].night;

    let worse_sign = if metric.better == Some(Better::Higher) { -1.0 } else { 1.0 };
    let percent_worse = |log: f64| worse_sign * 100.0 * (log - shift.before).exp_m1();
    let size = percent_worse(shift.after);
    let is_gain = size < 0.0;

    // One night is too few for a new level, but enough to stop an alert on the night of the fix.
    let newest = points[points.len() - 1];
    let is_back_tonight = percent_worse(to_log(newest.value)) < threshold.min(size / 2.0);
    let was_back_earlier = points[shift.settled..]
        .iter()
        .any(|point| percent_worse(to_log(point.level)) < threshold.min(size / 2.0));

    // A step may be placed a night late. Creep counts as known only once most of it has happened, so that it alerts
    // again if it goes on.
    let known_from = if settled > night { (previous + settled).div_ceil(2) } else { previous };

    let nights = &track.nights[previous..=settled];
    let is_one_version =
        nights[0].version.is_some() && nights.iter().all(|night| night.version == nights[0].version);
    let versions_are_alike = were_found_alike(&track.nights, previous, settled, &metric.name);
    ChangePoint {
        previous,
        night,
        settled,
        before: from_log(shift.before),
        after: from_log(shift.after),
        cause: if is_one_version || versions_are_alike { Cause::Environment } else { Cause::Version },
        remark: remark(&track.nights[previous], &track.nights[settled], versions_are_alike),
        is_gain,
        has_accepted_night: has_accepted_night(track, known_from, previous),
        has_returned: is_back_tonight || was_back_earlier,
        alert: if is_gain { None } else { matching_alert(track, known_from, settled) },
    }
}

fn remark(before: &Night, after: &Night, versions_are_alike: bool) -> Option<&'static str> {
    if versions_are_alike {
        Some("interleaved runs found the versions alike")
    } else if before.cpu != after.cpu {
        Some("the processor changed too")
    } else if before.plan_hash != after.plan_hash {
        Some("the requests changed too")
    } else {
        None
    }
}

/// The number of the alert that was seen on the night at `known_from` or later, and began no more than a night after
/// the change `settled`. Of several, it is the one that began nearest to `settled`.
fn matching_alert(track: &Track, known_from: usize, settled: usize) -> Option<u32> {
    let mut candidates = Vec::new();
    for alert in &track.alerts {
        if let Some(began) = track.place_of(&alert.first_bad)
            && let Some(seen) = track.place_of(&alert.seen)
            && seen >= known_from
            && began <= settled + 1
        {
            candidates.push((began.abs_diff(settled), alert.number));
        }
    }
    candidates.into_iter().min().map(|(_, number)| number)
}

/// Accepting a version accepts every change that came before it.
fn has_accepted_night(track: &Track, known_from: usize, previous: usize) -> bool {
    (known_from..track.nights.len()).any(|place| {
        let night = &track.nights[place];
        night.accepted && (place > previous || track.raised_alert(night))
    })
}

/// Whether a version from before the change and one from after it were alike in interleaved runs.
fn were_found_alike(nights: &[Night], previous: usize, settled: usize, metric: &str) -> bool {
    let mut later_checks = nights[settled..].iter().filter_map(|night| night.checked.as_ref());
    later_checks.any(|checked| {
        let base_is_earlier =
            || nights[..=previous].iter().any(|night| Some(&night.label) == checked.base.as_ref());
        checked.alike_in.iter().any(|name| name == metric) && base_is_earlier()
    })
}
