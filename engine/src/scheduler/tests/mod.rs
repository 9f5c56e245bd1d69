//! The scheduler against a stand-in model, whose cache holds token ids. A block that is wrongly shared,
//! lost, not copied or not recomputed changes the output.

mod beams;
mod memory;
mod order;
mod properties;
mod speculation;

use std::array::from_fn;
use std::collections::HashMap;

use super::*;
use crate::executor::BlockCopy;
use crate::sampling::{Candidate, Draw, Sampler, Sampling, Token};

/// Small, so that stop tokens come up.
const VOCABULARY: Token = 13;
/// The model computes a NaN for this token.
const NAN: Token = 999_999;
const TICK: Duration = Duration::from_millis(1);
const ROOMY: Limits = Limits {
    max_num_seqs: 8,
    max_num_batched_tokens: 10,
    block_size: 4,
    num_blocks: 64,
    swap_blocks: 0,
    max_speculative_tokens: 0,
};

/// The next token depends on every earlier one, and on the draw.
fn model(context: &[Token], draw: Draw) -> Sample {
    let hash =
        context.iter().fold(7, |hash: Token, token| (hash ^ token).wrapping_mul(0x0100_0193).rotate_left(5));
    let ranked = |rank: usize| Candidate {
        token: (hash % VOCABULARY + rank as Token) % VOCABULARY,
        logprob: -(rank as f32) * 0.4 - (hash % 1000) as f32 / 999.0,
    };
    let rank = if draw.sampling.is_greedy() { 0 } else { (draw.uniform * 4.0) as usize };
    Sample { chosen: ranked(rank), top: from_fn(ranked), top_len: draw.logprobs.unwrap_or(0) }
}

/// The tokens of each continuation, and how it ended.
type Reply = Vec<(Vec<Token>, Option<Finish>)>;

struct Harness {
    scheduler: Scheduler<usize>,
    model: fn(&[Token], Draw) -> Sample,
    cache: Vec<Token>,
    /// A step takes a tick for each token in it.
    now: Instant,
    replies: Vec<Reply>,
    admissions: HashMap<usize, Admission>,
    copies: usize,
}

impl Harness {
    fn new(limits: Limits, policy: Policy) -> Self {
        Self {
            scheduler: Scheduler::new(limits, policy),
            model,
            cache: vec![0; (limits.num_blocks + limits.swap_blocks) * limits.block_size],
            now: Instant::now(),
            replies: Vec::new(),
            admissions: HashMap::new(),
            copies: 0,
        }
    }

    fn add(&mut self, prompt: Vec<Token>, max_tokens: usize) {
        self.search(prompt, max_tokens, Search::Samples(1), &[]);
    }

    /// Several samples are drawn at random, and a lone one greedily.
    fn search(&mut self, prompt: Vec<Token>, max_tokens: usize, search: Search, stop_tokens: &[Token]) {
        let temperature = if search.width() > 1 { 1.0 } else { 0.0 };
        let sampler = Sampler::new(Sampling { temperature, ..Sampling::GREEDY }, 0);
        let (stop_tokens, arrival) = (stop_tokens.to_vec(), self.now);
        self.scheduler.add(
            Request { prompt, max_tokens, stop_tokens, sampler, search, cache_salt: None, arrival },
            self.replies.len(),
        );
        self.replies.push(vec![(Vec::new(), None); search.width()]);
    }

    /// Returns the number of tokens in each chunk.
    fn step(&mut self) -> Vec<usize> {
        let size = self.scheduler.limits.block_size;
        let (mut batch, mut sampled) = (Batch::default(), StepResult::default());
        self.scheduler.schedule(self.now, &mut batch);
        for &BlockCopy { from, to } in &batch.copies {
            self.cache.copy_within(from as usize * size..(from as usize + 1) * size, to as usize * size);
        }
        self.copies += batch.copies.len();
        let slot = |chunk, at: usize| batch.block_table(chunk)[at / size] as usize * size + at % size;
        for chunk in &batch.chunks {
            for (position, &token) in (chunk.position..).zip(&batch.tokens[chunk.rows.clone()]) {
                assert_eq!(self.scheduler.pool.ref_count((slot(chunk, position) / size) as BlockId), 1);
                self.cache[slot(chunk, position)] = token;
            }
        }
        for chunk in &batch.chunks {
            let shortest = chunk.positions().end + 1 - chunk.draws.len();
            for (length, &draw) in (shortest..).zip(&batch.draws[chunk.draws.clone()]) {
                let context: Vec<_> = (0..length).map(|position| self.cache[slot(chunk, position)]).collect();
                sampled.samples.push((self.model)(&context, draw));
            }
        }
        for (number, chunk) in batch.chunks.iter().enumerate() {
            if batch.tokens[chunk.rows.clone()].contains(&NAN) {
                sampled.nan_chunks.push(number);
            }
        }
        self.now += TICK * batch.tokens.len() as u32;
        self.scheduler.commit(self.now, &batch, &sampled, |&owner, output| {
            let (tokens, finish) = &mut self.replies[owner][output.index];
            assert_eq!(*finish, None, "a token came after the last");
            tokens.push(output.sample.chosen.token);
            *finish = output.finish;
            self.admissions.insert(owner, output.admission);
        });
        batch.chunks.iter().map(|chunk| chunk.rows.len()).collect()
    }

    /// The steps until it is idle.
    fn run(&mut self) -> Vec<Vec<usize>> {
        std::iter::from_fn(|| (!self.scheduler.is_idle()).then(|| self.step())).collect()
    }
}
