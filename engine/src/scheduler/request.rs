//! The scheduler's requests and outputs.

use std::time::Instant;

use serde::Serialize;

use super::Limits;
use crate::sampling::{Sample, Sampler, Sampling, Token};

/// The prompt is not empty, `max_tokens` is not 0, and the request fits the scheduler's limits.
pub struct Request {
    pub prompt: Vec<Token>,
    pub max_tokens: usize,
    pub stop_tokens: Vec<Token>,
    pub sampler: Sampler,
    pub search: Search,
    /// Only requests with the same salt share blocks of the prefix cache.
    pub cache_salt: Option<String>,
    pub arrival: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Search {
    /// Parallel sampling of this many sequences, whose tokens are emitted as they are sampled.
    Samples(usize),
    /// Beam search, which emits its `keep` best sequences at the end. It ignores the sampler.
    Beams { width: usize, keep: usize, length_penalty: f64 },
}

impl Search {
    /// How many sequences it runs at once.
    pub fn width(self) -> usize {
        match self {
            Self::Samples(width) | Self::Beams { width, .. } => width,
        }
    }
}

impl Request {
    /// One greedy sequence, which no token stops.
    pub fn greedy(prompt: Vec<Token>, max_tokens: usize) -> Self {
        Self {
            prompt,
            max_tokens,
            stop_tokens: Vec::new(),
            sampler: Sampler::new(Sampling::GREEDY, 0),
            search: Search::Samples(1),
            cache_salt: None,
            arrival: Instant::now(),
        }
    }

    /// The most blocks that the request can hold. Its sequences share the prompt's full blocks, but each
    /// computes the prompt's last token for itself.
    pub fn max_blocks(&self, block_size: usize) -> usize {
        let shared = (self.prompt.len() - 1) / block_size;
        shared + self.search.width() * ((self.prompt.len() + self.max_tokens).div_ceil(block_size) - shared)
    }

    pub fn fits(&self, limits: &Limits) -> bool {
        self.search.width() <= limits.max_num_seqs && self.max_blocks(limits.block_size) <= limits.num_blocks
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finish {
    Stop,
    Length,
    /// The model computed a NaN or an infinity. This ends the whole request, and its sample is no token.
    Error,
}

/// One token of one of a request's sequences.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Output {
    /// The sequence's index within its request.
    pub index: usize,
    pub sample: Sample,
    /// Set on a sequence's last token.
    pub finish: Option<Finish>,
    pub admission: Admission,
}

/// When a request was first scheduled. Preemption does not change it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Admission {
    pub at: Instant,
    /// The prompt tokens that were prefix cache hits.
    pub cached_tokens: usize,
}

/// The prompt's length, and the conditions that end a sequence.
pub struct StopRules {
    pub prompt_len: usize,
    pub max_len: usize,
    pub stop_tokens: Vec<Token>,
}

impl StopRules {
    /// The finish reason, if `token` ends a sequence that has `len` tokens before it.
    pub fn finish(&self, len: usize, token: Token) -> Option<Finish> {
        let stop = self.stop_tokens.contains(&token).then_some(Finish::Stop);
        stop.or((len + 1 == self.max_len).then_some(Finish::Length))
    }
}
