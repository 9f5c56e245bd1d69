//! The CPU back end: weights in bf16, f16 or int8, f32 activations and an f16 KV cache.

mod attention;
mod autotune;
mod cache;
mod collective;
mod cores;
mod cpuinfo;
mod encoding;
mod experts;
mod kernel;
mod lookahead;
mod matmul;
mod matrix;
mod memory;
mod norm;
mod pool;
mod prefetch;
mod sample;
mod simd;
#[cfg(test)]
mod tests;
mod tiling;

use std::ops::Range;

use anyhow::{Error, Result};

use super::{Activation, Attention, Backend, Blocks, NO_ROW, Norm, Rank, Rounding, Routing, Tensor, Write};
use crate::executor::{Batch, BlockCopy};
use crate::sampling::{Draw, Sample};
pub use autotune::time_kernels;
use cache::{Cache, Layout};
use collective::Link;
pub use encoding::Dtype;
use experts::{Experts, Scratch};
pub use kernel::Kernel;
use matmul::{Input, Packed};
use matrix::Matrix;
use memory::{Rows, Shared};
use norm::{Normalise, NormaliseHeads, ROWS_PER_TASK};
use pool::Pool;
use prefetch::Prefetching;
use sample::SampleRows;
use simd::{Job, Simd};

/// The back end with any kernel. As a trait object, the code that uses it is compiled only once.
pub type CpuBackend = dyn Backend<Matrix = Matrix, Rows = Rows, Cache = Cache, Experts = Experts>;

#[derive(Clone, Copy)]
pub struct Settings {
    pub dtype: Dtype,
    pub ranks: usize,
    pub threads: usize,
}

impl Settings {
    /// The ranks share the threads evenly, and each has at least one.
    pub fn threads_per_rank(self) -> usize {
        (self.threads / self.ranks).max(1)
    }
}

/// How much of the KV cache one token takes.
pub fn cache_bytes_per_token(shape: &Attention) -> usize {
    Layout::bytes_per_token(shape)
}

/// The `avx512-bf16` kernel's logic and rounding, on any CPU.
#[cfg(test)]
pub fn emulated_bf16(dtype: Dtype) -> Vec<Box<CpuBackend>> {
    Cpu::ranks(simd::soft::Soft::<16, 12, true>, Settings { dtype, ranks: 1, threads: 2 }).unwrap()
}

struct Cpu<S> {
    simd: S,
    dtype: Dtype,
    prefetching: Prefetching,
    pool: Pool,
    link: Link,
    packed: Packed,
    scratch: Option<Scratch>,
    /// The first failure of this step, which `sample` reports.
    failure: Option<Error>,
}

impl<S: Simd + 'static> Cpu<S> {
    fn ranks(simd: S, settings: Settings) -> Result<Vec<Box<CpuBackend>>> {
        let start = |link| -> Result<Box<CpuBackend>> { Ok(Box::new(Self::new(simd, settings, link)?)) };
        Link::group(settings.ranks).map(start).collect()
    }

    fn new(simd: S, settings: Settings, link: Link) -> Result<Self> {
        Ok(Self {
            simd,
            dtype: settings.dtype,
            prefetching: Prefetching::for_this_cpu(),
            pool: Pool::new(settings.threads_per_rank())?,
            link,
            packed: Packed::default(),
            scratch: None,
            failure: None,
        })
    }
}

impl<S: Simd> Cpu<S> {
    fn or_defer(&mut self, operation: impl FnOnce(&mut Self) -> Result<()>) {
        let outcome = operation(self);
        self.failure = self.failure.take().or(outcome.err());
    }

    #[allow(unsafe_code)]
    fn run(&mut self, tasks: usize, job: &impl Job) {
        let simd = self.simd;
        // SAFETY: the pool gives out each task once.
        self.pool.run(tasks, &|task| unsafe { simd.enable(job, task) });
    }
}

/// Part `index` of `0..total`, cut into `parts` that differ in length by at most 1.
#[inline(always)]
fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    index * total / parts..(index + 1) * total / parts
}

impl<S: Simd> Backend for Cpu<S> {
    type Matrix = Matrix;
    type Rows = Rows;
    type Cache = Cache;
    type Experts = Experts;

    fn rounding(&self) -> Rounding {
        let gemm_inputs = match self.dtype {
            Dtype::Bf16 if S::PAIRS => 1.0 / 256.0,
            // An input has 16 bits of its row's largest, which may be 16 times its own size.
            Dtype::Int8 => 1.0 / 4096.0,
            _ => 0.0,
        };
        Rounding { outputs: 0.0, gemm_inputs }
    }

    fn rank(&self) -> Rank {
        self.link.rank()
    }

    fn matrix(&mut self, parts: &[Tensor], bias: Option<&[f32]>, activation: Activation) -> Result<Matrix> {
        Matrix::new::<S>(self.dtype, &[parts], bias, activation)
    }

    fn experts(&mut self, router: &[Tensor], experts: &[[Tensor; 3]], routing: Routing) -> Result<Experts> {
        Experts::new::<S>(self.dtype, router, experts, routing)
    }

    fn rows(&mut self, capacity: usize, width: usize) -> Result<Rows> {
        Rows::new(capacity, width)
    }

    fn upload(&mut self, values: &[f32], width: usize) -> Result<Rows> {
        let len = values.len() / width;
        let mut rows = Rows::new(len, width)?;
        let stride = rows.stride;
        for (row, values) in rows.resize(len).chunks_mut(stride).zip(values.chunks(width)) {
            row[..width].copy_from_slice(values);
        }
        Ok(rows)
    }

    fn download(&mut self, rows: &Rows) -> Result<Vec<f32>> {
        Ok((0..rows.len).flat_map(|row| &rows.row(row)[..rows.width]).copied().collect())
    }

    fn cache(&mut self, attention: &Attention, blocks: Blocks) -> Result<Cache> {
        Cache::new(attention, blocks)
    }

    fn copy_blocks(&mut self, cache: &mut Cache, copies: &[BlockCopy]) {
        copies.iter().for_each(|&copy| cache.copy(copy));
    }

    fn embed(&mut self, table: &Matrix, ids: &[u32], scale: f32, write: Write, out: &mut Rows) {
        assert_eq!(table.inputs, out.width);
        assert!(write == Write::Replace || out.len == ids.len());
        let stride = out.stride;
        for (row, &id) in out.resize(ids.len()).chunks_mut(stride).zip(ids) {
            if write == Write::Replace {
                // This clears the padding too, where an earlier request may have left a NaN.
                row.fill(0.0);
            }
            if id != NO_ROW {
                row.iter_mut()
                    .zip(table.row::<S>(id as usize))
                    .for_each(|(out, weight)| *out += scale * weight);
            }
        }
    }

    fn norm(&mut self, x: &Rows, kind: Norm, weights: &Rows, epsilon: f32, out: &mut Rows) {
        assert_eq!((x.width, x.width), (weights.width, out.width));
        let job = Normalise { x, kind, weights, epsilon, out: Shared::new(out.resize(x.len)) };
        self.run(x.len.div_ceil(ROWS_PER_TASK), &job);
    }

    fn norm_heads(&mut self, x: &mut Rows, weights: &Rows, head_dim: usize, epsilon: f32) {
        let (len, stride, weights) = (x.len, x.stride, &weights.row(0)[..weights.width]);
        self.run(len, &NormaliseHeads { x: Shared::new(x.resize(len)), stride, weights, head_dim, epsilon });
    }

    fn matmul(&mut self, x: &Rows, weights: &Matrix, write: Write, out: &mut Rows) {
        self.multiply(Input { x, sources: None, counts: &[x.len] }, weights, write, out);
    }

    fn mix_experts(&mut self, x: &Rows, experts: &Experts, write: Write, out: &mut Rows) {
        self.or_defer(|cpu| cpu.mixture(x, experts, write, out));
    }

    fn plan(&mut self, batch: &Batch, cache: &mut Cache) {
        cache.plan(batch, S::TILE_ROWS);
    }

    fn attend(&mut self, qkv: &mut Rows, cache: &mut Cache, layer: usize, out: &mut Rows) {
        self.attention(qkv, cache, layer, out);
    }

    fn retain(&mut self, rows: &mut Rows, keep: &[usize]) {
        let stride = rows.stride;
        for (to, &from) in keep.iter().enumerate().filter(|&(to, &from)| to != from) {
            rows.values.copy_within(from * stride..(from + 1) * stride, to * stride);
        }
        rows.len = keep.len();
    }

    fn all_reduce(&mut self, rows: &mut Rows) {
        self.or_defer(|cpu| cpu.link.all_reduce(rows));
    }

    fn all_gather(&mut self, part: &Rows, out: &mut Rows) {
        self.or_defer(|cpu| cpu.link.all_gather(part, out));
    }

    fn sample(&mut self, logits: &mut Rows, draws: &[Draw], out: &mut Vec<Sample>) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let Rows { len, width, stride, .. } = *logits;
        assert_eq!(len, draws.len());
        let start = out.len();
        out.resize(start + len, Sample::default());
        let (logits, samples) = (Shared::new(logits.resize(len)), Shared::new(&mut out[start..]));
        self.run(len, &SampleRows { logits, width, stride, draws, samples });
        Ok(())
    }

    fn find_nan_chunks(&mut self, batch: &Batch, cache: &mut Cache, out: &mut Vec<usize>) {
        for (index, chunk) in batch.chunks.iter().enumerate() {
            if chunk.rows.clone().any(|row| cache.plan.has_nan(row)) {
                out.push(index);
            }
        }
    }
}
