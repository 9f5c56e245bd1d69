//! A request's sampling parameters. The back end does the sampling itself.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub type Token = u32;

/// What a back end samples from logits that hold a NaN or an infinity.
pub const NO_TOKEN: Token = Token::MAX;
/// The most top logprobs that a draw can ask for.
pub const MAX_TOP: usize = 32;
/// Below this, dividing by the temperature could overflow, and would pick the likeliest token anyway.
const GREEDY_TEMPERATURE: f32 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub temperature: f32,
    /// Keep only this many of the likeliest tokens, and any that tie with the last of them.
    pub top_k: Option<usize>,
    /// After top-k, keep the fewest tokens that hold this share of the probability, and any ties.
    pub top_p: f32,
}

impl Sampling {
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: None, top_p: 1.0 };

    pub fn is_greedy(&self) -> bool {
        self.temperature < GREEDY_TEMPERATURE
    }
}

/// The parameters and the random number for sampling one token. A back end therefore keeps no state for a
/// request, and a seed gives the same draws in any batch.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub sampling: Sampling,
    /// Uniform in `0..1`.
    pub uniform: f32,
    /// If set, report the token's log-probability, and this many of the likeliest tokens.
    pub logprobs: Option<usize>,
}

/// A token, and its natural log-probability under the model: before temperature, top-k and top-p.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Candidate {
    pub token: Token,
    pub logprob: f32,
}

/// The result of a draw. Only `chosen.token` is set unless the draw asked for logprobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub chosen: Candidate,
    /// Likeliest first. Ties go to the lowest token id.
    pub top: [Candidate; MAX_TOP],
    /// As many as the draw asked for, if the vocabulary has that many.
    pub top_len: usize,
}

impl Sample {
    pub fn from_token(token: Token) -> Self {
        Self { chosen: Candidate { token, logprob: 0.0 }, ..Self::default() }
    }

    pub fn top(&self) -> &[Candidate] {
        &self.top[..self.top_len]
    }
}

/// The source of one sequence's draws.
#[derive(Clone)]
pub struct Sampler {
    sampling: Sampling,
    logprobs: Option<usize>,
    rng: ChaCha8Rng,
}

impl Sampler {
    pub fn new(sampling: Sampling, seed: u64) -> Self {
        Self { sampling, logprobs: None, rng: ChaCha8Rng::seed_from_u64(seed) }
    }

    /// See [`Draw::logprobs`].
    pub fn with_logprobs(self, logprobs: Option<usize>) -> Self {
        Self { logprobs, ..self }
    }

    /// The sampler of a request's sequence `index`. Sequence 0 draws the same numbers as with `n` = 1.
    pub fn branch(&self, index: usize) -> Self {
        let mut branch = self.clone();
        branch.rng.set_stream(index as u64);
        branch
    }

    /// The draws of the next tokens. They stay the same until [`Self::skip`] passes them.
    pub fn draws(&self) -> impl Iterator<Item = Draw> {
        let draw = |uniform| Draw { sampling: self.sampling, uniform, logprobs: self.logprobs };
        self.rng.clone().random_iter().map(draw)
    }

    pub fn skip(&mut self, draws: usize) {
        for _ in 0..draws {
            self.rng.random::<f32>();
        }
    }
}
