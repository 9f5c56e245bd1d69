//! Which blocks of the KV cache are free.

use crate::executor::BlockId;

pub struct BlockPool {
    block_size: usize,
    total: usize,
    /// A stack, lowest block on top. Reusing freed blocks first leaves the rest of the cache untouched,
    /// so the system never has to supply its memory.
    free: Vec<BlockId>,
}

impl BlockPool {
    pub fn new(total: usize, block_size: usize) -> Self {
        Self { block_size, total, free: (0..total as BlockId).rev().collect() }
    }

    pub fn used(&self) -> usize {
        self.total - self.free.len()
    }

    /// Grows `table` to hold `tokens`. If too few blocks are free it takes none, and returns false.
    #[must_use]
    pub fn grow(&mut self, table: &mut Vec<BlockId>, tokens: usize) -> bool {
        let missing = tokens.div_ceil(self.block_size).saturating_sub(table.len());
        let Some(left) = self.free.len().checked_sub(missing) else { return false };
        table.extend(self.free.drain(left..).rev());
        true
    }

    pub fn release(&mut self, table: &mut Vec<BlockId>) {
        self.free.extend(table.drain(..).rev());
    }
}
