//! Closes the regressions that are gone.
//!
//! Regressions lie on top of each other, and any of them may be reverted first. Some add a fixed time and some a
//! share, so each set of them is tried both ways, and the set that best explains tonight's value wins.

use runs::metrics::Metric;

use super::base::is_reliable;
use super::effect::Effect;
use super::gaps::NightGap;
use super::regression::{Event, Regression, State};
use super::tonight::{ScenarioNights, Tonight};
use crate::compare::Options;
use crate::history::{NightRuns, is_older};
use crate::text::distinct_by;

/// Every set of the regressions in one metric is tried, so only the oldest so many are.
const MAX_STACKED: usize = 12;

/// Returns `alerts` with the effects marked that are gone tonight, and with those closed that have none left.
pub fn apply(
    mut alerts: Vec<Regression>,
    tonight: &Tonight,
    gaps: &[NightGap],
    options: &Options,
) -> Vec<Regression> {
    for scenario in &tonight.scenarios {
        // A broken server is often a fast one.
        let was_judged = !gaps.iter().any(|gap| gap.affects(&scenario.track.id));
        if was_judged && is_reliable(&scenario.newest, options) {
            mark_effects(&mut alerts, scenario);
        }
    }
    for alert in alerts.iter_mut().filter(|alert| alert.is_unresolved()) {
        if alert.tracks().iter().all(|track| alert.recovery_date(track).is_some()) {
            alert.events.push(Event::by_check(&tonight.night, State::Recovered, None));
        }
    }
    alerts
}

fn mark_effects(alerts: &mut [Regression], scenario: &ScenarioNights) {
    let track = &scenario.track.id;
    let newest = &scenario.newest;
    let unresolved = alerts.iter().filter(|alert| alert.is_unresolved());
    let metrics = unresolved.flat_map(|alert| alert.effects_in(track)).map(Effect::metric);
    for metric in distinct_by(metrics, |metric| metric.name.clone()) {
        let gone_on = |night: Option<&NightRuns>| match night.and_then(|night| night.figure(&metric)) {
            Some(value) => alerts_that_are_gone(alerts, track, &metric, value),
            None => Vec::new(),
        };
        let gone_tonight = gone_on(Some(newest));
        let gone_last_night = gone_on(scenario.earlier.last());
        for alert in alerts.iter_mut().filter(|alert| gone_tonight.contains(&alert.number)) {
            // An old release that is measured late never had the regression.
            let comes_after =
                alert.seen.date < newest.date && !is_older(&newest.label, &alert.first_bad.label);
            // One night's noise could hide a small regression.
            let is_sure = !alert.effects[0].is_small() || gone_last_night.contains(&alert.number);
            if !comes_after || !is_sure {
                continue;
            }
            for effect in &mut alert.effects {
                if effect.track == *track && effect.metric == metric.name {
                    effect.recovered_at = Some(newest.date);
                }
            }
        }
    }
}

/// The numbers of the alerts whose effect on this `metric` of this `track` is newly gone, now that it has this `value`.
fn alerts_that_are_gone(alerts: &[Regression], track: &str, metric: &Metric, value: f64) -> Vec<u32> {
    let mut stack = Vec::new();
    for alert in alerts {
        if let Some(effect) =
            alert.effects.iter().find(|effect| effect.track == track && effect.metric == metric.name)
            && (alert.is_present() || effect.recovered_at.is_some())
        {
            stack.push((alert, effect));
        }
    }
    stack.sort_by_key(|(alert, _)| alert.first_bad.date);
    let oldest_awaited =
        stack.iter().position(|(alert, effect)| alert.is_unresolved() && effect.recovered_at.is_none());
    let Some(mut bottom) = oldest_awaited else { return Vec::new() };
    // A regression that was still there when a later one came is part of the level that the later one started from.
    for earlier in (0..bottom).rev() {
        let (_, earlier_effect) = stack[earlier];
        let (bottom_alert, _) = stack[bottom];
        if earlier_effect.recovered_at > Some(bottom_alert.first_bad.date) {
            bottom = earlier;
        }
    }
    let (_, lowest) = stack[bottom];

    let mut numbers = Vec::new();
    let mut steps = Vec::new();
    for (alert, effect) in
        stack[bottom..].iter().filter(|(_, effect)| effect.recovered_at.is_none()).take(MAX_STACKED)
    {
        numbers.push(alert.number);
        steps.push(Step { before: metric.cost(effect.before), after: metric.cost(effect.after) });
    }
    let tolerance = lowest.threshold_percent / 100.0;
    let removed = steps_to_remove(metric.cost(lowest.before), &steps, metric.cost(value), tolerance);
    removed.into_iter().map(|place| numbers[place]).collect()
}

/// The cost of a metric without one regression, and with it.
#[derive(Clone, Copy)]
struct Step {
    before: f64,
    after: f64,
}

/// The places of the `steps` without which the cost would be nearest to `now`. A set of steps counts only if `now` is
/// no more than `tolerance` above what the others leave on top of `floor`.
fn steps_to_remove(floor: f64, steps: &[Step], now: f64, tolerance: f64) -> Vec<usize> {
    let mut best_set = Vec::new();
    let mut best_distance = f64::INFINITY;
    for bits in 0..1_usize << steps.len() {
        let mut removed = Vec::new();
        let mut as_times = floor;
        let mut as_shares = floor;
        for (place, step) in steps.iter().enumerate() {
            if bits & (1 << place) == 0 {
                as_times += step.after - step.before;
                as_shares *= step.after / step.before;
            } else {
                removed.push(place);
            }
        }
        let is_allowed = removed.is_empty() || now <= as_times.max(as_shares) * (1.0 + tolerance);
        let distance = (now / as_times).ln().abs().min((now / as_shares).ln().abs());
        if is_allowed && distance < best_distance {
            best_set = removed;
            best_distance = distance;
        }
    }
    best_set
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gone(steps: &[(f64, f64)], now: f64) -> Vec<usize> {
        let steps: Vec<_> = steps.iter().map(|&(before, after)| Step { before, after }).collect();
        steps_to_remove(100.0, &steps, now, 0.05)
    }

    #[test]
    fn of_two_regressions_on_top_of_each_other_the_one_that_was_reverted_is_gone() {
        let small_first = [(100.0, 120.0), (120.0, 180.0)];
        let found = [180.0, 161.0, 150.0, 121.0, 102.0].map(|now| gone(&small_first, now));
        assert_eq!(found, [vec![], vec![0], vec![0], vec![1], vec![0, 1]]);

        let large_first = [(100.0, 180.0), (180.0, 200.0)];
        let found = [260.0, 181.0, 120.0, 111.0, 60.0].map(|now| gone(&large_first, now));
        assert_eq!(found, [vec![], vec![1], vec![0], vec![0], vec![0, 1]]);
    }

    #[test]
    fn a_regression_of_which_more_than_the_threshold_is_left_is_not_gone() {
        assert_eq!(gone(&[(100.0, 200.0)], 104.0), [0]);
        assert!(gone(&[(100.0, 200.0)], 106.0).is_empty());
    }
}
