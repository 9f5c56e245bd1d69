//! The operations that a model is written in, and the devices that implement them.

pub mod conformance;
pub mod cpu;
pub mod reference;

use anyhow::Result;
use half::{bf16, f16};

use crate::executor::{Batch, Token};
use crate::sampling::Draw;

/// A device. Operations allocate nothing once warm, and panic if shapes disagree.
pub trait Backend: Send {
    /// The weights of a linear layer or an embedding: one row for each output.
    type Matrix: Send;
    /// Activations: one row for each token. Each operation sets the row count of its output.
    type Rows: Send;
    /// The paged keys and values of all layers.
    type Cache: Send;

    /// The rows of all `parts`, one after another, so that one product serves several layers.
    fn matrix(&mut self, parts: &[Tensor]) -> Result<Self::Matrix>;
    /// A matrix whose product with `x` is `silu(gate · x) * (up · x)`.
    fn gated_matrix(&mut self, gate: Tensor, up: Tensor) -> Result<Self::Matrix>;
    fn rows(&mut self, capacity: usize, width: usize) -> Result<Self::Rows>;
    fn upload(&mut self, values: &[f32], width: usize) -> Result<Self::Rows>;
    fn download(&mut self, rows: &Self::Rows) -> Vec<f32>;
    fn cache(&mut self, attention: &Attention, num_blocks: usize, block_size: usize) -> Result<Self::Cache>;

    fn embed(&mut self, table: &Self::Matrix, tokens: &[Token], out: &mut Self::Rows);
    /// `weight` has one row.
    fn rms_norm(&mut self, x: &Self::Rows, weight: &Self::Rows, epsilon: f32, out: &mut Self::Rows);
    fn matmul(&mut self, x: &Self::Rows, weights: &Self::Matrix, write: Write, out: &mut Self::Rows);
    /// Works out what every layer's [`Self::attend`] needs to know about `batch`.
    fn plan(&mut self, batch: &Batch, cache: &mut Self::Cache);
    /// Each row of `qkv` is a token's queries, keys and values. Rotates the first two in place, caches
    /// the last two, and lets each token attend to its sequence up to itself.
    fn attend(&mut self, qkv: &mut Self::Rows, cache: &mut Self::Cache, layer: usize, out: &mut Self::Rows);
    /// Drops all rows but those in `keep`, which ascends.
    fn retain(&mut self, rows: &mut Self::Rows, keep: &[usize]);
    /// Appends one token for each row, and may overwrite `logits` as it does.
    fn sample(&mut self, logits: &mut Self::Rows, draws: &[Draw], out: &mut Vec<Token>);
}

/// Something to do with a back end, whose type is known only at run time.
pub trait WithBackend {
    type Output;
    fn with<B: Backend + 'static>(self, backend: B) -> Result<Self::Output>;
}

/// What a product does to its output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Replace,
    Add,
}

/// Grouped-query attention with rotary positions.
#[derive(Clone, Debug)]
pub struct Attention {
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// Radians for each position. Element `i` of a head's first half turns with element `i` of its second.
    pub frequencies: Vec<f32>,
}

impl Attention {
    pub fn query_width(&self) -> usize {
        self.heads * self.head_dim
    }

    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }

    pub fn qkv_width(&self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }

    /// How many query heads share a KV head.
    pub fn group(&self) -> usize {
        self.heads / self.kv_heads
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Precision {
    Bf16,
    F16,
    F32,
}

/// A row-major, little-endian matrix as a checkpoint stores it.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub rows: usize,
    pub columns: usize,
    pub precision: Precision,
    pub bytes: &'a [u8],
}

impl Tensor<'_> {
    pub fn row(&self, row: usize) -> Vec<f32> {
        let length = self.bytes.len() / self.rows;
        let bytes = &self.bytes[row * length..][..length];
        let halves = bytes.as_chunks().0.iter();
        match self.precision {
            Precision::Bf16 => halves.map(|&half| bf16::from_le_bytes(half).to_f32()).collect(),
            Precision::F16 => halves.map(|&half| f16::from_le_bytes(half).to_f32()).collect(),
            Precision::F32 => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
        }
    }
}
