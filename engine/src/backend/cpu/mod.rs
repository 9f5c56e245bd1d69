//! The CPU back end: bf16 weights, f32 activations and an f16 KV cache.

mod attention;
mod cache;
mod cores;
mod kernel;
mod matmul;
mod matrix;
mod memory;
mod norm;
mod pool;
mod sample;
mod simd;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::Result;

use super::{Activation, Attention, Backend, Blocks, Norm, Tensor, Write};
use crate::executor::{Batch, BlockCopy};
use crate::sampling::{Draw, Sample};
use cache::{Cache, Layout};
pub use kernel::Kernel;
use matrix::Matrix;
use memory::{Rows, Shared};
use norm::{Normalise, ROWS_PER_TASK};
use pool::Pool;
use sample::SampleRows;
use simd::{Job, Simd};

/// The back end with any kernel. As a trait object, the code that uses it is compiled only once.
pub type CpuBackend = dyn Backend<Matrix = Matrix, Rows = Rows, Cache = Cache>;

/// How much of the KV cache one token takes.
pub fn cache_bytes_per_token(shape: &Attention) -> usize {
    Layout::bytes_per_token(shape)
}

/// The `avx512-bf16` kernel's logic and rounding, on any CPU.
#[cfg(test)]
pub fn emulated_bf16() -> Box<CpuBackend> {
    Box::new(Cpu::new(simd::soft::Soft::<16, 12, true>, 2).unwrap())
}

struct Cpu<S> {
    simd: S,
    pool: Pool,
    /// The left side of the current product. It only grows.
    packed: Vec<f32>,
}

impl<S: Simd> Cpu<S> {
    fn new(simd: S, threads: usize) -> Result<Self> {
        Ok(Self { simd, pool: Pool::new(threads)?, packed: Vec::new() })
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

    fn matrix(&mut self, parts: &[Tensor], bias: Option<&[f32]>, activation: Activation) -> Result<Matrix> {
        Matrix::new::<S>(parts, bias, activation)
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

    fn embed(&mut self, table: &Matrix, ids: &[u32], write: Write, out: &mut Rows) {
        assert_eq!(table.inputs, out.width);
        assert!(write == Write::Replace || out.len == ids.len());
        let stride = out.stride;
        for (row, &id) in out.resize(ids.len()).chunks_mut(stride).zip(ids) {
            for (out, weight) in row.iter_mut().zip(table.row::<S>(id as usize)) {
                *out = if write == Write::Add { *out + weight } else { weight };
            }
        }
    }

    fn norm(&mut self, x: &Rows, kind: Norm, weights: &Rows, epsilon: f32, out: &mut Rows) {
        assert_eq!((x.width, x.width), (weights.width, out.width));
        let job = Normalise { x, kind, weights, epsilon, out: Shared::new(out.resize(x.len)) };
        self.run(x.len.div_ceil(ROWS_PER_TASK), &job);
    }

    fn matmul(&mut self, x: &Rows, weights: &Matrix, write: Write, out: &mut Rows) {
        self.multiply(x, weights, write, out);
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

    fn sample(&mut self, logits: &mut Rows, draws: &[Draw], out: &mut Vec<Sample>) -> Result<()> {
        let Rows { len, width, stride, .. } = *logits;
        assert_eq!(len, draws.len());
        let start = out.len();
        out.resize(start + len, Sample::default());
        let (logits, samples) = (Shared::new(logits.resize(len)), Shared::new(&mut out[start..]));
        self.run(len, &SampleRows { logits, width, stride, draws, samples });
        Ok(())
    }
}
