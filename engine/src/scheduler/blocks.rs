//! The free list and reference counts of the KV cache's blocks, or of the swap space's.

use super::prefix::PrefixCache;
use crate::executor::BlockId;

pub struct BlockPool {
    pub block_size: usize,
    pub prefixes: PrefixCache,
    first: BlockId,
    ref_counts: Vec<u32>,
    /// A stack, lowest block on top. Reusing freed blocks first leaves the rest of the cache untouched,
    /// so the system never has to supply its memory.
    free: Vec<BlockId>,
}

impl BlockPool {
    /// `count` blocks, numbered from `first`.
    pub fn new(first: usize, count: usize, block_size: usize) -> Self {
        let (free, first) =
            ((first as BlockId..(first + count) as BlockId).rev().collect(), first as BlockId);
        Self { block_size, prefixes: PrefixCache::default(), first, ref_counts: vec![0; count], free }
    }

    /// The number of free blocks, including cached blocks with no references, which can be evicted.
    pub fn available(&self) -> usize {
        self.free.len() + self.prefixes.idle()
    }

    /// The share of blocks that are referenced.
    pub fn usage(&self) -> f64 {
        (self.ref_counts.len() - self.available()) as f64 / self.ref_counts.len().max(1) as f64
    }

    pub fn ref_count(&self, block: BlockId) -> u32 {
        self.ref_counts[(block - self.first) as usize]
    }

    /// Returns a block with a reference count of 1. One must be available.
    pub fn allocate(&mut self) -> BlockId {
        let block = self.free.pop().or_else(|| self.prefixes.evict()).expect("a block is available");
        self.ref_counts[(block - self.first) as usize] = 1;
        block
    }

    /// Adds a reference to a block that is in use or in the prefix cache.
    pub fn share(&mut self, block: BlockId) -> BlockId {
        if self.ref_count(block) == 0 {
            self.prefixes.mark_in_use(block);
        }
        self.ref_counts[(block - self.first) as usize] += 1;
        block
    }

    /// Drops a reference to each block, last first, so that a cached prefix is evicted from its end.
    pub fn release(&mut self, blocks: impl DoubleEndedIterator<Item = BlockId>) {
        for block in blocks.rev() {
            self.ref_counts[(block - self.first) as usize] -= 1;
            if self.ref_count(block) == 0 && !self.prefixes.mark_idle(block) {
                self.free.push(block);
            }
        }
    }

    pub fn reset_prefixes(&mut self) {
        self.free.extend(std::iter::from_fn(|| self.prefixes.evict()));
        self.prefixes.clear();
    }
}
