//! Continuous batching over a paged KV cache, with no tensors, clock or I/O.
//!
//! A sequence is two counters, tokens known and tokens computed. A step closes some of the gap between
//! them, so prefill, chunked prefill, decode and recompute are one case. Sequences are served in order
//! of arrival and preempted in the reverse order, so the oldest always advances.

mod blocks;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Instant;

use serde::Serialize;

use crate::executor::{Batch, BlockId, Token};
use crate::sampling::{Sample, Sampler};
use blocks::BlockPool;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    pub max_num_seqs: usize,
    pub max_num_batched_tokens: usize,
    pub block_size: usize,
    #[serde(rename = "num_gpu_blocks")]
    pub num_blocks: usize,
}

impl Limits {
    /// How many tokens the KV cache holds.
    pub fn capacity(&self) -> usize {
        self.num_blocks * self.block_size
    }
}

/// The prompt is not empty, `max_tokens` is not 0, and together they fit in the KV cache.
pub struct Request {
    pub prompt: Vec<Token>,
    pub max_tokens: usize,
    pub stop_tokens: Vec<Token>,
    pub sampler: Sampler,
    pub arrival: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finish {
    Stop,
    Length,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Output {
    pub token: Token,
    /// Set on a sequence's last token.
    pub finish: Option<Finish>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    pub running: usize,
    pub waiting: usize,
    /// The share of KV blocks in use.
    pub cache_usage: f64,
    /// The total since the start.
    pub preemptions: u64,
}

struct Sequence<Owner> {
    owner: Owner,
    /// The prompt, then what has been generated.
    tokens: Vec<Token>,
    /// How many of `tokens` are in the KV cache.
    computed: usize,
    blocks: Vec<BlockId>,
    max_len: usize,
    stop_tokens: Vec<Token>,
    sampler: Sampler,
    arrival: Instant,
}

impl<Owner> Sequence<Owner> {
    /// Puts as many uncomputed tokens in the batch as `budget` leaves room for.
    fn join(&mut self, batch: &mut Batch, budget: usize) {
        let end = self.tokens.len().min(self.computed + (budget - batch.tokens.len()));
        let draw = (end == self.tokens.len()).then(|| self.sampler.draw());
        batch.push(&self.tokens[self.computed..end], self.computed, &self.blocks, draw);
        batch.latest_arrival = batch.latest_arrival.max(Some(self.arrival));
    }

    fn extend(&mut self, token: Token) -> Output {
        self.tokens.push(token);
        let stop = self.stop_tokens.contains(&token).then_some(Finish::Stop);
        Output { token, finish: stop.or((self.tokens.len() == self.max_len).then_some(Finish::Length)) }
    }
}

/// `Owner` is whatever the caller needs to tell whose a token is.
pub struct Scheduler<Owner> {
    limits: Limits,
    pool: BlockPool,
    /// Oldest first. Each is in every batch, and only the last can be part-way through its prefill.
    running: Vec<Sequence<Owner>>,
    /// Oldest first, and all younger than the running ones. They hold no blocks.
    waiting: VecDeque<Sequence<Owner>>,
    preemptions: u64,
}

impl<Owner> Scheduler<Owner> {
    pub fn new(limits: Limits) -> Self {
        let pool = BlockPool::new(limits.num_blocks, limits.block_size);
        Self { limits, pool, running: Vec::new(), waiting: VecDeque::new(), preemptions: 0 }
    }

    pub fn add(&mut self, request: Request, owner: Owner) {
        let Request { prompt: mut tokens, max_tokens, stop_tokens, sampler, arrival } = request;
        let max_len = tokens.len() + max_tokens;
        assert!(!tokens.is_empty() && max_tokens > 0 && max_len <= self.limits.capacity());
        tokens.reserve_exact(max_tokens);
        let blocks = Vec::with_capacity(max_len.div_ceil(self.limits.block_size));
        let sequence =
            Sequence { owner, tokens, computed: 0, blocks, max_len, stop_tokens, sampler, arrival };
        self.waiting.push_back(sequence);
    }

    /// Drops the sequence whose owner matches, if it has not finished yet.
    pub fn cancel(&mut self, matches: impl Fn(&Owner) -> bool) {
        if let Some(index) = self.running.iter().position(|sequence| matches(&sequence.owner)) {
            self.pool.release(&mut self.running.remove(index).blocks);
        } else if let Some(index) = self.waiting.iter().position(|sequence| matches(&sequence.owner)) {
            self.waiting.remove(index);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    pub fn load(&self) -> Load {
        Load {
            running: self.running.len(),
            waiting: self.waiting.len(),
            cache_usage: self.pool.used() as f64 / self.limits.num_blocks as f64,
            preemptions: self.preemptions,
        }
    }

    /// Refills `batch` with the next step. Nothing may be added or cancelled until its [`Self::commit`].
    pub fn schedule(&mut self, batch: &mut Batch) {
        let Limits { max_num_seqs, max_num_batched_tokens: budget, .. } = self.limits;
        batch.clear();
        self.make_room();
        for sequence in &mut self.running {
            sequence.join(batch, budget);
        }
        while self.running.len() < max_num_seqs && batch.tokens.len() < budget {
            let Some(mut sequence) = self.admit() else { break };
            sequence.join(batch, budget);
            self.running.push(sequence);
        }
    }

    /// Gives each running sequence blocks for its newest token, taking them from the youngest if need be.
    fn make_room(&mut self) {
        let mut served = 0;
        while let Some(sequence) = self.running.get_mut(served) {
            if self.pool.grow(&mut sequence.blocks, sequence.tokens.len()) {
                served += 1;
            } else if let Some(mut youngest) = self.running.pop() {
                self.pool.release(&mut youngest.blocks);
                youngest.computed = 0;
                self.waiting.push_front(youngest);
                self.preemptions += 1;
            }
        }
    }

    /// The oldest waiting sequence, if its whole prompt fits. Starting one that does not would only
    /// waste its first chunks.
    fn admit(&mut self) -> Option<Sequence<Owner>> {
        let next = self.waiting.front_mut()?;
        if self.pool.grow(&mut next.blocks, next.tokens.len()) { self.waiting.pop_front() } else { None }
    }

    /// The owner of each chunk in the batch that was just scheduled.
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.running.iter().map(|sequence| &sequence.owner)
    }

    /// Records that `batch` has been computed, and hands each sampled token to `emit`.
    pub fn commit(&mut self, batch: &Batch, sampled: &[Sample], mut emit: impl FnMut(&Owner, Output)) {
        let (mut chunks, mut sampled) = (batch.chunks.iter(), sampled.iter());
        self.running.retain_mut(|sequence| {
            let chunk = chunks.next().expect("each running sequence has a chunk");
            sequence.computed += chunk.rows.len();
            if chunk.draw.is_none() {
                return true;
            }
            let output = sequence.extend(sampled.next().expect("each draw has a sample").chosen.token);
            emit(&sequence.owner, output);
            if output.finish.is_some() {
                self.pool.release(&mut sequence.blocks);
            }
            output.finish.is_none()
        });
    }
}
