//! When each conversation is due.

use std::time::Duration;

use anyhow::{Result, ensure};
use datasets::{Outline, Source};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};
use runs::{Amount, Kind};

use crate::spec::{AtKey, BenchSpec, Refusal};

/// The arrivals have a random stream of their own, since the prompts are drawn with the same seed.
const STREAM: u64 = 1;
const MAX_SECONDS: f64 = 366.0 * 24.0 * 3600.0;

/// The arrival times that `spec` asks for: a trace's own, or random ones.
pub fn for_spec(spec: &BenchSpec, outlines: &[Outline]) -> Result<Vec<Duration>, Refusal> {
    let load = &spec.load;
    if spec.kind != Kind::Serving || !matches!(spec.dataset()?, Source::Trace(_)) {
        let rate = load.request_rate.unwrap_or(Amount::INFINITE);
        return random(outlines.len(), rate, load.burstiness, load.seed).at_key("request_rate");
    }
    let recorded: Vec<_> =
        outlines.iter().map(|outline| outline.recorded_at.unwrap_or_default().as_secs_f64()).collect();
    match load.request_rate {
        Some(rate) => at_rate(&recorded, rate).at_key("request_rate"),
        None => scaled(&recorded, load.time_scale.unwrap_or(1.0)).at_key("time_scale"),
    }
}

/// Draws gamma-distributed gaps of shape `burstiness`: 1 is Poisson, less is burstier, infinity is even.
///
/// They are scaled so that the mean rate is exactly `rate`. By chance alone, 200 arrivals would miss
/// it by 7%.
fn random(count: usize, rate: Amount, burstiness: Amount, seed: u64) -> Result<Vec<Duration>> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(STREAM);
    let gaps = burstiness.finite().map(|shape| Gamma::new(shape, 1.0)).transpose()?;
    let mut time = 0.0;
    let next = |_| {
        let now = time;
        time += gaps.map_or(1.0, |gaps| gaps.sample(&mut rng));
        now
    };
    at_rate(&(0..count).map(next).collect::<Vec<_>>(), rate)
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
