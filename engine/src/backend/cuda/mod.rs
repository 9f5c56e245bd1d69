//! The CUDA back end: weights and GEMMs in bf16 or f16, an f32 residual, and an f16 KV cache.
//!
//! Operations only queue work. The device is waited for once in a step, when its tokens come back, and
//! any failure is reported then.

#![allow(unsafe_code, reason = "launching a kernel is")]

mod cache;
mod collective;
mod experts;
mod kernels;
mod matmul;
mod plan;
mod rows;
mod sample;
pub mod speed;
#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
pub mod tests;

use anyhow::Result;
use gpu::{Argument, Buffer, Element, Gpu, Kernel, Pointer, StagingBuffer};

use super::rank::Peers;
use super::{Activation, Attention, Backend, Blocks, NO_ROW, Norm, Rank, Rounding, Routing, Tensor, Write};
use crate::executor::{Batch, BlockCopy};
use crate::sampling::{Draw, Sample};
use cache::Cache;
pub use cache::{bytes_per_token as cache_bytes_per_token, ensure_supported};
use collective::Link;
pub use collective::connect;
use experts::{Experts, Scratch};
pub use kernels::Settings;
use kernels::{General, Paged, arguments, threads_for};
use rows::{Matrix, Rows, padded};
use sample::Sampler;

/// A larger decode gets no CUDA graph, since its launch overhead is negligible.
pub const MAX_GRAPH_ROWS: usize = 512;
const INITIAL_ROWS: usize = 1 << 14;

/// Every size that a step of up to `most` rows is padded to, largest first.
pub fn padded_sizes(most: usize) -> Vec<usize> {
    let mut sizes: Vec<_> = (1..=most).rev().collect();
    sizes.dedup_by_key(|rows| padded(*rows));
    sizes
}

/// The source of every kernel that a model with this attention needs.
pub fn sources(shape: &Attention, block_size: usize, dtype: Element) -> [String; 2] {
    [General::source(dtype), Paged::source(shape, block_size, dtype)]
}

pub struct Cuda {
    gpu: Gpu,
    kernels: General,
    settings: Settings,
    link: Link,
    sampler: Sampler,
    /// A GEMM's output before its activation. This buffer only grows.
    sums: Buffer,
    scratch: Scratch,
    indices: Vec<u32>,
    /// Tokens and positions, since a step may need both.
    ids: [StagingBuffer<u32>; 2],
    keep: StagingBuffer<u32>,
}

impl Cuda {
    /// A back end that is the only rank.
    pub fn new(gpu: &Gpu, settings: Settings) -> Result<Self> {
        Self::linked(gpu, settings, Link::OneGpu(Peers::group(1).remove(0)))
    }

    /// A back end for each rank. `gpus` are connected and one for each rank, or else one that all ranks share.
    pub fn ranks(gpus: &[Gpu], count: usize, settings: Settings) -> Result<Vec<Self>> {
        if let [gpu] = gpus {
            // Ranks on one stream queue their work in no fixed order, so a graph would never come again.
            let settings = Settings { graphs: settings.graphs && count == 1, ..settings };
            return Peers::group(count)
                .into_iter()
                .map(|peers| Self::linked(gpu, settings, Link::OneGpu(peers)))
                .collect();
        }
        let link = |index, gpu| {
            anyhow::Ok(Link::Nccl { rank: Rank { index, count }, gathered: Buffer::new(gpu, 0)? })
        };
        gpus.iter().enumerate().map(|(index, gpu)| Self::linked(gpu, settings, link(index, gpu)?)).collect()
    }

    fn linked(gpu: &Gpu, settings: Settings, link: Link) -> Result<Self> {
        Ok(Self {
            kernels: General::load(gpu, settings)?,
            sampler: Sampler::new(gpu)?,
            sums: Buffer::new(gpu, 0)?,
            scratch: Scratch::new(gpu)?,
            indices: Vec::new(),
            ids: [StagingBuffer::new(gpu, INITIAL_ROWS)?, StagingBuffer::new(gpu, INITIAL_ROWS)?],
            keep: StagingBuffer::new(gpu, INITIAL_ROWS)?,
            gpu: gpu.clone(),
            settings,
            link,
        })
    }

    /// Launches a kernel of `rows.cu`, with a thread for each column.
    ///
    /// # Safety
    /// As for [`Gpu::launch`], on the padded rows.
    unsafe fn on_rows(&self, kernel: Kernel, rows: usize, columns: usize, arguments: &[Argument]) {
        let threads = threads_for(columns, 1).min(256);
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { self.gpu.launch(kernel, [padded(rows), columns.div_ceil(threads), 1], threads, arguments) };
    }

    fn or_defer(&mut self, operation: impl FnOnce(&mut Self) -> Result<()>) {
        if let failure @ Err(_) = operation(self) {
            self.gpu.defer(failure);
        }
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Rows = Rows;
    type Cache = Cache;
    type Experts = Experts;

    fn rounding(&self) -> Rounding {
        let rounding = if self.settings.dtype == Element::F16 { 1.0 / 2048.0 } else { 1.0 / 256.0 };
        Rounding { outputs: rounding, gemm_inputs: rounding }
    }

    fn rank(&self) -> Rank {
        self.link.rank()
    }

    fn matrix(&mut self, parts: &[Tensor], bias: Option<&[f32]>, activation: Activation) -> Result<Matrix> {
        Matrix::new(&self.gpu, self.settings.dtype, parts, bias, activation)
    }

    fn experts(&mut self, router: &[Tensor], experts: &[[Tensor; 3]], routing: Routing) -> Result<Experts> {
        Experts::new(&self.gpu, self.settings.dtype, router, experts, routing)
    }

    fn rows(&mut self, capacity: usize, width: usize) -> Result<Rows> {
        Rows::new(&self.gpu, capacity, width)
    }

    fn upload(&mut self, values: &[f32], width: usize) -> Result<Rows> {
        Rows::upload(&self.gpu, values, width)
    }

    fn download(&mut self, rows: &Rows) -> Result<Vec<f32>> {
        rows.download()
    }

    fn cache(&mut self, attention: &Attention, blocks: Blocks) -> Result<Cache> {
        Cache::new(&self.gpu, attention, blocks, self.settings)
    }

    fn copy_blocks(&mut self, cache: &mut Cache, copies: &[BlockCopy]) {
        self.or_defer(|_| cache.copy(copies));
    }

    fn plan(&mut self, batch: &Batch, cache: &mut Cache) {
        self.or_defer(|_| cache.plan(batch));
        let is_decode = batch.chunks.iter().all(|chunk| chunk.rows.len() == 1 && chunk.draws.len() == 1);
        self.scratch.has_dropped_rows = false;
        if self.settings.graphs && is_decode && batch.tokens.len() <= MAX_GRAPH_ROWS {
            self.gpu.begin_graph();
        }
    }

    fn embed(&mut self, table: &Matrix, ids: &[u32], scale: f32, write: Write, out: &mut Rows) {
        let (add, width) = (usize::from(write == Write::Add), table.inputs);
        assert!(ids.iter().all(|&id| id == NO_ROW || (id as usize) < table.rows));
        assert!(add == 0 || (out.len, out.element) == (ids.len(), Element::F32));
        let out = out.make(ids.len(), width, Element::F32);
        self.indices.clear();
        self.indices.extend(ids);
        self.indices.resize(padded(ids.len()), 0);
        self.or_defer(|cuda| {
            let arguments =
                arguments![table.weights(), cuda.ids[add].send(&cuda.indices)?, width, scale, add, out];
            // SAFETY: each padded row has an id within the table, or none.
            unsafe { cuda.on_rows(cuda.kernels.embed, ids.len(), width, arguments) };
            Ok(())
        });
    }

    fn norm(&mut self, x: &Rows, kind: Norm, weights: &Rows, epsilon: f32, out: &mut Rows) {
        let (len, width, is_layer) = (x.len, x.width, kind == Norm::Layer);
        assert_eq!((weights.len, weights.width), (1 + usize::from(is_layer), width));
        let scales = weights.holding(Element::F32);
        let shifts = if is_layer { scales.plus(width * size_of::<f32>()) } else { Pointer::default() };
        let (x, out) = (x.holding(Element::F32), out.make(len, width, self.settings.dtype));
        let arguments = arguments![x, scales, shifts, width, epsilon, out];
        // SAFETY: all are this wide, and `x` and `out` hold the padded rows.
        unsafe {
            self.gpu.launch(self.kernels.normalise, [padded(len), 1, 1], threads_for(width, 8), arguments)
        };
    }

    fn norm_heads(&mut self, x: &mut Rows, weights: &Rows, head_dim: usize, epsilon: f32) {
        assert!(weights.len == 1 && weights.width <= x.width);
        let arguments =
            arguments![x.holding(Element::F32), weights.holding(Element::F32), x.width, head_dim, epsilon];
        // SAFETY: these heads are within both, and `x` holds the padded rows.
        unsafe {
            self.gpu.launch(
                self.kernels.normalise_heads,
                [padded(x.len), weights.width / head_dim, 1],
                32,
                arguments,
            )
        };
    }

    fn mix_experts(&mut self, x: &Rows, experts: &Experts, write: Write, out: &mut Rows) {
        self.or_defer(|cuda| cuda.mixture(x, experts, write, out));
    }

    fn matmul(&mut self, x: &Rows, weights: &Matrix, write: Write, out: &mut Rows) {
        self.or_defer(|cuda| cuda.layer(x, weights, write, out));
    }

    fn attend(&mut self, qkv: &mut Rows, cache: &mut Cache, layer: usize, out: &mut Rows) {
        cache.attend(qkv, layer, out);
    }

    fn retain(&mut self, rows: &mut Rows, keep: &[usize]) {
        assert!(keep.iter().all(|&row| row < rows.len));
        self.scratch.has_dropped_rows |= keep.len() < rows.len;
        rows.len = keep.len();
        if keep.last().is_none_or(|&last| last + 1 == keep.len()) {
            return;
        }
        self.indices.clear();
        self.indices.extend(keep.iter().map(|&row| row as u32));
        let units = rows.width * rows.element.bytes() / 2;
        self.or_defer(|cuda| {
            let arguments =
                arguments![cuda.keep.send(&cuda.indices)?, keep.len(), units, rows.room(rows.element)];
            // SAFETY: every kept row was among the rows.
            unsafe { cuda.on_rows(cuda.kernels.retain, 1, units, arguments) };
            Ok(())
        });
    }

    fn all_reduce(&mut self, rows: &mut Rows) {
        self.or_defer(|cuda| cuda.reduce(rows));
    }

    fn all_gather(&mut self, part: &Rows, out: &mut Rows) {
        self.or_defer(|cuda| cuda.gather(part, out));
    }

    fn sample(&mut self, logits: &mut Rows, draws: &[Draw], out: &mut Vec<Sample>) -> Result<()> {
        // This ends any graph, so the device works while the draws are sent.
        self.gpu.submit();
        self.sampler.sample(&self.gpu, &self.kernels, logits, draws, out)
    }

    fn find_nan_chunks(&mut self, batch: &Batch, cache: &mut Cache, out: &mut Vec<usize>) {
        for (index, chunk) in batch.chunks.iter().enumerate() {
            // SAFETY: sampling has waited for the device.
            if unsafe { cache.take_nan(batch, chunk) } {
                out.push(index);
            }
        }
    }
}
