//! The GEMM, which takes nearly all of a step's time.
//!
//! Rows are cut into tiles, whose sums with one panel of weights stay in registers. Each output is one
//! sum in the order of its inputs, so a row's result does not depend on what it is batched with.

#![allow(unsafe_code)]

use std::f32::consts::{FRAC_2_PI, LOG2_E};
use std::ops::Range;

use super::matrix::Matrix;
use super::memory::{Rows, Shared};
use super::simd::{Job, Simd, prefetch, with_height};
use super::{Cpu, share};
use crate::backend::{Activation, Write};

/// A tile is packed as one cache line of each of its rows, then the next line of each, and so on. One
/// pointer then reaches them all, and reads front to back.
const LINE: usize = 16;
/// How much of the packed rows should stay in L2 while the weights stream past.
const ROW_BLOCK_BYTES: usize = 256 << 10;
/// With fewer tiles to a block than this, fetching the weights would take longer than using them.
const MIN_BLOCK_TILES: usize = 6;
/// Up to this many rows take two panels at once, or they would have too few sums in flight.
const FEW_ROWS: usize = 2;

impl<S: Simd> Cpu<S> {
    pub(super) fn multiply(&mut self, x: &Rows, matrix: &Matrix, write: Write, out: &mut Rows) {
        assert_eq!((x.width, out.width), (matrix.inputs, matrix.outputs));
        assert!(write == Write::Replace || out.len == x.len);
        let words = if S::PAIRS { x.stride / 2 } else { x.stride };
        let tiling = Tiling { rows: x.len, tiles: x.len.div_ceil(S::TILE_ROWS), words };
        let mut packed = std::mem::take(&mut self.packed);
        packed.resize(packed.len().max(x.len * words), 0.0);
        self.run(tiling.tiles, &Pack { x, tiling, packed: Shared::new(&mut packed) });

        let block_tiles = (ROW_BLOCK_BYTES / (S::TILE_ROWS * words * size_of::<f32>())).max(MIN_BLOCK_TILES);
        let blocks = tiling.tiles.div_ceil(block_tiles);
        let (stride, out) = (out.stride, Shared::new(out.resize(x.len)));
        let product = Gemm { packed: &packed, tiling, blocks, matrix, write, out, stride };
        self.run(blocks * matrix.panels / 2, &product);
        self.packed = packed;
    }
}

#[derive(Clone, Copy)]
struct Tiling {
    rows: usize,
    tiles: usize,
    /// The 32-bit words in a packed row: one for each input, or for each pair of them.
    words: usize,
}

impl Tiling {
    /// Tiles are of even height, since a short one cannot keep the multipliers busy.
    #[inline(always)]
    fn rows_of(&self, tile: usize) -> Range<usize> {
        share(self.rows, self.tiles, tile)
    }
}

/// One task for each tile.
struct Pack<'a> {
    x: &'a Rows,
    tiling: Tiling,
    packed: Shared<'a, f32>,
}

impl Job for Pack<'_> {
    const USES_PAIRS: bool = true;

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, tile: usize) {
        let (rows, words) = (self.tiling.rows_of(tile), self.tiling.words);
        // SAFETY: tiles have no row in common.
        let packed = unsafe { self.packed.part(rows.start * words, rows.len() * words) };
        for (height, row) in rows.clone().enumerate() {
            let row = self.x.row(row);
            for word in (0..words).step_by(S::LANES) {
                let vector = if S::PAIRS {
                    s.round_to_pairs(s.load(&row[2 * word..]), s.load(&row[2 * word + S::LANES..]))
                } else {
                    s.load(&row[word..])
                };
                s.store(vector, &mut packed[(word / LINE * rows.len() + height) * LINE + word % LINE..]);
            }
        }
    }
}

/// One task for each block of tiles and pair of panels.
struct Gemm<'a> {
    packed: &'a [f32],
    tiling: Tiling,
    blocks: usize,
    matrix: &'a Matrix,
    write: Write,
    out: Shared<'a, f32>,
    stride: usize,
}

impl Job for Gemm<'_> {
    const USES_PAIRS: bool = true;

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, task: usize) {
        let pairs = self.matrix.panels / 2;
        let (tiles, first) = (share(self.tiling.tiles, self.blocks, task / pairs), task % pairs * 2);
        // SAFETY: no other task has these tiles' rows and these panels' columns.
        unsafe {
            match self.tiling.rows {
                1 => return self.tile::<S, 1, 2>(s, 0, first, (0, 1)),
                FEW_ROWS => return self.tile::<S, FEW_ROWS, 2>(s, 0, first, (0, 1)),
                _ => {}
            }
            for panel in first..first + 2 {
                for (turn, tile) in tiles.clone().enumerate() {
                    let (rows, turn) = (self.tiling.rows_of(tile), (turn, tiles.len()));
                    with_height!(S, rows.len(), R => self.tile::<S, R, 1>(s, rows.start, panel, turn));
                }
            }
        }
    }
}

impl Gemm<'_> {
    /// Multiplies `R` rows by `P` panels. The `turns` tiles that use these panels each prefetch their
    /// share of the next ones, so memory is kept busy for the whole time that the multipliers are.
    ///
    /// # Safety
    /// Nothing else may be using those outputs.
    #[inline(always)]
    unsafe fn tile<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        row: usize,
        panel: usize,
        (turn, turns): (usize, usize),
    ) {
        let words = self.tiling.words;
        let step = if S::PAIRS { 2 * S::LANES } else { S::LANES };
        let panel_len = words * step;
        let all: &[f32] = bytemuck::cast_slice(&self.matrix.weights);
        let mut weights = all[panel * panel_len..][..P * panel_len].as_ptr();
        let mut x = self.packed[row * words..][..R * words].as_ptr();
        let mut ahead = weights.wrapping_add(P * panel_len + turn * panel_len / turns);
        let pace = (2 * step * size_of::<f32>()).div_ceil(turns);

        let mut sums = [[[s.splat(0.0); 2]; R]; P];
        for _ in 0..words / LINE {
            for _ in 0..LINE / 2 {
                for (p, sums) in sums.iter_mut().enumerate() {
                    for line in 0..(2 * step).div_ceil(LINE) {
                        prefetch(ahead.wrapping_add(p * panel_len + line * LINE));
                    }
                    // SAFETY: the loops cover exactly the two slices above.
                    unsafe {
                        accumulate(s, x, weights.add(p * panel_len), sums);
                        accumulate(s, x.add(1), weights.add(p * panel_len + step), sums);
                    }
                }
                (x, weights) = (x.wrapping_add(2), weights.wrapping_add(2 * step));
                ahead = ahead.wrapping_byte_add(pace);
            }
            x = x.wrapping_add((R - 1) * LINE);
        }
        for (p, sums) in sums.into_iter().enumerate() {
            for (r, sums) in sums.into_iter().enumerate() {
                // SAFETY: the caller meets this function's safety requirements.
                unsafe { self.finish(s, row + r, panel + p, sums) };
            }
        }
    }

    /// Writes one row's sums with one panel.
    ///
    /// # Safety
    /// Nothing else may be using those outputs.
    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, s: S, row: usize, panel: usize, mut sums: [S::Vector; 2]) {
        if let Some(bias) = &self.matrix.bias {
            let bias = &bias[panel * 2 * S::LANES..];
            sums = [s.add(sums[0], s.load(bias)), s.add(sums[1], s.load(&bias[S::LANES..]))];
        }
        let ([first, second], activation) = (sums, self.matrix.activation);
        let width = if activation == Activation::GatedSilu { S::LANES } else { 2 * S::LANES };
        // SAFETY: the caller meets this function's safety requirements.
        let out = unsafe { self.out.part(row * self.stride + panel * width, width) };
        let [first, second] = match activation {
            Activation::None => sums,
            Activation::Relu => [s.max(first, s.splat(0.0)), s.max(second, s.splat(0.0))],
            Activation::Gelu => [gelu(s, first), gelu(s, second)],
            Activation::GatedSilu => return self.put(s, s.mul(times_sigmoid(s, first, first), second), out),
        };
        self.put(s, first, out);
        self.put(s, second, &mut out[S::LANES..]);
    }

    #[inline(always)]
    fn put<S: Simd>(&self, s: S, vector: S::Vector, out: &mut [f32]) {
        s.store(if self.write == Write::Add { s.add(vector, s.load(out)) } else { vector }, out);
    }
}

/// `x * sigmoid(of)`.
#[inline(always)]
fn times_sigmoid<S: Simd>(s: S, x: S::Vector, of: S::Vector) -> S::Vector {
    s.div(x, s.add(s.splat(1.0), s.exp2(s.mul(of, s.splat(-LOG2_E)))))
}

/// The tanh approximation, since `(1 + tanh(y)) / 2` is `sigmoid(2y)`.
#[inline(always)]
fn gelu<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let slope = 2.0 * FRAC_2_PI.sqrt();
    times_sigmoid(s, x, s.mul(x, s.mul_add(s.mul(x, x), s.splat(0.044715 * slope), s.splat(slope))))
}

/// Adds the products of one word of each row with its weights.
///
/// # Safety
/// `x` must point into a packed tile of `R` rows, and `weights` to a word's weights in a panel.
#[inline(always)]
unsafe fn accumulate<S: Simd, const R: usize>(
    s: S,
    x: *const f32,
    weights: *const f32,
    sums: &mut [[S::Vector; 2]; R],
) {
    // SAFETY: the caller meets this function's safety requirements.
    unsafe {
        let first = s.read(weights);
        let weights = if S::PAIRS {
            [first, s.read(weights.add(S::LANES))]
        } else {
            [s.low_halves(first), s.high_halves(first)]
        };
        for (r, sums) in sums.iter_mut().enumerate() {
            let x = s.splat(*x.add(r * LINE));
            for (sum, weights) in sums.iter_mut().zip(weights) {
                *sum = if S::PAIRS { s.dot_pairs(x, weights, *sum) } else { s.mul_add(x, weights, *sum) };
            }
        }
    }
}
