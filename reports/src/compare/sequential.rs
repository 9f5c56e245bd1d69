//! The order of an interleaved comparison, and when it may look at its results and stop.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// With fewer pairs, Student's t is too wide for a look to be worth its share of the error rate.
const FIRST_LOOK: usize = 4;

/// The numbers of pairs after which to look. They are fixed before the first run, and each look
/// gets an equal share of the error rate, so stopping early cannot raise it.
#[derive(Clone, Debug)]
pub struct Schedule {
    looks: Vec<usize>,
    seed: u64,
}

impl Schedule {
    /// Looks come after whole ABBA blocks, further apart as pairs add up, and after the last pair.
    pub fn up_to(max_pairs: usize, seed: u64) -> Self {
        let next = |&pairs: &usize| pairs.checked_add(2 * (pairs / 6).max(1));
        let early = std::iter::successors(Some(FIRST_LOOK), next).take_while(|&pairs| pairs < max_pairs);
        Self { looks: early.chain([max_pairs]).collect(), seed }
    }

    /// The sides in the order that this pair runs them, where 0 is the base. Each two pairs are ABBA
    /// or BAAB, so a steady drift falls on both sides alike, and no cycle can stay in step.
    pub fn order(&self, pair: usize) -> [usize; 2] {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(pair as u64 / 2);
        if random.random::<bool>() == pair.is_multiple_of(2) { [0, 1] } else { [1, 0] }
    }

    /// How many looks there are.
    pub fn looks(&self) -> usize {
        self.looks.len()
    }

    /// Whether to look after this many pairs.
    pub fn looks_after(&self, pairs: usize) -> bool {
        self.looks.contains(&pairs)
    }
}
