//! Tests a back end's operations against the f64 reference, on seeded inputs of awkward shapes.

mod attention;
mod experts;
mod linear;
mod nan;
mod sampling;
mod steps;

use anyhow::{Context, Result, ensure};
use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Activation, Attention, Backend, Norm, Precision, Routing, Tensor};
use crate::sampling::Sampling;
use attention::Heads;
pub use steps::{check_ranks, decode_steps};

/// This share of the largest expected value is allowed everywhere. Inputs are exact in bf16, so f32 sums must be close.
const F32_TOLERANCE: f64 = 1e-5;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// A few milliseconds, for every start.
    Quick,
    Full,
}

/// Fails at the first mismatch, naming the operation and shape. Else returns the number of cases.
pub fn check<B: Backend + ?Sized>(backend: &mut B, effort: Effort) -> Result<usize> {
    let mut suite = Suite::new(backend);
    let upto = |quick: usize, full: usize| if effort == Effort::Quick { quick } else { full };
    // Every tile height, then shapes that cross the blocking of rows and columns.
    let products = (1..=13).map(|rows| (rows, 37, 70)).chain([(1, 1, 1), (2, 64, 128), (25, 576, 193)]);
    for shape in products.chain([(101, 1601, 67), (2, 130, 1000)]).take(upto(13, usize::MAX)) {
        suite.case("matmul", shape, Suite::matmul)?;
    }
    // A GPU uses GEMV kernels for one row, and they loop over a wide row.
    for shape in [(1, 72, 35), (1, 8264, 35)].into_iter().take(upto(1, 2)) {
        suite.case("matmul", shape, Suite::matmul)?;
    }
    for shape in [(3, 70), (1, 1), (40, 576)].into_iter().take(upto(1, 3)) {
        suite.case("embed and retain", shape, Suite::embed_and_retain)?;
        suite.case("norm", (Norm::Rms, shape), Suite::norm)?;
        suite.case("norm", (Norm::Layer, shape), Suite::norm)?;
    }
    for shape in [(3, 12), (9, 128)].into_iter().take(upto(1, 2)) {
        suite.case("norm_heads", shape, Suite::norm_heads)?;
    }
    let heads = [(3, 1, 64, 16), (9, 3, 64, 16), (2, 2, 6, 32), (18, 1, 80, 48), (4, 2, 128, 16)];
    for shape in heads.into_iter().take(upto(1, 5)) {
        suite.case("attend", (shape, upto(20, 150), true), Suite::attend)?;
    }
    suite.case("attend without rotation", ((2, 2, 64, 16), upto(20, 150), false), Suite::attend)?;
    suite.case("copy_blocks", 16, Suite::copy_blocks)?;
    if effort == Effort::Full {
        for bad in [f64::NAN, f64::NEG_INFINITY] {
            suite.case("attend to NaN", bad, Suite::attend_to_nan)?;
        }
        for activation in [Activation::Relu, Activation::Gelu, Activation::GatedSilu] {
            suite.case("activate NaN", activation, Suite::activate_nan)?;
        }
        let routing = Routing { experts: 4, top_k: 2, renormalize: true, shared: 0 };
        suite.case("route an overflow", routing, Suite::route_overflow)?;
        suite.case("attend to large keys", (4, 2, 64, 16), Suite::attend_to_large_keys)?;
        suite.case("attend to a long context", ((2, 1, 16, 16), 4200), Suite::attend_to_a_long_context)?;
        suite.case("decode steps", (), |suite, ()| decode_steps(suite.backend).map(drop))?;
    }
    for vocabulary in [37, 1, 5003].into_iter().take(upto(1, 3)) {
        suite.case("logprobs", vocabulary, Suite::logprobs)?;
        suite.case("sample from NaN", vocabulary, Suite::sample_from_nan)?;
    }
    let samplings =
        [(0.0, None, 1.0), (0.8, None, 1.0), (1.5, Some(5), 1.0), (1.0, None, 0.6), (2.0, Some(9), 0.8)];
    for (temperature, top_k, top_p) in samplings {
        for vocabulary in [37, 1, 1003].into_iter().take(upto(1, 3)) {
            suite.case(
                "sample",
                (vocabulary, Sampling { temperature, top_k, top_p }, false),
                Suite::sample,
            )?;
        }
        suite.case("sample with ties", (37, Sampling { temperature, top_k, top_p }, true), Suite::sample)?;
    }
    Ok(suite.cases + if effort == Effort::Full { check_experts(suite.backend)? } else { 0 })
}

/// The part of the full suite that a start runs only for a model with experts.
pub fn check_experts<B: Backend + ?Sized>(backend: &mut B) -> Result<usize> {
    let mut suite = Suite::new(backend);
    let mixtures = [
        (5, 24, 16, (5, 2, true, 0)),
        (1, 264, 136, (8, 2, true, 0)),
        (150, 72, 40, (3, 2, false, 2)),
        (11, 16, 8, (70, 8, true, 0)),
    ];
    for (rows, hidden, inner, (experts, top_k, renormalize, shared)) in mixtures {
        suite.case(
            "mix_experts",
            (rows, hidden, inner, Routing { experts, top_k, renormalize, shared }),
            Suite::mix_experts,
        )?;
    }
    Ok(suite.cases)
}

/// For a back end whose attention is compiled anew for each shape.
pub fn check_attention<B: Backend + ?Sized>(
    backend: &mut B,
    shape: &Attention,
    block_size: usize,
) -> Result<()> {
    let heads: Heads = (shape.heads, shape.kv_heads, shape.head_dim, block_size);
    Suite::new(backend).case("attend", (heads, 150, !shape.frequencies.is_empty()), Suite::attend)
}

struct Suite<'a, B: ?Sized> {
    backend: &'a mut B,
    rng: ChaCha8Rng,
    cases: usize,
}

/// A matrix of random numbers.
struct Weights {
    values: Vec<f64>,
    columns: usize,
}

impl Weights {
    fn tensor(&self) -> Tensor<'static> {
        let bytes = self.values.iter().flat_map(|&value| bf16::from_f64(value).to_le_bytes()).collect();
        Tensor {
            rows: self.values.len() / self.columns,
            columns: self.columns,
            precision: Precision::Bf16,
            bytes,
        }
    }
}

impl<'a, B: Backend + ?Sized> Suite<'a, B> {
    fn new(backend: &'a mut B) -> Self {
        Self { backend, rng: ChaCha8Rng::seed_from_u64(0), cases: 0 }
    }

    fn case<Shape: std::fmt::Debug + Copy>(
        &mut self,
        name: &str,
        shape: Shape,
        run: fn(&mut Self, Shape) -> Result<()>,
    ) -> Result<()> {
        self.cases += 1;
        run(self, shape).with_context(|| format!("{name} {shape:?}"))
    }

    fn random(&mut self, count: usize, most: f32) -> Vec<f64> {
        (0..count).map(|_| bf16::from_f32(self.rng.random_range(-most..most)).to_f64()).collect()
    }

    /// Numbers below `most`, a power of two, that are exact in bf16 and f16. They are exact as integers too: each
    /// group of 64 has a scale that is a power of two, and begins with 127 times that.
    fn weights(&mut self, rows: usize, columns: usize, most: f64) -> Weights {
        let mut values = Vec::new();
        for start in (0..rows).flat_map(|_| (0..columns).step_by(64)) {
            let scale = most / f64::from(128 << self.rng.random_range(0..3));
            values.push(if self.rng.random() { 127.0 } else { -127.0 } * scale);
            values.extend(
                (start + 1..columns.min(start + 64))
                    .map(|_| f64::from(self.rng.random_range(-127..=127)) * scale),
            );
        }
        Weights { values, columns }
    }

    fn upload(&mut self, values: &[f64], width: usize) -> Result<B::Rows> {
        self.backend.upload(&narrow(values), width)
    }

    /// A value may be off by `floor` of the largest, and by as many roundings of its own size as `roundings` gives
    /// for its index. So the small values are checked too.
    fn compare(
        &mut self,
        rows: &B::Rows,
        expected: &[f64],
        floor: f64,
        roundings: impl Fn(usize) -> f64,
    ) -> Result<()> {
        let (actual, rounding) = (self.backend.download(rows)?, self.backend.rounding().outputs);
        ensure!(actual.len() == expected.len(), "{} values instead of {}", actual.len(), expected.len());
        let floor = floor * expected.iter().fold(0.0, |most, value| value.abs().max(most));
        for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
            let limit = floor + roundings(index) * rounding * expected.abs();
            ensure!(
                (f64::from(actual) - expected).abs() <= limit,
                "value {index} is {actual}, not {expected}"
            );
        }
        Ok(())
    }
}

fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}
