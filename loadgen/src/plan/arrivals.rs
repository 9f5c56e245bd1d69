//! When each conversation is due.

use std::time::Duration;

use anyhow::{Result, ensure};
use datasets::Outline;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};
use runs::Amount;

use crate::spec::{AtKey, BenchSpec, Ramp, Refusal, require};

/// The arrivals have a random stream of their own, since the prompts are drawn with the same seed.
const STREAM: u64 = 1;
const MAX_SECONDS: f64 = 366.0 * 24.0 * 3600.0;

/// The arrival times that `spec` asks for: a recording's own, or random ones. Those past `--duration` are left out.
pub fn for_spec(spec: &BenchSpec, outlines: &[Outline]) -> Result<Vec<Duration>, Refusal> {
    let (load, count) = (&spec.load, outlines.len());
    let recorded = outlines.iter().map(|outline| Some(outline.origin().recorded_at?.as_secs_f64())).collect();
    let recorded = Option::<Vec<_>>::filter(recorded, |_| spec.is_self_timed());
    match (recorded, load.request_rate) {
        (Some(times), Some(rate)) => at_rate(&times, rate).at_key("request_rate"),
        (Some(times), None) => {
            let scale = load.time_scale.unwrap_or(1.0);
            let within = times
                .partition_point(|time| load.duration.is_none_or(|end| time * scale <= end.as_secs_f64()));
            scaled(&times[..within], scale).at_key("time_scale")
        }
        (None, rate) => {
            require(
                load.time_scale.is_none(),
                "time_scale",
                "the file has no times to scale; use --request-rate",
            )?;
            match spec.ramp() {
                Some(ramp) => ramped(count, ramp, load.burstiness, load.seed).at_key("ramp_up_strategy"),
                None => random(count, rate.unwrap_or(Amount::INFINITE), load.burstiness, load.seed)
                    .at_key("request_rate"),
            }
        }
    }
}

/// Random arrivals whose mean rate is exactly `rate`. By chance alone, 200 arrivals would miss it by 7%.
fn random(count: usize, rate: Amount, burstiness: Amount, seed: u64) -> Result<Vec<Duration>> {
    at_rate(&draw(count, burstiness, seed, |_| 1.0)?, rate)
}

/// Random arrivals that take exactly as long as the ramp's rates imply.
fn ramped(count: usize, ramp: Ramp, burstiness: Amount, seed: u64) -> Result<Vec<Duration>> {
    let mean_gap = |index: usize| 1.0 / ramp.rate_at(index as f64 / (count - 1).max(1) as f64);
    let span: f64 = (1..count).map(mean_gap).sum();
    at_rate(&draw(count, burstiness, seed, |before| mean_gap(before + 1))?, Amount((count - 1) as f64 / span))
}

/// Draws gamma-distributed gaps of shape `burstiness`: 1 is Poisson, less is burstier, infinity is even. The gap
/// after each arrival is multiplied by its `factor`.
fn draw(count: usize, burstiness: Amount, seed: u64, factor: impl Fn(usize) -> f64) -> Result<Vec<f64>> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(STREAM);
    let gaps = burstiness.finite().map(|shape| Gamma::new(shape, 1.0)).transpose()?;
    let mut time = 0.0;
    let next = |index| {
        let now = time;
        time += factor(index) * gaps.map_or(1.0, |gaps| gaps.sample(&mut rng));
        now
    };
    Ok((0..count).map(next).collect())
}

/// Stretches times in seconds, which start at 0 and are in order, to a mean rate.
pub fn at_rate(times: &[f64], rate: Amount) -> Result<Vec<Duration>> {
    let span = times.last().copied().filter(|&span| span > 0.0);
    scaled(times, span.map_or(0.0, |span| (times.len() - 1) as f64 / rate.0 / span))
}

/// Multiplies times in seconds by `scale`, and rounds them to microseconds.
pub fn scaled(times: &[f64], scale: f64) -> Result<Vec<Duration>> {
    ensure!(
        times.iter().all(|time| time * scale <= MAX_SECONDS),
        "the run would take over a year; raise --request-rate, or lower --time-scale"
    );
    Ok(times.iter().map(|time| Duration::from_micros((time * scale * 1e6).round() as u64)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: usize = 5001;

    /// The Kolmogorov-Smirnov distance of the gaps from a distribution, over its critical value at 1%.
    fn ks_ratio(burstiness: f64, seed: u64, cdf: impl Fn(f64) -> f64) -> f64 {
        let times = random(COUNT, Amount(16.0), Amount(burstiness), seed).unwrap();
        let mut gaps: Vec<f64> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect();
        gaps.sort_by(f64::total_cmp);
        let n = gaps.len() as f64;
        let distance =
            |(i, gap): (usize, &f64)| (cdf(*gap) - i as f64 / n).max((i + 1) as f64 / n - cdf(*gap));
        gaps.iter().enumerate().map(distance).fold(0.0, f64::max) / (1.628 / n.sqrt())
    }

    #[test]
    fn gaps_pass_a_kolmogorov_smirnov_test_against_their_own_distribution_only() {
        let exponential = |gap: f64| 1.0 - (-16.0 * gap).exp();
        let gamma_of_shape_2 = |gap: f64| 1.0 - (-32.0 * gap).exp() * (1.0 + 32.0 * gap);
        for seed in 0..5 {
            assert!(ks_ratio(1.0, seed, exponential) < 1.0);
            assert!(ks_ratio(2.0, seed, gamma_of_shape_2) < 1.0);
            assert!(ks_ratio(2.0, seed, exponential) > 1.0);
            assert!(ks_ratio(0.7, seed, exponential) > 1.0);
        }
    }

    #[test]
    fn the_mean_rate_is_the_one_asked_for() {
        let times = random(201, Amount(200.0), Amount(1.0), 3).unwrap();
        assert_eq!((times[0], times[200]), (Duration::ZERO, Duration::from_secs(1)));
    }

    #[test]
    fn infinity_means_all_at_once_as_a_rate_and_even_gaps_as_a_burstiness() {
        assert_eq!(random(3, Amount::INFINITE, Amount(1.0), 0).unwrap(), [Duration::ZERO; 3]);
        assert_eq!(
            random(3, Amount(10.0), Amount::INFINITE, 0).unwrap(),
            [0, 100, 200].map(Duration::from_millis)
        );
    }

    #[test]
    fn an_absurd_rate_is_an_error() {
        assert!(
            random(3, Amount(1e-300), Amount(1.0), 0).unwrap_err().to_string().contains("--request-rate")
        );
    }
}
