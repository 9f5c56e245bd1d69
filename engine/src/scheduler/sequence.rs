//! One sequence: its tokens, how many of them are computed, and its block table.

use super::blocks::BlockPool;
use super::ngram::PromptLookup;
use super::prefix::Key;
use super::request::StopRules;
use crate::executor::{Batch, BlockCopy, BlockId};
use crate::sampling::{Sample, Sampler, Token};

#[derive(Clone)]
pub struct Sequence {
    /// Its number within its request.
    pub index: usize,
    /// The prompt, then what has been generated, and during a step its draft.
    pub tokens: Vec<Token>,
    /// How many of the last `tokens` are a draft.
    pub drafted: usize,
    /// How many of `tokens` are in the KV cache.
    pub computed: usize,
    pub blocks: Vec<BlockId>,
    /// The next token, once all of `tokens` are computed. A beam keeps it until the other beams have theirs.
    pub sample: Option<Sample>,
    /// In beam search, the log-probability of all that it has generated.
    pub score: f64,
    /// The prefix cache's key for no tokens, which depends on the request's salt.
    pub root: Key,
    sampler: Sampler,
    /// How many of its blocks have been given to the prefix cache, and the key of the last.
    hashed: (usize, Key),
}

impl Sequence {
    pub fn new(index: usize, tokens: Vec<Token>, sampler: Sampler, root: Key) -> Self {
        let hashed = (0, root);
        Self {
            index,
            tokens,
            drafted: 0,
            computed: 0,
            blocks: Vec::new(),
            sample: None,
            score: 0.0,
            root,
            sampler,
            hashed,
        }
    }

    pub fn uncomputed(&self) -> usize {
        self.tokens.len() - self.computed
    }

    /// Starts from `blocks`, which hold its first `computed` tokens.
    pub fn adopt(&mut self, blocks: &[BlockId], computed: usize, pool: &mut BlockPool) {
        self.blocks
            .extend(blocks[..computed.div_ceil(pool.block_size)].iter().map(|&block| pool.share(block)));
        self.computed = computed;
    }

    /// A copy that shares all its blocks.
    pub fn fork(&self, pool: &mut BlockPool) -> Self {
        self.blocks.iter().for_each(|&block| _ = pool.share(block));
        self.clone()
    }

    /// Frees its blocks, so that none of its tokens is computed any more.
    pub fn release(&mut self, pool: &mut BlockPool) {
        pool.release(self.blocks.drain(..));
        (self.computed, self.sample, self.hashed) = (0, None, (0, self.root));
    }

    /// How many more blocks [`Self::allocate_slots`] would take.
    pub fn blocks_needed(&self, pool: &BlockPool) -> usize {
        let must_copy =
            self.next_write_block(pool).is_some_and(|index| pool.ref_count(self.blocks[index]) > 1);
        self.tokens.len().div_ceil(pool.block_size) - self.blocks.len() + usize::from(must_copy)
    }

    /// The index in the block table of the block that it writes to next, if that is allocated.
    fn next_write_block(&self, pool: &BlockPool) -> Option<usize> {
        Some(self.computed / pool.block_size)
            .filter(|&index| self.uncomputed() > 0 && index < self.blocks.len())
    }

    /// Allocates blocks for its uncomputed tokens, and copies a shared block on write. If too few blocks are
    /// free, it allocates none and returns false.
    #[must_use]
    pub fn allocate_slots(&mut self, pool: &mut BlockPool, copies: &mut Vec<BlockCopy>) -> bool {
        if self.blocks_needed(pool) > pool.available() {
            return false;
        }
        if let Some(index) = self.next_write_block(pool) {
            let from = self.blocks[index];
            if pool.ref_count(from) > 1 {
                self.blocks[index] = pool.allocate();
                copies.push(BlockCopy { from, to: self.blocks[index] });
                pool.release([from].into_iter());
            } else {
                // A finished sibling may have filled and cached this block, whose tokens we now overwrite.
                pool.prefixes.remove(from);
            }
        }
        self.blocks.resize_with(self.tokens.len().div_ceil(pool.block_size), || pool.allocate());
        true
    }

    /// Appends a draft of up to `most` tokens to a sequence that is decoding. The draft ends before any token that
    /// would finish the sequence, and takes only blocks that are free.
    pub fn add_draft(&mut self, lookup: &PromptLookup, most: usize, rules: &StopRules, pool: &mut BlockPool) {
        for source in lookup.propose(&self.tokens).take(most) {
            let token = self.tokens[source];
            let needs_block = self.tokens.len() == self.blocks.len() * pool.block_size;
            if rules.finish(self.tokens.len(), token).is_some() || (needs_block && pool.available() == 0) {
                break;
            }
            if needs_block {
                self.blocks.push(pool.allocate());
            }
            self.tokens.push(token);
            self.drafted += 1;
        }
    }

    /// Keeps the draft's tokens for as long as they are what was sampled, and returns how many that is. The first of
    /// `samples` is the token that was sampled in the place of the draft's first.
    pub fn verify_draft(&mut self, samples: &[Sample], pool: &mut BlockPool) -> usize {
        let start = self.tokens.len() - self.drafted;
        let pairs = self.tokens[start..].iter().zip(samples);
        let accepted = pairs.take_while(|&(&token, sample)| token == sample.chosen.token).count();
        self.tokens.truncate(start + accepted);
        self.drafted = 0;
        self.computed = self.tokens.len();
        pool.release(self.blocks.drain(self.computed.div_ceil(pool.block_size)..));
        accepted
    }

    /// Takes `sample` as the next token, which comes after `accepted` draft tokens.
    pub fn set_sample(&mut self, sample: Sample, accepted: usize) {
        self.sample = Some(sample);
        self.sampler.skip(accepted + 1);
    }

    /// Puts up to `room` uncomputed tokens in the batch.
    pub fn add_to_batch(&self, batch: &mut Batch, room: usize) {
        let end = self.tokens.len().min(self.computed + room);
        let draws = if end == self.tokens.len() { self.drafted + 1 } else { 0 };
        batch.push(
            &self.tokens[self.computed..end],
            self.computed,
            &self.blocks,
            self.sampler.draws().take(draws),
        );
    }

    /// Adds each newly filled block to the prefix cache.
    pub fn cache_full_blocks(&mut self, pool: &mut BlockPool) {
        let (count, key) = &mut self.hashed;
        for tokens in self.tokens[..self.computed].chunks_exact(pool.block_size).skip(*count) {
            *key = pool.prefixes.key(*key, tokens);
            pool.prefixes.insert(*key, self.blocks[*count]);
            *count += 1;
        }
    }
}
