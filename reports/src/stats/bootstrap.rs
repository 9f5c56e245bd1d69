//! The noise within runs, found by drawing whole blocks of neighbouring requests again.
//!
//! Neighbours share a batch and a queue, so drawing single requests would understate it.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Estimate, mean, variance};

const DRAWS: usize = 400;
/// A longer run is thinned evenly to about this many values, which bounds the cost of a draw.
const MAX_VALUES: usize = 50_000;

/// One run's values in order of size, each with the block that it came from.
pub struct Blocks {
    values: Vec<(f64, usize)>,
    sizes: Vec<usize>,
}

impl Blocks {
    pub fn new(blocks: Vec<Vec<f64>>) -> Self {
        let mut sizes = vec![0; blocks.len()];
        let tagged = blocks.into_iter().enumerate();
        let mut values: Vec<_> =
            tagged.flat_map(|(block, values)| values.into_iter().map(move |value| (value, block))).collect();
        values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let step = values.len().div_ceil(MAX_VALUES).max(1);
        let values: Vec<_> = values.into_iter().skip(step / 2).step_by(step).collect();
        values.iter().for_each(|&(_, block)| sizes[block] += 1);
        Self { values, sizes }
    }

    /// The percentile, or else the mean, when each block counts `weights[block]` times.
    fn statistic(&self, percentile: Option<f64>, weights: &[usize]) -> Option<f64> {
        let total: usize = self.sizes.iter().zip(weights).map(|(size, weight)| size * weight).sum();
        let mut weighted = self.values.iter().map(|&(value, block)| (value, weights[block]));
        let Some(percent) = percentile else {
            return Some(weighted.map(|(value, weight)| value * weight as f64).sum::<f64>() / total as f64);
        };
        let rank = (percent / 100.0 * total.checked_sub(1)? as f64).round() as usize;
        let mut passed = 0;
        weighted.find_map(|(value, weight)| {
            passed += weight;
            (passed > rank).then_some(value)
        })
    }
}

/// `log_ratio` with its error. All runs have one number of blocks. With `same_plan`, a block holds
/// the same requests in every run and is drawn for all at once, so what the prompts cause cancels.
pub fn estimate(
    log_ratio: f64,
    sides: [&[Blocks]; 2],
    percentile: Option<f64>,
    same_plan: bool,
) -> Option<Estimate> {
    let blocks = sides[0].first()?.sizes.len();
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut weights = || {
        let mut weights = vec![0; blocks];
        (0..blocks).for_each(|_| weights[random.random_range(0..blocks)] += 1);
        weights
    };
    let draw = |_| {
        let shared = weights();
        let [base, candidate] = sides.map(|runs| {
            let log = |run: &Blocks| {
                let weights = if same_plan { shared.clone() } else { weights() };
                run.statistic(percentile, &weights).map_or(f64::NAN, f64::ln)
            };
            mean(&runs.iter().map(log).collect::<Vec<_>>())
        });
        candidate - base
    };
    let draws: Vec<_> = (0..DRAWS).map(draw).filter(|ratio| ratio.is_finite()).collect();
    let degrees_of_freedom = blocks as f64 - 1.0;
    // A bootstrap of few blocks understates the variance, by the factor that Bessel's correction undoes.
    let standard_error = (variance(&draws) * blocks as f64 / degrees_of_freedom).sqrt();
    (draws.len() >= DRAWS / 2).then_some(Estimate { value: log_ratio, standard_error, degrees_of_freedom })
}
