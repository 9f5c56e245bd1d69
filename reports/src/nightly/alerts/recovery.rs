//! Which of several losses in one metric are gone, given the metric's value now.
//!
//! Losses lie on top of each other, and any of them may be reverted first. Some add a fixed time and some a share, so
//! each set of losses is tried both ways, and the set that best explains the value wins.

use runs::metrics::Metric;

use super::{Effect, Regression};

/// Every set of the losses is tried, so only the oldest so many are.
const MAX_LOSSES: usize = 12;

/// The numbers of the alerts whose effect on this `metric` of this `track` is newly gone, now that it has this `value`.
pub fn recovered_effects(alerts: &[Regression], track: &str, metric: &Metric, value: f64) -> Vec<u32> {
    let effect_of = |alert| {
        let is_wanted = |effect: &&Effect| effect.track == track && effect.metric == metric.name;
        let alert: &Regression = alert;
        alert
            .effects
            .iter()
            .find(is_wanted)
            .filter(|effect| alert.stands() || effect.recovered_at.is_some())
            .map(|effect| (alert, effect))
    };
    let mut all: Vec<_> = alerts.iter().filter_map(effect_of).collect();
    all.sort_by_key(|(alert, _)| alert.first_bad.date);
    let is_awaited =
        |(alert, effect): &(&Regression, &Effect)| alert.is_unresolved() && effect.recovered_at.is_none();
    let Some(mut first) = all.iter().position(is_awaited) else { return Vec::new() };
    // A loss that was still there when a later one came is part of the level that the later one started from.
    for earlier in (0..first).rev() {
        if all[earlier].1.recovered_at > Some(all[first].0.first_bad.date) {
            first = earlier;
        }
    }
    let (floor, threshold) = (metric.cost(all[first].1.before), all[first].1.threshold_percent);
    let present: Vec<_> =
        all[first..].iter().filter(|(_, effect)| effect.recovered_at.is_none()).take(MAX_LOSSES).collect();
    let steps: Vec<_> =
        present.iter().map(|(_, effect)| [effect.before, effect.after].map(|end| metric.cost(end))).collect();
    let gone = best_to_remove(floor, &steps, metric.cost(value), threshold / 100.0);
    present
        .iter()
        .enumerate()
        .filter(|(place, _)| gone >> place & 1 == 1)
        .map(|(_, (alert, _))| alert.number)
        .collect()
}

/// The set of `steps`, as bits, without which the cost would be nearest to `now`. A set counts only if `now` is no more
/// than `tolerance` above what it leaves.
fn best_to_remove(floor: f64, steps: &[[f64; 2]], now: f64, tolerance: f64) -> usize {
    let distance = |removed: usize| {
        let kept =
            || steps.iter().enumerate().filter(|(place, _)| removed >> place & 1 == 0).map(|(_, step)| step);
        let added = floor + kept().map(|[before, after]| after - before).sum::<f64>();
        let scaled = floor * kept().map(|[before, after]| after / before).product::<f64>();
        let is_allowed = removed == 0 || now <= added.max(scaled) * (1.0 + tolerance);
        is_allowed.then(|| ((now / added).ln().abs().min((now / scaled).ln().abs()), removed))
    };
    (0..1 << steps.len())
        .filter_map(distance)
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(0, |(_, removed)| removed)
}

#[test]
fn of_two_losses_on_top_of_each_other_the_one_that_was_reverted_is_gone() {
    let gone = |steps: [[f64; 2]; 2], now| best_to_remove(100.0, &steps, now, 0.05);
    let (small_first, large_first) = ([[100.0, 120.0], [120.0, 180.0]], [[100.0, 180.0], [180.0, 200.0]]);
    assert_eq!(
        [180.0, 161.0, 150.0, 121.0, 102.0].map(|now| gone(small_first, now)),
        [0b00, 0b01, 0b01, 0b10, 0b11]
    );
    assert_eq!(
        [260.0, 181.0, 120.0, 111.0, 60.0].map(|now| gone(large_first, now)),
        [0b00, 0b10, 0b01, 0b01, 0b11]
    );
}

#[test]
fn a_loss_of_which_more_than_the_threshold_is_left_is_not_gone() {
    assert_eq!([104.0, 106.0].map(|now| best_to_remove(100.0, &[[100.0, 200.0]], now, 0.05)), [1, 0]);
}
