//! The GEMM, which takes nearly all of a step's time.
//!
//! Rows are cut into tiles, whose sums with one panel of weights stay in registers. Each output is one
//! sum in the order of its inputs, so a row's result does not depend on what it is batched with.

#![allow(unsafe_code)]

use std::array::from_fn;
use std::f32::consts::{FRAC_2_PI, LOG2_E};
use std::marker::PhantomData;

use super::Cpu;
use super::encoding::{Encoding, GROUP, LARGEST_INPUT, with_encoding};
use super::matrix::Matrix;
use super::memory::{Rows, Shared};
use super::prefetch::{Level, Prefetching, prefetch_lines};
use super::simd::{Extension, Job, Simd, with_height};
use super::tiling::Tiling;
use crate::backend::{Activation, Write};

/// A tile is packed as one cache line of each of its rows, then the next line of each, and so on. One
/// pointer then reaches them all, and reads front to back.
const LINE: usize = 16;
/// Up to this many rows take two panels at once, or they would have too few sums in flight. Integers add
/// quickly enough, and do so only for one row.
const FEW_ROWS: usize = 2;
/// A product with few rows waits for memory, which a core reads fastest as several streams at once.
const STREAMS: usize = 4;
/// A [`Gemv`] has this many streams if they divide its panels, and [`STREAMS`] do not.
const FEWER_STREAMS: usize = 3;
/// How many words ahead each stream of a [`Gemv`] is prefetched.
const STREAM_PREFETCH: usize = 256;
/// How many words ahead sequential weights are prefetched for a lone tile. They then stay in L1 until they are read.
const LONE_TILE_PREFETCH: usize = 1024;
/// How many words ahead interleaved weights move on to L1. While prefetches wait for memory, even a read from L2 is slow.
const L1_PREFETCH: usize = 256;

/// The tiles of the current GEMM, and its rows if they need packing. Its buffers only grow.
#[derive(Default)]
pub struct Packed {
    tiling: Tiling,
    words: Vec<f32>,
    /// For integers, what each row was divided by.
    scales: Vec<f32>,
}

/// The rows of a GEMM.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub x: &'a Rows,
    /// The row of `x` that each one is, unless they are all of its rows in order.
    pub sources: Option<&'a [usize]>,
    /// They are sorted by expert, and each expert has this many.
    pub counts: &'a [usize],
}

impl Input<'_> {
    #[inline(always)]
    fn row(&self, row: usize) -> &[f32] {
        self.x.row(self.sources.map_or(row, |sources| sources[row]))
    }
}

/// Rows that need no conversion are read where they are, if a tile has few enough for a pointer to each.
#[inline(always)]
fn needs_packing<S: Simd, E: Encoding>() -> bool {
    E::inputs_per_word::<S>() > 1 || S::TILE_ROWS > 6
}

impl<S: Simd> Cpu<S> {
    pub(super) fn multiply(&mut self, input: Input, matrix: &Matrix, write: Write, out: &mut Rows) {
        with_encoding!(matrix.dtype, E => self.multiply_in::<E>(input, matrix, write, out));
    }

    fn multiply_in<E: Encoding>(&mut self, input: Input, matrix: &Matrix, write: Write, out: &mut Rows) {
        let (rows, width) = (input.counts.iter().sum(), input.x.stride / E::inputs_per_word::<S>());
        assert_eq!((input.x.width, out.width), (matrix.inputs, matrix.outputs));
        assert!(write == Write::Replace || out.len == rows);
        let mut packed = std::mem::take(&mut self.packed);
        let Packed { tiling, words, scales } = &mut packed;
        tiling.make(input.counts, S::TILE_ROWS, width * size_of::<f32>());
        let encoding = PhantomData::<E>;
        if needs_packing::<S, E>() {
            words.resize(words.len().max(rows * width), 0.0);
            scales.resize(scales.len().max(rows), 0.0);
            let (words, scales) = (Shared::new(words), Shared::new(scales));
            self.run(tiling.tiles.len(), &Pack { input, tiling, width, words, scales, encoding });
        }

        let (stride, out) = (out.stride, Shared::new(out.resize(rows)));
        let Tiling { tiles, blocks } = &packed.tiling;
        // Short tasks let the threads finish together, but a tile of few rows needs two panels.
        let task_panels = if tiles.iter().any(|rows| rows.len() <= FEW_ROWS) { 2 } else { 1 };
        let prefetching = self.prefetching;
        let gemm = Gemm {
            input,
            packed: &packed,
            width,
            matrix,
            task_panels,
            prefetching,
            write,
            out,
            stride,
            encoding,
        };
        let has_lone_rows = !E::SCALED && tiles.iter().all(|rows| rows.len() == 1);
        if has_lone_rows && matrix.panels.is_multiple_of(STREAMS) {
            self.run(blocks.len() * matrix.panels / STREAMS, &Gemv::<E, STREAMS>(gemm));
        } else if has_lone_rows && matrix.panels.is_multiple_of(FEWER_STREAMS) {
            self.run(blocks.len() * matrix.panels / FEWER_STREAMS, &Gemv::<E, FEWER_STREAMS>(gemm));
        } else {
            self.run(blocks.len() * matrix.panels / task_panels, &gemm);
        }
        self.packed = packed;
    }
}

/// One task for each tile.
struct Pack<'a, E> {
    input: Input<'a>,
    tiling: &'a Tiling,
    /// The words in a packed row.
    width: usize,
    words: Shared<'a, f32>,
    scales: Shared<'a, f32>,
    encoding: PhantomData<E>,
}

impl<E: Encoding> Job for Pack<'_, E> {
    const EXTENSION: Extension = E::EXTENSION;

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, tile: usize) {
        let (rows, width) = (self.tiling.tiles[tile].clone(), self.width);
        // SAFETY: tiles have no row in common.
        let (words, scales) = unsafe {
            (
                self.words.part(rows.start * width, rows.len() * width),
                self.scales.part(rows.start, rows.len()),
            )
        };
        for (height, row) in rows.clone().enumerate() {
            let row = self.input.row(row);
            if E::SCALED {
                scales[height] = integer_scale(s, row);
            }
            for word in (0..width).step_by(S::LANES) {
                let vector = E::pack(s, &row[word * E::inputs_per_word::<S>()..], scales[height]);
                s.store(vector, &mut words[(word / LINE * rows.len() + height) * LINE + word % LINE..]);
            }
        }
    }
}

/// The scale is NaN for a row that is not finite, since integers would hide that.
#[inline(always)]
fn integer_scale<S: Simd>(s: S, row: &[f32]) -> f32 {
    let mut largest = s.splat(1e-30);
    for lanes in row.chunks_exact(S::LANES) {
        largest = s.max(s.max(s.load(lanes), s.sub(s.splat(0.0), s.load(lanes))), largest);
    }
    s.max_of(largest) / LARGEST_INPUT + s.nan_unless_finite(row)
}

/// A task multiplies one block of tiles by `task_panels` panels.
struct Gemm<'a, E> {
    input: Input<'a>,
    packed: &'a Packed,
    width: usize,
    matrix: &'a Matrix,
    task_panels: usize,
    prefetching: Prefetching,
    write: Write,
    out: Shared<'a, f32>,
    stride: usize,
    encoding: PhantomData<E>,
}

impl<E: Encoding> Job for Gemm<'_, E> {
    const EXTENSION: Extension = E::EXTENSION;

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, task: usize) {
        let (block_tasks, tiling) = (self.matrix.panels / self.task_panels, &self.packed.tiling);
        let (block, first) = (&tiling.blocks[task / block_tasks], task % block_tasks * self.task_panels);
        let (expert, tiles) = (block.expert, &tiling.tiles[block.tiles.clone()]);
        let panel_len = self.matrix.panel_len;
        let pair = Panels { expert, first, gap: 1, prefetch_offset: 2 * panel_len, turns: 1 };
        // SAFETY: no other task has these tiles' rows and these panels' columns.
        unsafe {
            match (tiles.len(), tiles[0].len()) {
                (1, 1) => return self.tile::<S, 1, 2>(s, tiles[0].start, pair),
                (1, FEW_ROWS) if const { !E::SCALED } => {
                    return self.tile::<S, FEW_ROWS, 2>(s, tiles[0].start, pair);
                }
                _ => {}
            }
            for panel in first..first + self.task_panels {
                for (turn, rows) in tiles.iter().enumerate() {
                    // Each tile prefetches its share of each part of the next panel, so memory is busy whenever the multipliers are.
                    let turns = tiles.len();
                    let prefetch_offset = match (self.prefetching, turns) {
                        (Prefetching::Sequential, 1) => LONE_TILE_PREFETCH,
                        _ => panel_len + turn * panel_len / (self.parts(1) * turns),
                    };
                    let one = Panels { first: panel, prefetch_offset, turns, ..pair };
                    with_height!(S, rows.len(), R => self.tile::<S, R, 1>(s, rows.start, one));
                }
            }
        }
    }
}

/// A GEMM in which each expert has one row. Its panels are cut into `N` streams, and a task takes the next of each.
struct Gemv<'a, E, const N: usize>(Gemm<'a, E>);

impl<E: Encoding, const N: usize> Job for Gemv<'_, E, N> {
    const EXTENSION: Extension = E::EXTENSION;

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, task: usize) {
        let Self(gemm) = self;
        let gap = gemm.matrix.panels / N;
        let block = &gemm.packed.tiling.blocks[task / gap];
        let row = gemm.packed.tiling.tiles[block.tiles.start].start;
        let panels = Panels {
            expert: block.expert,
            first: task % gap,
            gap,
            prefetch_offset: STREAM_PREFETCH,
            turns: 1,
        };
        // SAFETY: no other task has this row and these panels' columns.
        unsafe { gemm.tile::<S, 1, N>(s, row, panels) }
    }
}

/// The panels that a tile is multiplied by, and what it prefetches meanwhile.
#[derive(Clone, Copy)]
struct Panels {
    expert: usize,
    first: usize,
    /// The distance from each of them to the next, in panels.
    gap: usize,
    /// Prefetching starts this many words after the start of each.
    prefetch_offset: usize,
    /// Prefetching advances this many times more slowly than reading.
    turns: usize,
}

impl<E: Encoding> Gemm<'_, E> {
    /// In how many parts each of so many `panels` is prefetched. The parts take turns.
    #[inline(always)]
    fn parts(&self, panels: usize) -> usize {
        match self.prefetching {
            Prefetching::Sequential => 1,
            Prefetching::Interleaved => STREAMS / panels,
        }
    }

    /// Multiplies `R` rows by `P` panels.
    ///
    /// # Safety
    /// Nothing else may be using those outputs.
    #[inline(always)]
    unsafe fn tile<S: Simd, const R: usize, const P: usize>(
        &self,
        s: S,
        row: usize,
        Panels { expert, first, gap, prefetch_offset, turns }: Panels,
    ) {
        let Matrix { panels, panel_len, .. } = *self.matrix;
        let (width, step) = (self.width, E::step::<S>());
        let apart = gap * panel_len;
        let start = (expert * panels + first) * panel_len;
        let mut weights = self.matrix.words[start..][..(P - 1) * apart + panel_len].as_ptr();
        let (x, between_lines): ([_; R], _) = if needs_packing::<S, E>() {
            let tile = self.packed.words[row * width..][..R * width].as_ptr();
            (from_fn(|r| tile.wrapping_add(r * LINE)), (R - 1) * LINE)
        } else {
            (from_fn(|r| self.input.row(row + r).as_ptr()), 0)
        };
        let mut ahead = weights.wrapping_add(prefetch_offset);
        let (prefetching, lines_per_pair) = (self.prefetching, (2 * step).div_ceil(LINE));
        let pace = (E::panel_len::<S>(GROUP) * E::inputs_per_word::<S>() * 2 * size_of::<f32>() / GROUP)
            .div_ceil(turns * self.parts(P));
        let lines = if E::SCALED { GROUP / 2 / LINE } else { 1 };

        let zeros = [[[s.splat(0.0); 2]; R]; P];
        let (mut sums, mut totals, mut word) = (zeros, zeros, 0);
        for _ in 0..width / (lines * LINE) {
            for _ in 0..lines {
                for pair in 0..LINE / 2 {
                    for (p, sums) in sums.iter_mut().enumerate() {
                        let far = ahead.wrapping_add(p * apart);
                        match prefetching {
                            Prefetching::Sequential => prefetch_lines(Level::L1, far, lines_per_pair),
                            Prefetching::Interleaved => {
                                let parts = STREAMS / P;
                                let part = far.wrapping_add(pair % parts * (panel_len / parts));
                                let near = weights.wrapping_add(p * apart + L1_PREFETCH);
                                prefetch_lines(Level::L2, part, lines_per_pair);
                                prefetch_lines(Level::L1, near, lines_per_pair);
                            }
                        }
                        // SAFETY: the loops cover exactly the panels and the rows above.
                        unsafe {
                            accumulate::<S, E, R>(s, x, word, weights.add(p * apart), sums);
                            accumulate::<S, E, R>(s, x, word + 1, weights.add(p * apart + step), sums);
                        }
                    }
                    (word, weights) = (word + 2, weights.wrapping_add(2 * step));
                    ahead = ahead.wrapping_byte_add(pace);
                }
                word += between_lines;
            }
            if E::SCALED {
                for p in 0..P {
                    // SAFETY: a group's scales follow its steps.
                    unsafe { add_scaled(s, &sums[p], weights.add(p * apart), &mut totals[p]) };
                }
                (sums, weights) = (zeros, weights.wrapping_add(2 * S::LANES));
            }
        }
        for (p, sums) in if E::SCALED { totals } else { sums }.into_iter().enumerate() {
            for (r, mut sums) in sums.into_iter().enumerate() {
                if E::SCALED {
                    let scale = s.splat(self.packed.scales[row + r]);
                    sums = [s.mul(sums[0], scale), s.mul(sums[1], scale)];
                }
                // SAFETY: the caller meets this function's safety requirements.
                unsafe { self.finish(s, row + r, first + p * gap, sums) };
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
            // In this order of operands, a NaN stays a NaN.
            Activation::Relu => [s.max(s.splat(0.0), first), s.max(s.splat(0.0), second)],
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
/// Each of `rows` must reach to `word`, and `weights` must point to a word's weights in a panel.
#[inline(always)]
unsafe fn accumulate<S: Simd, E: Encoding, const R: usize>(
    s: S,
    rows: [*const f32; R],
    word: usize,
    weights: *const f32,
    sums: &mut [[S::Vector; 2]; R],
) {
    // SAFETY: the caller meets this function's safety requirements.
    unsafe {
        let weights = E::read(s, weights);
        for (row, sums) in rows.into_iter().zip(sums) {
            let x = s.splat(*row.add(word));
            *sums = [E::multiply_add(s, x, weights[0], sums[0]), E::multiply_add(s, x, weights[1], sums[1])];
        }
    }
}

/// Adds a group's integer `sums`, times their scales, to the `totals`.
///
/// # Safety
/// `scales` must point to two vectors.
#[inline(always)]
unsafe fn add_scaled<S: Simd, const R: usize>(
    s: S,
    sums: &[[S::Vector; 2]; R],
    scales: *const f32,
    totals: &mut [[S::Vector; 2]; R],
) {
    for half in 0..2 {
        // SAFETY: the caller meets this function's safety requirements.
        let scales = unsafe { s.read(scales.add(half * S::LANES)) };
        for r in 0..R {
            totals[r][half] = s.mul_add(s.integers_to_floats(sums[r][half]), scales, totals[r][half]);
        }
    }
}
