//! Filler of chosen lengths.

use rand::Rng;
use rand_distr::{Distribution, Exp1};

use crate::draw::Collector;

/// The lengths of a `random` dataset. A prompt's length is the one that the server counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Random {
    /// The mean length of a prompt, after its prefix.
    pub input_len: u32,
    /// The mean length of a reply.
    pub output_len: u32,
    /// The lengths of prompts, and then of replies, are uniform within this share of their mean, from 0 to below 1.
    pub range_ratios: [f64; 2],
    /// The length of an opening that all prompts share.
    pub prefix_len: u32,
    /// Draw reply lengths from an exponential distribution instead, cut off at this length.
    pub output_cap: Option<u32>,
}

impl Random {
    /// The shortest and longest prompt, prefix included.
    pub fn input_range(&self) -> (u32, u32) {
        let (low, high) = around(self.input_len, self.range_ratios[0]);
        (low + self.prefix_len, high + self.prefix_len)
    }

    /// The shortest and longest reply.
    pub fn output_range(&self) -> (u32, u32) {
        self.output_cap.map_or(around(self.output_len, self.range_ratios[1]), |cap| (1, cap))
    }

    pub(crate) fn draw(&self, collector: &mut Collector) {
        let mut rng = collector.rng();
        let prefix_seed = rng.random();
        let ((min_input, max_input), (min_output, max_output)) = (self.input_range(), self.output_range());
        while collector.wanted() > 0 && !collector.drops_nearly_all() {
            let tokens = collector.without_overhead(rng.random_range(min_input..=max_input));
            let output_len = match self.output_cap {
                // An exponential modulo the cap has the same distribution as one truncated at the cap.
                Some(cap) => {
                    let unit: f64 = Exp1.sample(&mut rng);
                    (unit * f64::from(self.output_len)) as u32 % cap + 1
                }
                None => rng.random_range(min_output..=max_output),
            };
            let prefix = self.prefix_len.min(tokens);
            collector.offer_filler(&[(prefix_seed, prefix), (rng.random(), tokens - prefix)], output_len);
        }
    }
}

fn around(mean: u32, ratio: f64) -> (u32, u32) {
    // The tolerance keeps 100 × 0.1 from rounding up to 11.
    let spread = (f64::from(mean) * ratio - 1e-9).ceil() as u32;
    (mean.saturating_sub(spread).max(1), mean + spread)
}
