//! Paged attention with an online softmax, for prefill and decode alike.
//!
//! A tile of queries walks its sequence one span of keys at a time. Spans start at fixed positions, and
//! masked keys add exactly zero, so the result does not depend on how a prompt was chunked.

#![allow(unsafe_code)]

use std::array::from_fn;
use std::f32::consts::LOG2_E;

use half::f16;

use super::Cpu;
use super::cache::{Cache, Layout, MAX_HEAD_DIM, PAGE, Plan, QueryTile, Store};
use super::lookahead::{LINE, Lookahead, SPAN_PAGES};
use super::memory::{Rows, Shared};
use super::prefetch::Prefetching;
use super::simd::{Job, Simd, with_height};

const SPAN: usize = SPAN_PAGES * PAGE;

/// Sixteen consecutive numbers of each of a tile's rows.
type Strip<const R: usize> = [[f32; PAGE]; R];

impl<S: Simd> Cpu<S> {
    pub(super) fn attention(&mut self, qkv: &mut Rows, cache: &mut Cache, layer: usize, out: &mut Rows) {
        let Cache { layout, plan, entries } = cache;
        let (rows, shape) = (plan.rows(), &layout.shape);
        assert_eq!((qkv.len, qkv.width, out.width), (rows, shape.qkv_width(), shape.query_width()));
        let layer = &mut entries[layout.layer(layer)];
        let (stride, shared) = (qkv.stride, Shared::new(qkv.resize(rows)));
        self.run(rows, &Store { layout, plan, layer: Shared::new(layer), qkv: shared, stride });
        let (stride, out) = (out.stride, Shared::new(out.resize(rows)));
        let prefetching = self.prefetching;
        self.run(plan.tiles.len(), &Attend { layout, plan, layer, prefetching, qkv, out, stride });
    }
}

/// One task for each tile of queries.
struct Attend<'a> {
    layout: &'a Layout,
    plan: &'a Plan,
    layer: &'a [f16],
    prefetching: Prefetching,
    qkv: &'a Rows,
    out: Shared<'a, f32>,
    stride: usize,
}

/// A tile's state between spans.
struct OnlineSoftmax<S: Simd, const R: usize> {
    /// Scaled so that a score is the base-2 logarithm of its weight.
    queries: [Strip<R>; MAX_HEAD_DIM / PAGE],
    /// How many keys each query may see.
    visible: [usize; R],
    /// How many keys of the current span the last query may see.
    keys: usize,
    /// The current span's scores, and then its weights.
    scores: [Strip<R>; SPAN_PAGES],
    /// The highest score so far. Weights are relative to it.
    highest: [f32; R],
    /// The factor that rescales earlier weights after the latest change in `highest`.
    rescale: [f32; R],
    total: [S::Vector; R],
    mixed: [[f32; MAX_HEAD_DIM]; R],
}

/// Up to [`SPAN_PAGES`] pages of one KV head.
#[derive(Clone, Copy)]
struct Span<'a> {
    pages: &'a [usize],
    kv_head: usize,
}

impl Job for Attend<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        with_height!(S, self.plan.tiles[task].queries.len(), R => unsafe { self.tile::<S, R>(s, task) })
    }
}

impl Attend<'_> {
    /// # Safety
    /// As for [`Job::run`].
    #[inline(always)]
    unsafe fn tile<S: Simd, const R: usize>(&self, s: S, task: usize) {
        let (tile, head_dim) = (&self.plan.tiles[task], self.layout.shape.head_dim);
        // It is built in place, since it is too large to copy for each tile.
        let mut running = OnlineSoftmax {
            queries: [[[0.0; PAGE]; R]; _],
            visible: [0; R],
            keys: 0,
            scores: [[[0.0; PAGE]; R]; _],
            highest: [f32::MIN; R],
            rescale: [0.0; R],
            total: [s.splat(0.0); R],
            mixed: [[0.0; _]; R],
        };
        self.load_queries::<S, R>(tile, &mut running);
        let pages = &self.plan.pages[tile.pages.clone()][..running.visible[R - 1].div_ceil(PAGE)];
        let following = self.plan.tiles.get(task + 1).unwrap_or(tile);
        let following = Span { pages: &self.plan.pages[following.pages.clone()], kv_head: following.kv_head };
        let own = Span { pages, kv_head: tile.kv_head };
        for (index, pages) in pages.chunks(SPAN_PAGES).enumerate() {
            let span = Span { pages, ..own };
            let mut ahead = self.lookahead([own, following], index * SPAN_PAGES, pages.len());
            // A few queries take twice the width, or they would have too few sums in flight. More would spill registers.
            if const { 3 * R <= S::TILE_ROWS } && self.layout.dim.is_multiple_of(4 * S::LANES) {
                self.score::<S, R, 4>(s, span, &mut ahead, &mut running);
                running.weigh(s, index * SPAN);
                self.mix::<S, R, 4>(s, span, &mut ahead, &mut running);
            } else {
                self.score::<S, R, 2>(s, span, &mut ahead, &mut running);
                running.weigh(s, index * SPAN);
                self.mix::<S, R, 2>(s, span, &mut ahead, &mut running);
            }
        }
        for r in 0..R {
            let (token, column) = self.locate(tile, r);
            // SAFETY: each head of each row is in one tile.
            let out = unsafe { self.out.part((tile.first_row + token) * self.stride + column, head_dim) };
            let scale = s.sum_of(running.total[r]).recip();
            out.iter_mut().zip(&running.mixed[r]).for_each(|(out, mixed)| *out = mixed * scale);
        }
    }

    /// A query's token within its chunk, and its head's first column.
    #[inline(always)]
    fn locate(&self, tile: &QueryTile, r: usize) -> (usize, usize) {
        let (query, group) = (tile.queries.start + r, self.layout.shape.group());
        (query / group, (tile.kv_head * group + query % group) * self.layout.shape.head_dim)
    }

    #[inline(always)]
    fn load_queries<S: Simd, const R: usize>(&self, tile: &QueryTile, running: &mut OnlineSoftmax<S, R>) {
        let head_dim = self.layout.shape.head_dim;
        let scale = LOG2_E * self.layout.shape.scale;
        for r in 0..R {
            let (token, column) = self.locate(tile, r);
            running.visible[r] = tile.first_position + token + 1;
            let query = &self.qkv.row(tile.first_row + token)[column..][..head_dim];
            for (strip, query) in running.queries.iter_mut().zip(query.chunks(PAGE)) {
                strip[r].iter_mut().zip(query).for_each(|(scaled, query)| *scaled = query * scale);
            }
        }
    }

    /// The keys of a span's page, followed by its values. Past the last page, it is the last again.
    #[inline(always)]
    fn page(&self, span: Span, index: usize) -> *const f16 {
        let offset = self.layout.offset(span.pages[index.min(span.pages.len() - 1)], span.kv_head);
        self.layer[offset..][..2 * self.layout.half_page()].as_ptr()
    }

    /// What to prefetch while `count` pages from `first` on are used: as many, a span further on. The pages of the
    /// `following` tile come after the tile's `own`.
    #[inline(always)]
    fn lookahead(&self, [own, following]: [Span; 2], first: usize, count: usize) -> Lookahead {
        let page = |index: usize| match index.checked_sub(own.pages.len()) {
            None => self.page(own, index),
            Some(index) => self.page(following, index),
        };
        let pages = from_fn(|index| page(first + SPAN_PAGES + index));
        Lookahead::new(self.prefetching, pages, count, 2 * self.layout.half_page())
    }

    /// Multiplies the queries by the span's keys, `V` vectors of them at a time.
    #[inline(always)]
    fn score<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        span: Span,
        ahead: &mut Lookahead,
        running: &mut OnlineSoftmax<S, R>,
    ) {
        for first in (0..span.pages.len() * PAGE).step_by(V * S::LANES) {
            let keys: [usize; V] = from_fn(|v| first + v * S::LANES);
            let pages: [_; V] = from_fn(|v| self.page(span, keys[v] / PAGE));
            let mut sums = [[s.splat(0.0); V]; R];
            for (index, (strip, steps)) in strips(&running.queries, self.layout.shape.head_dim).enumerate() {
                let columns = from_fn(|v| pages[v].wrapping_add(index * PAGE * PAGE + keys[v] % PAGE));
                // SAFETY: a page's keys are `dim` rows of `PAGE`, and this reads 16 of those rows.
                unsafe { accumulate(s, strip, steps, columns, PAGE, ahead, &mut sums) };
            }
            for (r, sums) in sums.into_iter().enumerate() {
                for (key, sum) in keys.into_iter().zip(sums) {
                    s.store(sum, &mut running.scores[key / PAGE][r][key % PAGE..]);
                }
            }
        }
    }

    /// Adds the span's values by their weights. `V` vectors divide a head.
    #[inline(always)]
    fn mix<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        span: Span,
        ahead: &mut Lookahead,
        running: &mut OnlineSoftmax<S, R>,
    ) {
        for column in (0..self.layout.dim).step_by(V * S::LANES) {
            let mut sums = [[s.splat(0.0); V]; R];
            for (index, (strip, steps)) in strips(&running.scores, running.keys).enumerate() {
                let values = self.page(span, index).wrapping_add(self.layout.half_page() + column);
                let columns = from_fn(|v| values.wrapping_add(v * S::LANES));
                // SAFETY: a page's values are 16 rows of `dim`, which is whole groups of `V` vectors.
                unsafe { accumulate(s, strip, steps, columns, self.layout.dim, ahead, &mut sums) };
            }
            for (r, sums) in sums.into_iter().enumerate() {
                for (v, sum) in sums.into_iter().enumerate() {
                    let mixed = &mut running.mixed[r][column + v * S::LANES..];
                    s.store(s.mul_add(s.load(mixed), s.splat(running.rescale[r]), sum), mixed);
                }
            }
        }
    }
}

impl<S: Simd, const R: usize> OnlineSoftmax<S, R> {
    /// Turns the scores of the span at position `start` into weights.
    #[inline(always)]
    fn weigh(&mut self, s: S, start: usize) {
        self.keys = SPAN.min(self.visible[R - 1] - start);
        let pages = self.keys.div_ceil(PAGE);
        let strips = &mut self.scores[..pages];
        for r in 0..R {
            for key in self.visible[r].saturating_sub(start)..pages * PAGE {
                strips[key / PAGE][r][key % PAGE] = f32::NEG_INFINITY;
            }
            let mut highest = s.splat(self.highest[r]);
            for strip in strips.iter() {
                for scores in strip[r].chunks_exact(S::LANES) {
                    highest = s.max(s.load(scores), highest);
                }
            }
            let highest = s.max_of(highest);
            let rescale = s.exp2(s.splat(self.highest[r] - highest));
            let mut total = s.mul(self.total[r], rescale);
            for strip in strips.iter_mut() {
                for scores in strip[r].chunks_exact_mut(S::LANES) {
                    let weights = s.exp2(s.sub(s.load(scores), s.splat(highest)));
                    total = s.add(total, weights);
                    s.store(weights, scores);
                }
            }
            (self.highest[r], self.rescale[r], self.total[r]) = (highest, s.max_of(rescale), total);
        }
    }
}

/// The strips that hold the first `len` numbers of each row, each with how many of them are left.
#[inline(always)]
fn strips<const R: usize>(all: &[Strip<R>], len: usize) -> impl Iterator<Item = (&Strip<R>, usize)> {
    all[..len.div_ceil(PAGE)].iter().enumerate().map(move |(index, strip)| (strip, len - index * PAGE))
}

/// Adds the product of `strip` and up to 16 rows of the cache, each `V` vectors wide. It prefetches as much as
/// 16 rows hold.
///
/// # Safety
/// Each of `columns` must point to a vector at each of 16 rows, `stride` apart.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "a step is a column of the strip")]
unsafe fn accumulate<S: Simd, const R: usize, const V: usize>(
    s: S,
    strip: &Strip<R>,
    steps: usize,
    columns: [*const f16; V],
    stride: usize,
    ahead: &mut Lookahead,
    sums: &mut [[S::Vector; V]; R],
) {
    ahead.leave_finished_page();
    // A burst of prefetches would stall the multipliers, so they are spread over the steps where each gets a whole line.
    let lines_per_step = V * S::LANES / LINE;
    for _ in 0..PAGE * V * S::LANES / LINE - steps.min(PAGE) * lines_per_step {
        ahead.prefetch_line();
    }
    for step in 0..steps.min(PAGE) {
        for _ in 0..lines_per_step {
            ahead.prefetch_line();
        }
        for v in (0..V).step_by(2) {
            // SAFETY: the caller guarantees valid pointers, and the cache holds only finite values.
            let cached = unsafe {
                [s.read_f16(columns[v].add(step * stride)), s.read_f16(columns[v + 1].add(step * stride))]
            };
            for r in 0..R {
                let factor = s.splat(strip[r][step]);
                sums[r][v] = s.mul_add(factor, cached[0], sums[r][v]);
                sums[r][v + 1] = s.mul_add(factor, cached[1], sums[r][v + 1]);
            }
        }
    }
}
