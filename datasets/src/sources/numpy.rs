//! The integers that NumPy's `default_rng(seed).integers` draws, so that a seed gives the lengths that it does in vLLM.

use std::ops::RangeInclusive;

const MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;

/// The PCG64 generator, which hands out each of its words in two halves.
#[derive(Clone)]
pub struct Generator {
    state: u128,
    increment: u128,
    upper_half: Option<u32>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let words = seed_sequence(seed);
        let wide =
            |at: usize| [1, 0, 3, 2].iter().fold(0, |sum, &place| sum << 32 | u128::from(words[at + place]));
        let increment = wide(4) << 1 | 1;
        let state = increment.wrapping_add(wide(0)).wrapping_mul(MULTIPLIER).wrapping_add(increment);
        Self { state, increment, upper_half: None }
    }

    /// Uses Lemire's method. A range of one value takes nothing from the generator.
    pub fn integer(&mut self, range: &RangeInclusive<u32>) -> u32 {
        let size = u64::from(range.end() - range.start()) + 1;
        if size == 1 {
            return *range.start();
        }
        loop {
            let scaled = u64::from(self.half_word()) * size;
            if scaled % (1 << 32) >= (1 << 32) % size {
                return range.start() + (scaled >> 32) as u32;
            }
        }
    }

    fn half_word(&mut self) -> u32 {
        self.upper_half.take().unwrap_or_else(|| {
            self.state = self.state.wrapping_mul(MULTIPLIER).wrapping_add(self.increment);
            let word =
                ((self.state >> 64) as u64 ^ self.state as u64).rotate_right((self.state >> 122) as u32);
            self.upper_half = Some((word >> 32) as u32);
            word as u32
        })
    }
}

/// The first eight words that `SeedSequence(seed)` generates.
fn seed_sequence(seed: u64) -> [u32; 8] {
    let fold = |word: u32| word ^ word >> 16;
    let hasher = |mut key: u32, factor: u32| {
        move |word: u32| {
            let masked = word ^ key;
            key = key.wrapping_mul(factor);
            fold(masked.wrapping_mul(key))
        }
    };
    let mut hash = hasher(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [seed as u32, (seed >> 32) as u32, 0, 0].map(&mut hash);
    for (from, to) in (0..16).map(|pair| (pair / 4, pair % 4)).filter(|(from, to)| from != to) {
        pool[to] =
            fold(pool[to].wrapping_mul(0xca01_f9dd).wrapping_sub(hash(pool[from]).wrapping_mul(0x4973_f715)));
    }
    let mut hash = hasher(0x8b51_f9dd, 0x58f3_8ded);
    std::array::from_fn(|place| hash(pool[place % 4]))
}

#[test]
fn the_draws_are_numpys() {
    let draws = |seed| {
        let mut generator = Generator::new(seed);
        [48..=80, 48..=80, 48..=80, 7..=7, 1..=3_000_000_000, 1..=3_000_000_000]
            .map(|range| generator.integer(&range))
    };
    assert_eq!(draws(0), [76, 69, 64, 7, 809360141, 923488269]);
    assert_eq!(draws(1 << 40), [78, 59, 60, 7, 2985688073, 473165108]);
}
