//! The kernels' source, and the constants that it shares with the host.

use anyhow::Result;
use gpu::{Gpu, Kernel};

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
/// One `u64` for each warp of a block.
const REDUCTION_BYTES: usize = 256;

/// The kernels that serve every model.
#[derive(Clone, Copy)]
pub struct General {
    pub embed: Kernel,
    pub round_to_bf16: Kernel,
    pub widen: Kernel,
    pub add_bias: Kernel,
    pub normalise: Kernel,
    pub activate: Kernel,
    pub gated_silu: Kernel,
    pub gemv: Kernel,
    pub gemv_gated_silu: Kernel,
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
    pub fn source() -> String {
        let constants = [
            ("RELU", Activation::Relu as usize),
            ("GELU", Activation::Gelu as usize),
            ("GATED_SILU", Activation::GatedSilu as usize),
            ("MAX_TOP", MAX_TOP),
            ("GEMV_ROWS", GEMV_ROWS),
            ("GEMV_DEPTH", GEMV_DEPTH),
            ("GEMV_THREADS", GEMV_THREADS),
        ];
        source(
            &constants,
            &[
                include_str!("kernels/rows.cu"),
                include_str!("kernels/gemv.cu"),
                include_str!("kernels/sample.cu"),
            ],
        )
    }

    pub fn load(gpu: &Gpu) -> Result<Self> {
        let module = gpu.module(&Self::source())?;
        let gemv_bytes = GEMV_THREADS / 32 * GEMV_ROWS * size_of::<f32>();
        Ok(Self {
            embed: module.kernel("embed", 0)?,
            round_to_bf16: module.kernel("round_to_bf16", 0)?,
            widen: module.kernel("widen", 0)?,
            add_bias: module.kernel("add_bias", 0)?,
            normalise: module.overlapping_kernel("normalise", REDUCTION_BYTES)?,
            activate: module.kernel("activate", 0)?,
            gated_silu: module.overlapping_kernel("gated_silu", 0)?,
            gemv: module.overlapping_kernel("gemv", gemv_bytes)?,
            gemv_gated_silu: module.overlapping_kernel("gemv_gated_silu", gemv_bytes)?,
            retain: module.kernel("retain", 0)?,
            sample: module.kernel("sample", REDUCTION_BYTES)?,
            logprobs: module.kernel("logprobs", REDUCTION_BYTES)?,
        })
    }
}

impl Paged {
    pub fn source(shape: &Attention, block_size: usize) -> String {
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
        source(&constants, &[include_str!("kernels/cache.cu"), include_str!("kernels/attention.cu")])
    }

    pub fn load(gpu: &Gpu, shape: &Attention, block_size: usize) -> Result<Self> {
        let module = gpu.module(&Self::source(shape, block_size))?;
        // Two stages, each of keys and values in f16.
        let stages = |keys: usize| 2 * 2 * keys * (padded_dim(shape) + 8) * 2;
        Ok(Self {
            rotate_and_cache: module
                .overlapping_kernel("rotate_and_cache", shape.head_dim * size_of::<f32>())?,
            copy_blocks: module.kernel("copy_blocks", 0)?,
            prefill: module.kernel("prefill", stages(PREFILL_KEYS))?,
            decode: module.overlapping_kernel("decode", stages(DECODE_KEYS))?,
            merge: module.overlapping_kernel("merge", 0)?,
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

fn source(constants: &[(&str, usize)], files: &[&str]) -> String {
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
