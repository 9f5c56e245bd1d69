//! The batch of one step, and the `Executor` trait that runs it.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use crate::sampling::{Draw, Sample, Token};

pub type BlockId = u32;

pub trait Executor: Send {
    /// Computes the batch, and appends to `sampled` for each chunk that has a draw.
    fn execute(&mut self, batch: &Batch, sampled: &mut Vec<Sample>) -> Result<()>;
}

/// The tokens of one step, from many sequences. It is flat so that refilling it allocates nothing.
#[derive(Clone, Default)]
pub struct Batch {
    /// The executor makes these copies before it computes anything.
    pub copies: Vec<BlockCopy>,
    pub tokens: Vec<Token>,
    pub chunks: Vec<Chunk>,
    /// When the newest of these sequences arrived.
    pub latest_arrival: Option<Instant>,
    block_tables: Vec<BlockId>,
}

/// A copy on write, or a move to or from the swap space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockCopy {
    pub from: BlockId,
    pub to: BlockId,
}

/// Consecutive tokens of one sequence: a prompt, part of one, or the single token of a decode.
#[derive(Clone)]
pub struct Chunk {
    /// Where its tokens are in [`Batch::tokens`].
    pub rows: Range<usize>,
    /// The position of its first token in the sequence. All earlier ones are in the KV cache.
    pub position: usize,
    /// How to sample the next token, if the chunk reaches the end of its sequence.
    pub draw: Option<Draw>,
    blocks: Range<usize>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.copies.clear();
        self.tokens.clear();
        self.chunks.clear();
        self.block_tables.clear();
        self.latest_arrival = None;
    }

    pub fn push(&mut self, tokens: &[Token], position: usize, blocks: &[BlockId], draw: Option<Draw>) {
        let rows = append(&mut self.tokens, tokens);
        let blocks = append(&mut self.block_tables, blocks);
        self.chunks.push(Chunk { rows, position, draw, blocks });
    }

    /// The KV blocks of the chunk's whole sequence, in order.
    pub fn block_table(&self, chunk: &Chunk) -> &[BlockId] {
        &self.block_tables[chunk.blocks.clone()]
    }

    /// The chunks that yield a token.
    pub fn sampling(&self) -> impl Iterator<Item = &Chunk> {
        self.chunks.iter().filter(|chunk| chunk.draw.is_some())
    }
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Range<usize> {
    all.extend_from_slice(more);
    all.len() - more.len()..all.len()
}
