//! How much a metric varies between a scenario's nights, and whether a regression has outlasted that.
//!
//! The history's noise is the scatter around fitted levels, so a climb that the fit has missed counts as noise there.
//! This estimate comes from the steps between nights, to which neither a steady climb nor one jump adds anything.

use runs::metrics::Metric;
use runs::sample::median;

use super::effect::Effect;
use super::tonight::ScenarioNights;
use crate::history::NightRef;
use crate::stats::mean;

/// Fewer steps from night to night show no noise.
const MIN_STEPS: usize = 3;
/// Noise changes too, so only this many of the last nights measure it.
const RECENT_NIGHTS: usize = 30;
/// Turns a median absolute deviation into the standard deviation of normal noise.
const MAD_TO_SPREAD: f64 = 1.4826;
/// An estimate from n steps may well be too low, so it is raised by this share over √n.
const ESTIMATE_ERROR: f64 = 2.0;
/// A change of this many standard deviations is not noise, even against the luckiest of the recent nights.
const SPREADS_BEYOND_NOISE: f64 = 3.5;
/// A large regression on this many nights in a row has lasted.
const LASTING_NIGHTS: usize = 3;

/// The scatter of one metric between nights.
#[derive(Clone, Copy)]
pub struct Scatter {
    /// The standard deviation of the logarithm of one night's value.
    pub spread: f64,
    steps: usize,
}

impl Scatter {
    /// Returns `None` while the scenario has too few nights.
    pub fn measure(scenario: &ScenarioNights, metric: &Metric) -> Option<Self> {
        let logs: Vec<_> = log_costs(scenario, metric, None).take(RECENT_NIGHTS).collect();
        let steps: Vec<_> = logs.windows(2).map(|pair| pair[0] - pair[1]).collect();
        if steps.len() < MIN_STEPS {
            return None;
        }
        let typical_step = median(steps.iter().copied())?;
        let deviation = median(steps.iter().map(|step| (step - typical_step).abs()))?;
        // A step has the noise of two nights.
        Some(Self { spread: MAD_TO_SPREAD * deviation / 2.0_f64.sqrt(), steps: steps.len() })
    }

    /// Whether noise cannot explain that the mean of so many `nights` is worse than one other night by `log_change`.
    pub fn cannot_explain(self, log_change: f64, nights: usize) -> bool {
        let cautious_spread = self.spread * (1.0 + ESTIMATE_ERROR / (self.steps as f64).sqrt());
        log_change > SPREADS_BEYOND_NOISE * cautious_spread * (1.0 + 1.0 / nights as f64).sqrt()
    }
}

/// Whether the last nights since `base` were all past the threshold, and together beyond the noise if that is known.
pub fn has_lasted(scenario: &ScenarioNights, effect: &Effect, base: &NightRef) -> bool {
    let metric = effect.metric();
    let before = metric.cost(effect.before).ln();
    let threshold = (effect.threshold_percent / 100.0).ln_1p();
    let changes = log_costs(scenario, &metric, Some(base)).map(|log| log - before);
    let changes: Vec<_> = changes.take_while(|&change| change > threshold).collect();
    if changes.len() < LASTING_NIGHTS {
        return false;
    }
    Scatter::measure(scenario, &metric)
        .is_none_or(|scatter| scatter.cannot_explain(mean(&changes), changes.len()))
}

/// The logarithm of the metric's cost on each night after `since`, the newest first. Higher is always worse.
fn log_costs(
    scenario: &ScenarioNights,
    metric: &Metric,
    since: Option<&NightRef>,
) -> impl Iterator<Item = f64> {
    let newest_first = scenario.earlier.iter().chain([&scenario.newest]).rev();
    let nights = newest_first.take_while(move |night| since.is_none_or(|since| night.date > since.date));
    let values = nights.filter(|night| night.client_kept_up()).filter_map(|night| night.figure(metric));
    values.map(|value| metric.cost(value).ln())
}
