//! RMSNorm and LayerNorm of whole rows, and RMSNorm of each head.

#![allow(unsafe_code)]

use super::memory::{Rows, Shared};
use super::simd::{Job, Simd};
use crate::backend::Norm;

/// One row is less work than handing it to another thread.
pub const ROWS_PER_TASK: usize = 8;

pub struct Normalise<'a> {
    pub x: &'a Rows,
    pub kind: Norm,
    pub weights: &'a Rows,
    pub epsilon: f32,
    pub out: Shared<'a, f32>,
}

impl Job for Normalise<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, s: S, task: usize) {
        for row in (task * ROWS_PER_TASK..self.x.len).take(ROWS_PER_TASK) {
            let x = self.x.row(row);
            // SAFETY: only this task touches this row.
            let out = unsafe { self.out.part(row * x.len(), x.len()) };
            out.copy_from_slice(x);
            if self.kind == Norm::Layer {
                let mut total = s.splat(0.0);
                for x in x.chunks_exact(S::LANES) {
                    total = s.add(total, s.load(x));
                }
                let mean = s.sum_of(total) / self.x.width as f32;
                out[..self.x.width].iter_mut().for_each(|x| *x -= mean);
            }
            let mut squares = s.splat(0.0);
            for x in out.chunks_exact(S::LANES) {
                squares = s.mul_add(s.load(x), s.load(x), squares);
            }
            let scale = (s.sum_of(squares) / self.x.width as f32 + self.epsilon).sqrt().recip();
            out.iter_mut().zip(self.weights.row(0)).for_each(|(x, weight)| *x = *x * scale * weight);
            if self.kind == Norm::Layer {
                out.iter_mut().zip(self.weights.row(1)).for_each(|(x, shift)| *x += shift);
            }
        }
    }
}

pub struct NormaliseHeads<'a> {
    pub x: Shared<'a, f32>,
    pub stride: usize,
    pub weights: &'a [f32],
    pub head_dim: usize,
    pub epsilon: f32,
}

impl Job for NormaliseHeads<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, row: usize) {
        // SAFETY: only this task touches this row.
        let x = unsafe { self.x.part(row * self.stride, self.weights.len()) };
        for (head, weights) in x.chunks_exact_mut(self.head_dim).zip(self.weights.chunks_exact(self.head_dim))
        {
            let squares: f32 = head.iter().map(|x| x * x).sum();
            let scale = (squares / self.head_dim as f32 + self.epsilon).sqrt().recip();
            head.iter_mut().zip(weights).for_each(|(x, weight)| *x *= scale * weight);
        }
    }
}
