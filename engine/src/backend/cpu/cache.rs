//! The KV cache in f16, and the writing of a batch's keys and values into it.
//!
//! A page holds 16 tokens of one KV head: their keys, transposed so that one vector spans tokens, and
//! then their values. Neither half of attention then has to sum across a vector.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::memory::{Buffer, Shared};
use super::share;
use super::simd::{Job, Simd};
use crate::backend::{Attention, Blocks};
use crate::executor::{Batch, BlockCopy, BlockId};

pub const PAGE: usize = 16;
pub const MAX_HEAD_DIM: usize = 256;

pub struct Cache {
    pub layout: Layout,
    pub plan: Plan,
    /// By layer, page and KV head.
    pub entries: Buffer<f16>,
}

pub struct Layout {
    pub shape: Attention,
    /// A head's size, padded with zeros to whole pairs of vectors.
    pub dim: usize,
    block_size: usize,
    pages: usize,
}

impl Layout {
    fn padded(head_dim: usize) -> usize {
        head_dim.next_multiple_of(32)
    }

    pub fn bytes_per_token(shape: &Attention) -> usize {
        (2 * size_of::<f16>() * shape.layers).saturating_mul(shape.kv_heads * Self::padded(shape.head_dim))
    }

    /// The length of a page's keys, and of its values.
    #[inline(always)]
    pub fn half_page(&self) -> usize {
        PAGE * self.dim
    }

    /// Where a page's keys start within a layer.
    #[inline(always)]
    pub fn offset(&self, page: usize, kv_head: usize) -> usize {
        (page * self.shape.kv_heads + kv_head) * 2 * self.half_page()
    }

    pub fn layer(&self, layer: usize) -> Range<usize> {
        self.offset(layer * self.pages, 0)..self.offset((layer + 1) * self.pages, 0)
    }
}

/// What is the same for every layer of one step.
#[derive(Default)]
pub struct Plan {
    /// The pages of each chunk's sequence, one sequence after another.
    pub pages: Vec<usize>,
    pub tiles: Vec<QueryTile>,
    /// Each row's page, and its place in it.
    slots: Vec<(usize, usize)>,
    /// Those of each row's rotations. Kept apart, they let the compiler use vectors.
    sines: Vec<f32>,
    cosines: Vec<f32>,
    /// Whether each row has had a NaN or an infinity in any layer so far.
    nan_rows: Vec<AtomicBool>,
}

/// Queries that share a KV head and a sequence, and so share their reads of the cache.
pub struct QueryTile {
    /// Counted through the chunk's tokens and, within each, the KV head's group of query heads.
    pub queries: Range<usize>,
    pub kv_head: usize,
    /// The batch row of the chunk's first token.
    pub first_row: usize,
    /// The position of the chunk's first token.
    pub first_position: usize,
    /// Where the sequence is in [`Plan::pages`].
    pub pages: Range<usize>,
}

impl Cache {
    pub fn new(shape: &Attention, blocks: Blocks) -> Result<Self> {
        // Here the swap space is just more blocks.
        let (num_blocks, block_size) = (blocks.device + blocks.swap, blocks.size);
        ensure!(block_size.is_multiple_of(PAGE), "on the CPU, --block-size must be a multiple of {PAGE}");
        ensure!(
            shape.head_dim <= MAX_HEAD_DIM,
            "attention heads larger than {MAX_HEAD_DIM} are not supported"
        );
        let (dim, pages) = (Layout::padded(shape.head_dim), num_blocks * block_size / PAGE);
        let entries = Buffer::zeroed(&[shape.layers, pages, shape.kv_heads, 2, PAGE, dim])?;
        Ok(Self {
            layout: Layout { shape: shape.clone(), dim, block_size, pages },
            plan: Plan::default(),
            entries,
        })
    }

    pub fn copy(&mut self, BlockCopy { from, to }: BlockCopy) {
        let layout = &self.layout;
        let start = |block: BlockId| layout.offset(block as usize * layout.block_size / PAGE, 0);
        for layer in 0..layout.shape.layers {
            self.entries[layout.layer(layer)].copy_within(start(from)..start(from + 1), start(to));
        }
    }

    pub fn plan(&mut self, batch: &Batch, tile_rows: usize) {
        let Layout { shape, block_size, .. } = &self.layout;
        let Plan { pages, tiles, slots, sines, cosines, nan_rows } = &mut self.plan;
        let per_block = block_size / PAGE;
        pages.clear();
        tiles.clear();
        slots.clear();
        sines.clear();
        cosines.clear();
        nan_rows.clear();
        nan_rows.resize_with(batch.tokens.len(), AtomicBool::default);
        for chunk in &batch.chunks {
            let start = pages.len();
            let end = chunk.positions().end;
            let table = batch.block_table(chunk);
            let page = |index: usize| table[index / per_block] as usize * per_block + index % per_block;
            pages.extend((0..end.div_ceil(PAGE)).map(page));
            for position in chunk.positions() {
                slots.push((page(position / PAGE), position % PAGE));
                // Far into a long context, an f32 angle is off by milliradians.
                for &frequency in &shape.frequencies {
                    let (sin, cos) = (position as f64 * f64::from(frequency)).sin_cos();
                    sines.push(sin as f32);
                    cosines.push(cos as f32);
                }
            }
            let queries = chunk.rows.len() * shape.group();
            let count = queries.div_ceil(tile_rows);
            tiles.extend((0..shape.kv_heads * count).map(|index| QueryTile {
                queries: share(queries, count, index % count),
                kv_head: index / count,
                first_row: chunk.rows.start,
                first_position: chunk.position,
                pages: start..pages.len(),
            }));
        }
    }
}

impl Plan {
    pub fn rows(&self) -> usize {
        self.slots.len()
    }

    pub fn has_nan(&self, row: usize) -> bool {
        self.nan_rows[row].load(Relaxed)
    }
}

/// Rotates queries and keys, and caches keys and values. One task for each row.
pub struct Store<'a> {
    pub layout: &'a Layout,
    pub plan: &'a Plan,
    pub layer: Shared<'a, f16>,
    pub qkv: Shared<'a, f32>,
    pub stride: usize,
}

impl Job for Store<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, row: usize) {
        let Attention { heads, kv_heads, head_dim, .. } = self.layout.shape;
        // SAFETY: only this task touches this row.
        let qkv = unsafe { self.qkv.part(row * self.stride, self.layout.shape.qkv_width()) };
        if !qkv.iter().fold(true, |all_finite, value| all_finite & value.is_finite()) {
            self.plan.nan_rows[row].store(true, Relaxed);
        }
        let pairs = self.layout.shape.frequencies.len();
        for head in qkv.chunks_exact_mut(head_dim).take(heads + kv_heads) {
            rotate(head, &self.plan.sines[row * pairs..][..pairs], &self.plan.cosines[row * pairs..]);
        }
        let (page, slot) = self.plan.slots[row];
        let mut key = [f16::ZERO; MAX_HEAD_DIM];
        for kv_head in 0..kv_heads {
            let keys = self.layout.offset(page, kv_head);
            let values = keys + self.layout.half_page();
            narrow(&mut qkv[(heads + kv_head) * head_dim..][..head_dim], &mut key[..head_dim]);
            // SAFETY: the scheduler gives no two rows the same slot.
            unsafe {
                for (i, &element) in key[..head_dim].iter().enumerate() {
                    self.layer.part(keys + i * PAGE + slot, 1)[0] = element;
                }
                let value = self.layer.part(values + slot * self.layout.dim, head_dim);
                narrow(&mut qkv[(heads + kv_heads + kv_head) * head_dim..][..head_dim], value);
            }
        }
    }
}

#[inline(always)]
fn rotate(head: &mut [f32], sines: &[f32], cosines: &[f32]) {
    let (first, second) = head.split_at_mut(head.len() / 2);
    for ((a, b), (sin, cos)) in first.iter_mut().zip(second).zip(sines.iter().zip(cosines)) {
        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
    }
}

/// The cache must stay finite, since attention multiplies a page's stale slots by zero. A NaN fails its request.
#[inline(always)]
fn narrow(values: &mut [f32], out: &mut [f16]) {
    let most = f16::MAX.to_f32_const();
    for value in values.iter_mut() {
        *value = if value.is_nan() { 0.0 } else { value.clamp(-most, most) };
    }
    out.convert_from_f32_slice(values);
}
