//! The kernels' source, and the constants that it shares with the host.

use anyhow::Result;
use gpu::{Element, Gpu, Kernel};

use crate::backend::{Activation, Attention};
use crate::sampling::MAX_TOP;

/// Each warp has 16 queries.
pub const PREFILL_WARPS: usize = 4;
/// The keys in a stage of shared memory.
const PREFILL_KEYS: usize = 64;
pub const DECODE_KEYS: usize = 32;
/// A GEMV block's rows of weights, the loads in flight for each, and its threads. They are tuned on an H200.
pub const GEMV_ROWS: usize = 2;
const GEMV_DEPTH: usize = 2;
pub const GEMV_THREADS: usize = 256;
/// A block of an expert's GEMM has this many choices and rows of weights, and this many inputs in a stage.
pub const EXPERT_TILE: usize = 64;
const EXPERT_DEPTH: usize = 128;
/// Each warp has 16 rows of weights.
pub const EXPERT_THREADS: usize = EXPERT_TILE / 16 * 32;
/// One `u64` for each warp of a block.
const REDUCTION_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Settings {
    /// The type of the weights, and of what goes into a GEMM.
    pub dtype: Element,
    /// Whether each decode step is one launch.
    pub graphs: bool,
    /// Whether kernels use programmatic dependent launch, where the device has it.
    pub early_starts: bool,
}

/// The kernels that serve every model.
#[derive(Clone, Copy)]
pub struct General {
    pub embed: Kernel,
    pub narrow: Kernel,
    pub widen: Kernel,
    pub add_bias: Kernel,
    pub normalise: Kernel,
    pub normalise_heads: Kernel,
    pub copy_columns: Kernel,
    pub activate: Kernel,
    pub gated_silu: Kernel,
    pub gemv: Kernel,
    pub gemv_gated_silu: Kernel,
    pub route: Kernel,
    pub group_by_expert: Kernel,
    pub experts_gate_up: Kernel,
    pub experts_down: Kernel,
    pub combine_experts: Kernel,
    pub retain: Kernel,
    pub sample: Kernel,
    pub logprobs: Kernel,
}

/// The kernels that are compiled for one shape of cache.
#[derive(Clone, Copy)]
pub struct Paged {
    pub rotate_and_cache: Kernel,
    pub copy_blocks: Kernel,
    pub prefill: Kernel,
    pub decode: Kernel,
    pub merge: Kernel,
}

impl General {
    pub fn source(dtype: Element) -> String {
        let constants = [
            ("RELU", Activation::Relu as usize),
            ("GELU", Activation::Gelu as usize),
            ("GATED_SILU", Activation::GatedSilu as usize),
            ("MAX_TOP", MAX_TOP),
            ("GEMV_ROWS", GEMV_ROWS),
            ("GEMV_DEPTH", GEMV_DEPTH),
            ("GEMV_THREADS", GEMV_THREADS),
            ("EXPERT_TILE", EXPERT_TILE),
            ("EXPERT_DEPTH", EXPERT_DEPTH),
            ("EXPERT_THREADS", EXPERT_THREADS),
        ];
        source(
            dtype,
            &constants,
            &[
                include_str!("kernels/rows.cu"),
                include_str!("kernels/gemv.cu"),
                include_str!("kernels/experts.cu"),
                include_str!("kernels/sample.cu"),
            ],
        )
    }

    pub fn load(gpu: &Gpu, settings: Settings) -> Result<Self> {
        let module = gpu.module(&Self::source(settings.dtype))?;
        let overlapping =
            |name, shared_bytes| module.overlapping_kernel(name, shared_bytes, settings.early_starts);
        // Two stages, each of inputs and weights in 16 bits.
        let expert_bytes = 2 * 2 * EXPERT_TILE * (EXPERT_DEPTH + 8) * 2;
        let gemv_bytes = GEMV_THREADS / 32 * GEMV_ROWS * size_of::<f32>();
        Ok(Self {
            embed: module.kernel("embed", 0)?,
            narrow: module.kernel("narrow", 0)?,
            widen: module.kernel("widen", 0)?,
            add_bias: module.kernel("add_bias", 0)?,
            normalise: overlapping("normalise", REDUCTION_BYTES)?,
            normalise_heads: module.kernel("normalise_heads", 0)?,
            copy_columns: module.kernel("copy_columns", 0)?,
            activate: module.kernel("activate", 0)?,
            gated_silu: overlapping("gated_silu", 0)?,
            gemv: overlapping("gemv", gemv_bytes)?,
            gemv_gated_silu: overlapping("gemv_gated_silu", gemv_bytes)?,
            route: module.kernel("route", 0)?,
            group_by_expert: module.kernel("group_by_expert", REDUCTION_BYTES)?,
            experts_gate_up: module.kernel("experts_gate_up", expert_bytes)?,
            experts_down: module.kernel("experts_down", expert_bytes)?,
            combine_experts: module.kernel("combine_experts", 0)?,
            retain: module.kernel("retain", 0)?,
            sample: module.kernel("sample", REDUCTION_BYTES)?,
            logprobs: module.kernel("logprobs", REDUCTION_BYTES)?,
        })
    }
}

impl Paged {
    pub fn source(shape: &Attention, block_size: usize, dtype: Element) -> String {
        let constants = [
            ("HEADS", shape.heads),
            ("KV_HEADS", shape.kv_heads),
            ("HEAD_DIM", shape.head_dim),
            ("PADDED_DIM", padded_dim(shape)),
            ("BLOCK_SIZE", block_size),
            ("PREFILL_WARPS", PREFILL_WARPS),
            ("PREFILL_KEYS", PREFILL_KEYS),
            ("DECODE_KEYS", DECODE_KEYS),
        ];
        source(dtype, &constants, &[include_str!("kernels/cache.cu"), include_str!("kernels/attention.cu")])
    }

    pub fn load(gpu: &Gpu, shape: &Attention, block_size: usize, settings: Settings) -> Result<Self> {
        let module = gpu.module(&Self::source(shape, block_size, settings.dtype))?;
        let overlapping =
            |name, shared_bytes| module.overlapping_kernel(name, shared_bytes, settings.early_starts);
        // Two stages, each of keys and values in f16.
        let stages = |keys: usize| 2 * 2 * keys * (padded_dim(shape) + 8) * 2;
        Ok(Self {
            rotate_and_cache: overlapping("rotate_and_cache", shape.head_dim * size_of::<f32>())?,
            copy_blocks: module.kernel("copy_blocks", 0)?,
            prefill: module.kernel("prefill", stages(PREFILL_KEYS))?,
            decode: overlapping("decode", stages(DECODE_KEYS))?,
            merge: overlapping("merge", 0)?,
        })
    }
}

/// A tensor core takes 16 elements at a time.
pub fn padded_dim(shape: &Attention) -> usize {
    shape.head_dim.next_multiple_of(16)
}

/// Threads for a block that gives each about `each` of `items`.
pub fn threads_for(items: usize, each: usize) -> usize {
    items.div_ceil(each).next_multiple_of(32).min(1024)
}

fn source(dtype: Element, constants: &[(&str, usize)], files: &[&str]) -> String {
    let constants = [constants, &[("FLOAT16", (dtype == Element::F16).into())]].concat();
    let constants: String =
        constants.iter().map(|(name, value)| format!("constexpr int {name} = {value};\n")).collect();
    [&constants, include_str!("kernels/ptx.cuh"), include_str!("kernels/common.cuh"), &files.concat()]
        .concat()
}

/// Converts each of a kernel's arguments.
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => { &[$(gpu::Argument::from($argument)),*] };
}
pub(crate) use arguments;
