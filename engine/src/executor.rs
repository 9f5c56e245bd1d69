//! The batch of one step, and the `Executor` trait that runs it.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use crate::sampling::{Draw, Sample, Token};

pub type BlockId = u32;

pub trait Executor: Send {
    /// Computes the batch, and appends what it gave to `result`.
    fn execute(&mut self, batch: &Batch, result: &mut StepResult) -> Result<()>;
}

#[derive(Default)]
pub struct StepResult {
    /// One for each of the batch's draws.
    pub samples: Vec<Sample>,
    /// The indices of the chunks that computed a NaN or an infinity. Their samples and their KV blocks are wrong.
    pub nan_chunks: Vec<usize>,
}

impl StepResult {
    pub fn clear(&mut self) {
        self.samples.clear();
        self.nan_chunks.clear();
    }
}

/// The tokens of one step, from many sequences. It is flat so that refilling it allocates nothing.
#[derive(Clone, Default)]
pub struct Batch {
    /// The executor makes these copies before it computes anything.
    pub copies: Vec<BlockCopy>,
    pub tokens: Vec<Token>,
    pub chunks: Vec<Chunk>,
    pub draws: Vec<Draw>,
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

/// Consecutive tokens of one sequence: a prompt, part of one, or a decode with any draft tokens after it.
#[derive(Clone)]
pub struct Chunk {
    /// Where its tokens are in [`Batch::tokens`].
    pub rows: Range<usize>,
    /// The position of its first token in the sequence. All earlier ones are in the KV cache.
    pub position: usize,
    /// Where its draws are in [`Batch::draws`]. Each of its last rows has one, which samples the token after that row.
    /// A chunk that does not reach the end of its sequence has none.
    pub draws: Range<usize>,
    blocks: Range<usize>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.copies.clear();
        self.tokens.clear();
        self.chunks.clear();
        self.draws.clear();
        self.block_tables.clear();
        self.latest_arrival = None;
    }

    pub fn push(
        &mut self,
        tokens: &[Token],
        position: usize,
        blocks: &[BlockId],
        draws: impl IntoIterator<Item = Draw>,
    ) {
        let rows = append(&mut self.tokens, tokens);
        let blocks = append(&mut self.block_tables, blocks);
        let first_draw = self.draws.len();
        self.draws.extend(draws);
        self.chunks.push(Chunk { rows, position, draws: first_draw..self.draws.len(), blocks });
    }

    /// The KV blocks of the chunk's whole sequence, in order.
    pub fn block_table(&self, chunk: &Chunk) -> &[BlockId] {
        &self.block_tables[chunk.blocks.clone()]
    }

    /// The row of each draw.
    pub fn sampling_rows(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().flat_map(|chunk| chunk.rows.end - chunk.draws.len()..chunk.rows.end)
    }
}

impl Chunk {
    /// The positions of its tokens in their sequence.
    pub fn positions(&self) -> Range<usize> {
        self.position..self.position + self.rows.len()
    }
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Range<usize> {
    all.extend_from_slice(more);
    all.len() - more.len()..all.len()
}
