//! Filler of chosen lengths.

use rand::Rng;
use rand_distr::{Distribution, Exp1};

use super::numpy::Generator;
use crate::draw::Collector;
use crate::{Conversation, Deferred, Turn};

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
    pub(crate) fn lengths(&self) -> [String; 2] {
        let [mut input, mut output] = [self.input_range(), self.output_range()]
            .map(|(least, most)| if least == most { most.to_string() } else { format!("{least}-{most}") });
        input.extend((self.prefix_len > 0).then(|| format!(" ({} shared)", self.prefix_len)));
        output.extend(self.output_cap.map(|_| format!(" (scale {})", self.output_len)));
        [input, output]
    }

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
        self.draw_with(collector, |collector, parts, output_len| {
            _ = collector.offer_filler(parts, output_len)
        });
    }

    /// Draws requests that each hold `size` prompts. The server's context limits each prompt, and not their sum.
    pub(crate) fn draw_batches(&self, size: u32, collector: &mut Collector) {
        let mut text = Vec::new();
        self.draw_with(collector, |collector, parts, output_len| {
            let overhead = collector.draw.overhead;
            let input_len = parts.iter().map(|part| u64::from(part.1)).sum::<u64>();
            if collector.fits(input_len + u64::from(overhead), 0) {
                text.extend(parts);
            }
            if text.len() == size as usize * parts.len() {
                let batch = Deferred {
                    text: std::mem::take(&mut text),
                    images: Vec::new(),
                    parts_per_text: Some(parts.len()),
                };
                let mut turn = Turn::generated(batch, output_len);
                // The server adds its tokens to each text.
                turn.input_len = turn.input_len.saturating_add((size - 1) * overhead);
                collector.add(Conversation::single(turn).into());
            }
        });
    }

    /// Hands each prompt's parts and its reply's length to `offer`.
    pub(crate) fn draw_with(
        &self,
        collector: &mut Collector,
        mut offer: impl FnMut(&mut Collector, &[(u64, u32)], u32),
    ) {
        let mut rng = collector.rng();
        let prefix_seed = rng.random();
        let ((min_input, max_input), (min_output, max_output)) = (self.input_range(), self.output_range());
        let mut as_in_vllm = self.vllm_lengths(collector);
        while collector.wanted() > 0 && !collector.drops_nearly_all() {
            let input_len = rng.random_range(min_input..=max_input);
            let output_len = match self.output_cap {
                // An exponential modulo the cap has the same distribution as one truncated at the cap.
                Some(cap) => {
                    let unit: f64 = Exp1.sample(&mut rng);
                    (unit * f64::from(self.output_len)) as u32 % cap + 1
                }
                None => rng.random_range(min_output..=max_output),
            };
            // Our own draws stand in for the prompts that take the place of dropped ones.
            let (input_len, output_len) = as_in_vllm.next().unwrap_or((input_len, output_len));
            let tokens = collector.without_overhead(input_len);
            let prefix = self.prefix_len.min(tokens);
            offer(collector, &[(prefix_seed, prefix), (rng.random(), tokens - prefix)], output_len);
        }
    }

    /// The lengths that `vllm bench serve` draws with the same seed and count: all the prompts', then all the replies'.
    fn vllm_lengths(&self, collector: &Collector) -> impl Iterator<Item = (u32, u32)> + use<> {
        let count =
            if self.output_cap.is_none() && self.range_ratios != [0.0; 2] { collector.wanted() } else { 0 };
        let range = |mean: u32, ratio: f64| {
            (f64::from(mean) * (1.0 - ratio)).floor() as u32..=(f64::from(mean) * (1.0 + ratio)).ceil() as u32
        };
        let special = collector.draw.tokenizer.special_tokens();
        let (inputs, added) =
            (range(self.input_len.saturating_sub(special), self.range_ratios[0]), special + self.prefix_len);
        let outputs = range(self.output_len, self.range_ratios[1]);
        let outputs = (*outputs.start()).max(1)..=*outputs.end();
        let mut of_inputs = Generator::new(collector.draw.seed);
        let mut of_outputs = of_inputs.clone();
        (0..count).for_each(|_| _ = of_outputs.integer(&inputs));
        (0..count).map(move |_| ((of_inputs.integer(&inputs) + added).max(1), of_outputs.integer(&outputs)))
    }
}

fn around(mean: u32, ratio: f64) -> (u32, u32) {
    // The tolerance keeps 100 × 0.1 from rounding up to 11.
    let spread = (f64::from(mean) * ratio - 1e-9).ceil() as u32;
    (mean.saturating_sub(spread).max(1), mean + spread)
}
