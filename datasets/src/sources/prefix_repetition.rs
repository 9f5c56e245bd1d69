//! Filler whose prompts each begin with one of a few prefixes, as a server with several system prompts gets.

use rand::Rng;
use rand::seq::SliceRandom;

use crate::draw::Collector;

/// The lengths of a `prefix_repetition` dataset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PrefixRepetition {
    /// The length of each prefix.
    pub prefix_len: u32,
    /// The length of the text after it, with the tokens that the server adds.
    pub suffix_len: u32,
    /// How many prefixes there are. Each opens as many prompts as the others, to within one.
    pub num_prefixes: usize,
    /// The length of a reply.
    pub output_len: u32,
}

impl PrefixRepetition {
    pub(crate) fn draw(&self, collector: &mut Collector) {
        let (mut rng, count) = (collector.rng(), collector.wanted());
        let first_seed: u64 = rng.random();
        let mut prefixes: Vec<_> =
            (0..count).map(|place| (place * self.num_prefixes.min(count) / count) as u64).collect();
        if collector.draw.shuffle {
            prefixes.shuffle(&mut rng);
        }
        let tokens = collector.without_overhead(self.prefix_len + self.suffix_len);
        let prefix_len = self.prefix_len.min(tokens);
        for prefix in prefixes {
            let parts = [(first_seed.wrapping_add(prefix), prefix_len), (rng.random(), tokens - prefix_len)];
            collector.offer_filler(&parts, self.output_len);
        }
    }
}
