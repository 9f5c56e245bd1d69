//! Finds a regression that built up in steps, each of which was small enough to pass.
//!
//! Tonight is held against the best level that the scenario has shown since somebody last answered for its speed.
//! That is mostly a lucky level, so it is raised by as much as luck can explain.

use jiff::Timestamp;
use runs::metrics::Metric;

use super::base::is_reliable;
use super::effect::{Effect, is_derived};
use super::regression::Regression;
use super::scatter::Scatter;
use super::tonight::ScenarioNights;
use crate::compare::Options;
use crate::history::{NightRef, NightRuns};

/// The median of this many nights in a row is a level too, and a less lucky one than a single night.
const WINDOW: usize = 5;
/// The standard deviation of that median, as a share of one night's.
const WINDOW_SPREAD: f64 = 0.54;

/// A metric that is worse than its best level by twice the threshold.
pub struct Creep {
    pub effect: Effect,
    /// A night on the best level.
    pub best_night: NightRef,
    pub is_beyond_noise: bool,
}

/// One night's value of a metric.
#[derive(Clone)]
struct Level {
    night: NightRef,
    value: f64,
    /// The logarithm of the value's cost, so that higher is always worse.
    log_cost: f64,
    has_passed: bool,
}

/// Returns the creep in one metric of a scenario, if it has any.
pub fn find(
    scenario: &ScenarioNights,
    metric: &Metric,
    alerts: &[Regression],
    options: &Options,
) -> Option<Creep> {
    let value = scenario.newest.figure(metric)?;
    let log_cost = metric.cost(value).ln();
    let levels = levels(scenario, metric, alerts, options);
    let scatter = Scatter::measure(scenario, metric);
    let (best, allowance) = best_level(&levels, scatter.map_or(0.0, |scatter| scatter.spread))?;

    let threshold = scenario.track.tolerance.percent_for(metric, best.value);
    let excess = log_cost - best.log_cost - allowance;
    if 100.0 * excess.exp_m1() <= 2.0 * threshold {
        return None;
    }
    Some(Creep {
        effect: scenario.effect(&metric.name, best.value, value, threshold),
        best_night: best.night.clone(),
        is_beyond_noise: scatter.is_some_and(|scatter| scatter.cannot_explain(log_cost - best.log_cost, 1)),
    })
}

/// The metric on each night since the last answer, oldest first. A night that was judged and did not pass is left out.
fn levels(
    scenario: &ScenarioNights,
    metric: &Metric,
    alerts: &[Regression],
    options: &Options,
) -> Vec<Level> {
    let level = |night: NightRef, value: f64, has_passed: bool| Level {
        night,
        value,
        log_cost: metric.cost(value).ln(),
        has_passed,
    };
    let alert = newest_alert(scenario, metric, alerts);
    let accepted = scenario.passed.iter().rfind(|night| night.is_accepted()).map(|night| night.date);
    let since = accepted.max(alert.map(|alert| alert.seen.date)).unwrap_or(Timestamp::MIN);

    let is_unjudged =
        |night: &&NightRuns| night.checked().is_none() && !night.is_accepted() && is_reliable(night, options);
    let passed = scenario.passed.iter().map(|night| (night, true));
    let unjudged = scenario.earlier.iter().filter(is_unjudged).map(|night| (night, false));
    let mut levels = Vec::new();
    for (night, has_passed) in passed.chain(unjudged) {
        if night.date >= since
            && let Some(value) = night.figure(metric)
        {
            levels.push(level(night.reference(), value, has_passed));
        }
    }
    // An alert remembers its level, even if its night is gone.
    if let Some(alert) = alert
        && alert.seen.date >= since
        && levels.iter().all(|level| level.night.key != alert.seen.key)
        && let Some(effect) = alert.effects_in(&scenario.track.id).find(|effect| effect.metric == metric.name)
    {
        levels.push(level(alert.seen.clone(), effect.after, true));
    }
    levels.sort_by_key(|level| level.night.date);
    levels
}

/// The newest earlier alert that accounts for a worse level of this metric.
fn newest_alert<'r>(
    scenario: &ScenarioNights,
    metric: &Metric,
    alerts: &'r [Regression],
) -> Option<&'r Regression> {
    let track = &scenario.track.id;
    let accounts_for_metric = |alert: &&Regression| {
        let moved_it = match alert.effects_in(track).find(|effect| effect.metric == metric.name) {
            Some(effect) => effect.recovered_at.is_none(),
            None => is_derived(metric),
        };
        moved_it && scenario.inherits(alert)
    };
    alerts.iter().filter(accounts_for_metric).max_by_key(|alert| alert.seen.date)
}

/// The best level, and how much of it may be luck, as a logarithm.
fn best_level(levels: &[Level], noise: f64) -> Option<(&Level, f64)> {
    // The best of n draws lies about sqrt(2 ln n) standard deviations from their mean.
    let luck = noise * (2.0 * (levels.len() as f64).ln()).sqrt();
    let mut candidates = Vec::new();
    for level in levels.iter().filter(|level| level.has_passed) {
        candidates.push((level, luck));
    }
    for window in levels.windows(WINDOW) {
        let mut sorted: Vec<_> = window.iter().collect();
        sorted.sort_by(|a, b| a.log_cost.total_cmp(&b.log_cost));
        candidates.push((sorted[WINDOW / 2], WINDOW_SPREAD * luck));
    }
    candidates.into_iter().min_by(|a, b| (a.0.log_cost + a.1).total_cmp(&(b.0.log_cost + b.1)))
}
