//! The three types that weights are held in, and how a GEMM multiplies by each.
//!
//! A GEMM takes one 32-bit word of a row at a time, which holds one input or two, and multiplies it by one step of a
//! panel: the weights of those inputs for two vectors of outputs.

#![allow(unsafe_code)]

use half::{bf16, f16};

use super::simd::{Extension, Simd};

/// In int8, this many consecutive weights of an output share a scale. It costs what Q8_0's scales do.
pub const GROUP: usize = 64;
/// What a row's largest input becomes in int8's GEMM. A group's sum of products then still fits 32 bits.
pub const LARGEST_INPUT: f32 = 127.0 * 256.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtype {
    Bf16,
    F16,
    Int8,
}

/// Evaluates `$body` with `$encoding` as the [`Encoding`] of `$dtype`.
macro_rules! with_encoding {
    ($dtype:expr, $encoding:ident => $body:expr) => {
        with_encoding!(@ $dtype, $encoding, $body, Bf16 F16 Int8)
    };
    (@ $dtype:expr, $encoding:ident, $body:expr, $($name:ident)*) => {
        match $dtype {
            $($crate::backend::cpu::Dtype::$name => {
                type $encoding = $crate::backend::cpu::encoding::$name;
                $body
            })*
        }
    };
}
pub(super) use with_encoding;

pub trait Encoding: Sync {
    const EXTENSION: Extension;
    /// Whether sums are integers. Two vectors of scales then follow the steps of each [`GROUP`].
    const SCALED: bool = false;

    fn inputs_per_word<S: Simd>() -> usize;

    /// The 32-bit words in a step.
    #[inline(always)]
    fn step<S: Simd>() -> usize {
        S::LANES
    }

    /// The words in a panel, for a multiple of [`GROUP`] inputs.
    #[inline(always)]
    fn panel_len<S: Simd>(inputs: usize) -> usize {
        let scales = if Self::SCALED { inputs / GROUP * 2 * S::LANES } else { 0 };
        inputs / Self::inputs_per_word::<S>() * Self::step::<S>() + scales
    }

    /// Stores the weights of one of a panel's outputs.
    fn set<S: Simd>(panel: &mut [f32], column: usize, weights: &[f32]);
    fn get<S: Simd>(panel: &[f32], column: usize, input: usize) -> f32;

    /// One vector of words, from the start of `inputs`. Only integers use the `scale`.
    fn pack<S: Simd>(s: S, inputs: &[f32], scale: f32) -> S::Vector;

    /// # Safety
    /// `step` must point to a whole step.
    unsafe fn read<S: Simd>(s: S, step: *const f32) -> [S::Vector; 2];

    fn multiply_add<S: Simd>(s: S, word: S::Vector, weights: S::Vector, sum: S::Vector) -> S::Vector;
}

/// With a bf16 dot product, a lane holds two consecutive inputs of one output. Otherwise it holds one input of two
/// outputs, so that a load, a shift and a mask give two f32 vectors.
pub struct Bf16;

impl Bf16 {
    fn index<S: Simd>(column: usize, input: usize) -> usize {
        match S::PAIRS {
            true => (input / 2 * 2 * S::LANES + column) * 2 + input % 2,
            false => input * 2 * S::LANES + column % S::LANES * 2 + column / S::LANES,
        }
    }
}

impl Encoding for Bf16 {
    const EXTENSION: Extension = Extension::Bf16;

    #[inline(always)]
    fn inputs_per_word<S: Simd>() -> usize {
        if S::PAIRS { 2 } else { 1 }
    }

    #[inline(always)]
    fn step<S: Simd>() -> usize {
        Self::inputs_per_word::<S>() * S::LANES
    }

    fn set<S: Simd>(panel: &mut [f32], column: usize, weights: &[f32]) {
        let panel: &mut [bf16] = bytemuck::cast_slice_mut(panel);
        for (input, &weight) in weights.iter().enumerate() {
            panel[Self::index::<S>(column, input)] = bf16::from_f32(weight);
        }
    }

    fn get<S: Simd>(panel: &[f32], column: usize, input: usize) -> f32 {
        bytemuck::cast_slice::<f32, bf16>(panel)[Self::index::<S>(column, input)].to_f32()
    }

    #[inline(always)]
    fn pack<S: Simd>(s: S, inputs: &[f32], _: f32) -> S::Vector {
        if S::PAIRS { s.round_to_pairs(s.load(inputs), s.load(&inputs[S::LANES..])) } else { s.load(inputs) }
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, step: *const f32) -> [S::Vector; 2] {
        // SAFETY: the caller promises a step, which is two vectors with `PAIRS` and one without.
        unsafe {
            let first = s.read(step);
            if S::PAIRS {
                [first, s.read(step.add(S::LANES))]
            } else {
                [s.low_halves(first), s.high_halves(first)]
            }
        }
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(s: S, word: S::Vector, weights: S::Vector, sum: S::Vector) -> S::Vector {
        if S::PAIRS { s.dot_pairs(word, weights, sum) } else { s.mul_add(word, weights, sum) }
    }
}

/// A step has one input's weights, in the order of the outputs.
pub struct F16;

impl Encoding for F16 {
    const EXTENSION: Extension = Extension::None;

    #[inline(always)]
    fn inputs_per_word<S: Simd>() -> usize {
        1
    }

    fn set<S: Simd>(panel: &mut [f32], column: usize, weights: &[f32]) {
        let own = bytemuck::cast_slice_mut(panel).iter_mut().skip(column).step_by(2 * S::LANES);
        own.zip(weights).for_each(|(held, &weight)| *held = f16::from_f32(weight));
    }

    fn get<S: Simd>(panel: &[f32], column: usize, input: usize) -> f32 {
        bytemuck::cast_slice::<f32, f16>(panel)[input * 2 * S::LANES + column].to_f32()
    }

    #[inline(always)]
    fn pack<S: Simd>(s: S, inputs: &[f32], _: f32) -> S::Vector {
        s.load(inputs)
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, step: *const f32) -> [S::Vector; 2] {
        // SAFETY: the caller promises a step, and loading refused any weight that is not finite in f16.
        unsafe { [s.read_f16(step.cast()), s.read_f16(step.cast::<f16>().add(S::LANES))] }
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(s: S, word: S::Vector, weights: S::Vector, sum: S::Vector) -> S::Vector {
        s.mul_add(word, weights, sum)
    }
}

/// Weights have 8 bits and inputs 16, so a model's few huge activations do not drown the others. A word holds two
/// inputs that are a vector apart, and a step has their two weights for one output after another.
pub struct Int8;

impl Int8 {
    /// The byte of a weight, and the word of its scale.
    fn indices<S: Simd>(column: usize, input: usize) -> (usize, usize) {
        let (start, input) = (Self::panel_len::<S>(input / GROUP * GROUP), input % GROUP);
        let (word, half) = (input / (2 * S::LANES) * S::LANES + input % S::LANES, input / S::LANES % 2);
        (4 * (start + word * S::LANES) + 2 * column + half, start + GROUP / 2 * S::LANES + column)
    }
}

impl Encoding for Int8 {
    const EXTENSION: Extension = Extension::Integers;
    const SCALED: bool = true;

    #[inline(always)]
    fn inputs_per_word<S: Simd>() -> usize {
        2
    }

    fn set<S: Simd>(panel: &mut [f32], column: usize, weights: &[f32]) {
        for (first, group) in (0..).step_by(GROUP).zip(weights.chunks(GROUP)) {
            let scale = group.iter().fold(f32::MIN_POSITIVE, |most, weight| weight.abs().max(most)) / 127.0;
            panel[Self::indices::<S>(column, first).1] = scale;
            let bytes: &mut [i8] = bytemuck::cast_slice_mut(panel);
            for (input, weight) in (first..).zip(group) {
                bytes[Self::indices::<S>(column, input).0] =
                    (weight / scale + 0.5f32.copysign(*weight)) as i8;
            }
        }
    }

    fn get<S: Simd>(panel: &[f32], column: usize, input: usize) -> f32 {
        let (byte, scale) = Self::indices::<S>(column, input);
        f32::from(bytemuck::cast_slice::<f32, i8>(panel)[byte]) * panel[scale]
    }

    #[inline(always)]
    fn pack<S: Simd>(s: S, inputs: &[f32], scale: f32) -> S::Vector {
        let factor = s.splat(scale.recip());
        s.round_to_integers(s.mul(s.load(inputs), factor), s.mul(s.load(&inputs[S::LANES..]), factor))
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, step: *const f32) -> [S::Vector; 2] {
        // SAFETY: the caller promises a step, which is two bytes for each lane of two vectors.
        unsafe { [s.read_i8(step.cast()), s.read_i8(step.cast::<i8>().add(2 * S::LANES))] }
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(s: S, word: S::Vector, weights: S::Vector, sum: S::Vector) -> S::Vector {
        s.dot_integers(word, weights, sum)
    }
}
