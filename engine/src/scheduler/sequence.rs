//! One continuation: its tokens, how many of them are computed, and the blocks that hold those.

use super::blocks::BlockPool;
use super::prefix::Key;
use crate::executor::{Batch, BlockCopy, BlockId, Token};
use crate::sampling::{Sample, Sampler};

#[derive(Clone)]
pub struct Sequence {
    /// Its number within its request.
    pub index: usize,
    /// The prompt, then what has been generated.
    pub tokens: Vec<Token>,
    /// How many of `tokens` are in the KV cache.
    pub computed: usize,
    pub blocks: Vec<BlockId>,
    /// The token to come, once all of `tokens` are computed. A beam keeps it until the others have theirs.
    pub sample: Option<Sample>,
    /// In beam search, the log-probability of all that it has generated.
    pub score: f64,
    sampler: Sampler,
    /// How many of its blocks the prefix cache has been offered, and the key of the last.
    offered: (usize, Key),
}

impl Sequence {
    pub fn new(index: usize, tokens: Vec<Token>, sampler: Sampler) -> Self {
        let offered = Default::default();
        Self { index, tokens, computed: 0, blocks: Vec::new(), sample: None, score: 0.0, sampler, offered }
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

    /// A twin that shares all its blocks.
    pub fn fork(&self, pool: &mut BlockPool) -> Self {
        self.blocks.iter().for_each(|&block| _ = pool.share(block));
        self.clone()
    }

    /// Gives up its blocks, and with them all that it had computed.
    pub fn release(&mut self, pool: &mut BlockPool) {
        pool.release(self.blocks.drain(..));
        (self.computed, self.sample, self.offered) = Default::default();
    }

    /// How many more blocks [`Self::reserve`] would take.
    pub fn missing(&self, pool: &BlockPool) -> usize {
        let must_copy = self.open_block(pool).is_some_and(|index| pool.holders(self.blocks[index]) > 1);
        self.tokens.len().div_ceil(pool.block_size) - self.blocks.len() + usize::from(must_copy)
    }

    /// Where in its table the block is that it will write to next, if it has that block yet.
    fn open_block(&self, pool: &BlockPool) -> Option<usize> {
        Some(self.computed / pool.block_size)
            .filter(|&index| self.uncomputed() > 0 && index < self.blocks.len())
    }

    /// Gets blocks of its own for all its uncomputed tokens. If too few are free it takes none, and
    /// returns false.
    #[must_use]
    pub fn reserve(&mut self, pool: &mut BlockPool, copies: &mut Vec<BlockCopy>) -> bool {
        if self.missing(pool) > pool.available() {
            return false;
        }
        if let Some(index) = self.open_block(pool) {
            let from = self.blocks[index];
            if pool.holders(from) > 1 {
                self.blocks[index] = pool.take();
                copies.push(BlockCopy { from, to: self.blocks[index] });
                pool.release([from].into_iter());
            } else {
                // A sibling that has since ended may have filled it, with tokens that we now overwrite.
                pool.prefixes.remove(from);
            }
        }
        self.blocks.resize_with(self.tokens.len().div_ceil(pool.block_size), || pool.take());
        true
    }

    /// Puts up to `room` uncomputed tokens in the batch.
    pub fn join(&mut self, batch: &mut Batch, room: usize) {
        let end = self.tokens.len().min(self.computed + room);
        let draw = (end == self.tokens.len()).then(|| self.sampler.draw());
        batch.push(&self.tokens[self.computed..end], self.computed, &self.blocks, draw);
    }

    /// Offers the prefix cache each block that has been filled since the last time.
    pub fn offer(&mut self, pool: &mut BlockPool) {
        let (count, key) = &mut self.offered;
        for tokens in self.tokens[..self.computed].chunks_exact(pool.block_size).skip(*count) {
            *key = pool.prefixes.key(*key, tokens);
            pool.prefixes.insert(*key, self.blocks[*count]);
            *count += 1;
        }
    }
}
