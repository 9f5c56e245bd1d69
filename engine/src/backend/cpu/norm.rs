//! Root-mean-square normalisation.

#![allow(unsafe_code)]

use super::memory::{Rows, Shared};
use super::simd::{Job, Simd};

/// One row is less work than handing it to another thread.
pub const ROWS_PER_TASK: usize = 8;

pub struct RmsNorm<'a> {
    pub x: &'a Rows,
    pub weight: &'a [f32],
    pub epsilon: f32,
    pub out: Shared<'a, f32>,
}

impl Job for RmsNorm<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, task: usize) {
        for row in (task * ROWS_PER_TASK..self.x.len).take(ROWS_PER_TASK) {
            let x = self.x.row(row);
            let mut squares = s.splat(0.0);
            for x in x.chunks_exact(S::LANES) {
                squares = s.mul_add(s.load(x), s.load(x), squares);
            }
            let scale = (s.sum_of(squares) / self.x.width as f32 + self.epsilon).sqrt().recip();
            // SAFETY: each row is one task's.
            let out = unsafe { self.out.part(row * x.len(), x.len()) };
            for ((out, x), weight) in out.iter_mut().zip(x).zip(self.weight) {
                *out = x * scale * weight;
            }
        }
    }
}
