//! The operations that a model is written in, and the devices that implement them.

pub mod conformance;
pub mod cpu;
pub mod cuda;
mod rank;
pub mod reference;
mod tensor;

use anyhow::Result;

use crate::executor::{Batch, BlockCopy};
use crate::sampling::{Draw, Sample};
pub use rank::Rank;
pub use tensor::{Precision, Tensor};

/// A device. Operations allocate nothing once warm, and panic if shapes disagree.
pub trait Backend: Send {
    /// The weights of a linear layer or an embedding: one row for each output.
    type Matrix: Send;
    /// Activations: one row for each token. Each operation sets the row count of its output.
    type Rows: Send;
    /// The paged keys and values of all layers.
    type Cache: Send;
    /// The router and the experts of one layer.
    type Experts: Send;

    fn rounding(&self) -> Rounding;
    fn rank(&self) -> Rank;

    /// Stacks the rows of all `parts`, so that one GEMM computes several projections. The GEMM adds `bias`,
    /// which has a value for each of those rows, and then applies `activation`.
    fn matrix(
        &mut self,
        parts: &[Tensor],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Result<Self::Matrix>;
    /// The rows of `router` are stacked. Each of `experts` has a gate, an up and a down projection, whose inner width
    /// is a multiple of 8. The shared ones come last.
    fn experts(
        &mut self,
        router: &[Tensor],
        experts: &[[Tensor; 3]],
        routing: Routing,
    ) -> Result<Self::Experts>;
    fn rows(&mut self, capacity: usize, width: usize) -> Result<Self::Rows>;
    fn upload(&mut self, values: &[f32], width: usize) -> Result<Self::Rows>;
    /// For tests and checks. A step never downloads.
    fn download(&mut self, rows: &Self::Rows) -> Result<Vec<f32>>;
    fn cache(&mut self, attention: &Attention, blocks: Blocks) -> Result<Self::Cache>;

    /// Copies whole blocks, in all layers, as if one after another: a later copy may read or overwrite
    /// what an earlier one touched. At most one end of each is in the swap space.
    fn copy_blocks(&mut self, cache: &mut Self::Cache, copies: &[BlockCopy]);
    /// Works out what every layer's [`Self::attend`] needs to know about `batch`. Chunks may share the
    /// blocks that earlier steps filled, but never one that this step writes to.
    fn plan(&mut self, batch: &Batch, cache: &mut Self::Cache);
    /// Looks up one row of `table` for each of `ids`, times `scale`: tokens, and then perhaps learned positions to add.
    fn embed(&mut self, table: &Self::Matrix, ids: &[u32], scale: f32, write: Write, out: &mut Self::Rows);
    fn norm(&mut self, x: &Self::Rows, kind: Norm, weights: &Self::Rows, epsilon: f32, out: &mut Self::Rows);
    /// Applies RMSNorm in place to each head of `x`, for as many columns as the one row of `weights` has.
    fn norm_heads(&mut self, x: &mut Self::Rows, weights: &Self::Rows, head_dim: usize, epsilon: f32);
    /// `x` may have no rows. Only a matrix with no activation is used with [`Write::Add`].
    fn matmul(&mut self, x: &Self::Rows, weights: &Self::Matrix, write: Write, out: &mut Self::Rows);
    /// Routes each row of `x`, and sums its experts' weighted outputs in the order of their logits.
    fn mix_experts(&mut self, x: &Self::Rows, experts: &Self::Experts, write: Write, out: &mut Self::Rows);
    /// Each row of `qkv` is a token's queries, keys and values. Rotates the first two, perhaps in place,
    /// caches the last two, and lets each token attend to its sequence up to itself.
    fn attend(&mut self, qkv: &mut Self::Rows, cache: &mut Self::Cache, layer: usize, out: &mut Self::Rows);
    /// Drops all rows but those in `keep`, which ascends, and may be empty.
    fn retain(&mut self, rows: &mut Self::Rows, keep: &[usize]);
    /// Replaces `rows` by their sum over all ranks. Every rank gets the same bits.
    fn all_reduce(&mut self, rows: &mut Self::Rows);
    /// Lays every rank's `part` side by side in `out`, and drops the columns that do not fit.
    fn all_gather(&mut self, part: &Self::Rows, out: &mut Self::Rows);
    /// Appends one sample for each row, and may overwrite `logits` as it does. A row that is not all finite gives
    /// `NO_TOKEN`. It ends every step, so this is where a device is waited for, and where any failure is reported.
    fn sample(&mut self, logits: &mut Self::Rows, draws: &[Draw], out: &mut Vec<Sample>) -> Result<()>;
    /// Appends the index of each chunk that gave [`Self::attend`] a NaN or an infinity in this step. The cache holds
    /// only finite numbers, so the logits need not show it. Call this after [`Self::sample`].
    fn find_nan_chunks(&mut self, batch: &Batch, cache: &mut Self::Cache, out: &mut Vec<usize>);
}

/// What an operation does to its output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Replace,
    Add,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    None,
    Relu,
    /// The tanh approximation, as in GPT-2.
    Gelu,
    /// Two parts of one shape, gate and up, give `silu(gate) * up`: half as many outputs as rows.
    GatedSilu,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    /// Its weights are one row of scales.
    Rms,
    /// It subtracts the mean first. Its weights are a row of scales, and a row of shifts.
    Layer,
}

/// The size of a KV cache.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    /// Tokens in a block.
    pub size: usize,
    /// The blocks that attention can use, numbered from 0.
    pub device: usize,
    /// The swap space, in the host's memory. Its blocks are numbered from `device` on, and only copied.
    pub swap: usize,
}

/// Causal, grouped-query attention.
#[derive(Clone, Debug)]
pub struct Attention {
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// What the product of a query and a key is multiplied by, to give a score.
    pub scale: f32,
    /// RoPE frequencies, in radians for each position. Element `i` of a head's first half is rotated with
    /// element `i` of its second. There are `head_dim / 2`, or none in a model with learned positions.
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

/// How a mixture of experts chooses among them.
#[derive(Clone, Copy, Debug)]
pub struct Routing {
    /// The router gives each of these experts a logit, and a token goes to the `top_k` with the highest.
    pub experts: usize,
    pub top_k: usize,
    /// Whether an expert's weight is its softmax among the chosen ones, and not among all.
    pub renormalize: bool,
    /// Every token also goes to this many more experts. Their weight is the sigmoid of one more logit.
    pub shared: usize,
}

impl Routing {
    /// How many experts each token goes to.
    pub fn slots(&self) -> usize {
        self.top_k + self.shared
    }
}

/// The relative errors that a back end may add.
#[derive(Clone, Copy, Default)]
pub struct Rounding {
    /// It rounds what a norm, an activation or attention gives.
    pub outputs: f64,
    /// It rounds what goes into a GEMM.
    pub gemm_inputs: f64,
}

/// The id for which [`Backend::embed`] gives zeros.
pub const NO_ROW: u32 = u32::MAX;
