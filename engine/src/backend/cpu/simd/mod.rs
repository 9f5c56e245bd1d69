//! The few vector instructions that every kernel is written in.
//!
//! A value of a [`Simd`] type is proof that the CPU has its instructions. Everything generic over it is
//! `#[inline(always)]`, and keeps vectors out of closures, so that it is compiled inside
//! [`Simd::enable`], with those instructions available.

#![allow(unsafe_code)]

pub mod soft;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use std::f32::consts::LN_2;

use half::f16;

/// The most lanes that any vector has.
pub const MAX_LANES: usize = 16;

/// The instructions that a job uses beyond those for f32. A job is compiled only for the extensions that it can use.
#[derive(Clone, Copy)]
pub enum Extension {
    None,
    /// It reads [`Simd::PAIRS`].
    Bf16,
    /// It calls [`Simd::dot_integers`].
    Integers,
}

/// Work that can be cut into numbered tasks, and done with any instruction set.
pub trait Job: Sync {
    const EXTENSION: Extension = Extension::None;

    /// # Safety
    /// No two calls on one job may have the same `task`, since tasks write to shared buffers.
    unsafe fn run<S: Simd>(&self, simd: S, task: usize);
}

pub trait Simd: Copy + Send + Sync {
    /// `LANES` f32 values, and nothing else.
    type Vector: Copy;
    const LANES: usize;
    /// The height of the tallest tile whose sums, two vectors a row, stay in registers.
    const TILE_ROWS: usize;
    /// Whether products use [`Self::dot_pairs`].
    const PAIRS: bool = false;

    /// Runs a task, compiled for this instruction set.
    ///
    /// # Safety
    /// As for [`Job::run`].
    unsafe fn enable<J: Job>(self, job: &J, task: usize);

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `b` where either is NaN.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `b` where either is NaN.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// The bf16 in each lane's low half.
    fn low_halves(self, pairs: Self::Vector) -> Self::Vector;
    /// The bf16 in each lane's high half.
    fn high_halves(self, pairs: Self::Vector) -> Self::Vector;
    /// Shifts each lane's lowest bits up into its exponent.
    fn shift_to_exponent(self, bits: Self::Vector) -> Self::Vector;

    /// # Safety
    /// `from` must point to `LANES` finite values.
    unsafe fn read_f16(self, from: *const f16) -> Self::Vector;

    /// Rounds to whole numbers that fit 16 bits, and puts `low` and `high` in those halves of each lane.
    fn round_to_integers(self, low: Self::Vector, high: Self::Vector) -> Self::Vector;
    /// Takes each lane of `a` and `b` as two i16, and adds both products to the i32 in `c`.
    fn dot_integers(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// Converts the i32 in each lane.
    fn integers_to_floats(self, integers: Self::Vector) -> Self::Vector;

    /// Widens two bytes to two i16 for each lane.
    ///
    /// # Safety
    /// `from` must point to `2 * LANES` values.
    unsafe fn read_i8(self, from: *const i8) -> Self::Vector;

    /// Takes each lane of `a` and `b` as two bf16, and adds both products to `c`.
    fn dot_pairs(self, _a: Self::Vector, _b: Self::Vector, _c: Self::Vector) -> Self::Vector {
        unreachable!("this instruction set has no bf16 dot product")
    }

    /// The lanes of `first` and then `second`, rounded to bf16.
    fn round_to_pairs(self, _first: Self::Vector, _second: Self::Vector) -> Self::Vector {
        unreachable!("this instruction set has no bf16 conversion")
    }

    /// # Safety
    /// `from` must point to `LANES` values.
    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Self::Vector {
        // SAFETY: the caller guarantees valid pointers, and any bits are a valid vector.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::Vector {
        // SAFETY: the slicing checks the length.
        unsafe { self.read(from[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector, to: &mut [f32]) {
        // SAFETY: the slicing checks the length.
        unsafe { to[..Self::LANES].as_mut_ptr().cast::<Self::Vector>().write_unaligned(vector) }
    }

    #[inline(always)]
    fn sum_of(self, vector: Self::Vector) -> f32 {
        self.reduce(vector, |a, b| a + b)
    }

    #[inline(always)]
    fn max_of(self, vector: Self::Vector) -> f32 {
        self.reduce(vector, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn reduce(self, vector: Self::Vector, combine: impl Fn(f32, f32) -> f32) -> f32 {
        let mut lanes = [0.0; MAX_LANES];
        self.store(vector, &mut lanes);
        for round in (0..Self::LANES.ilog2()).rev() {
            for lane in 0..1 << round {
                lanes[lane] = combine(lanes[lane], lanes[lane + (1 << round)]);
            }
        }
        lanes[0]
    }

    /// 0 if all `values` are finite, and else NaN.
    #[inline(always)]
    fn nan_unless_finite(self, values: &[f32]) -> f32 {
        let mut sum = self.splat(0.0);
        for lanes in values.chunks_exact(Self::LANES) {
            sum = self.add(sum, self.sub(self.load(lanes), self.load(lanes)));
        }
        self.sum_of(sum)
    }

    /// 2 to the power of `x`, within 3e-7 of it. It is exactly 1 at 0, and exactly 0 from -127 down.
    #[inline(always)]
    fn exp2(self, x: Self::Vector) -> Self::Vector {
        // Adding this rounds to a whole number, and leaves that, with an f32's bias, in the lowest bits.
        const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
        let x = self.min(self.max(x, self.splat(-127.0)), self.splat(127.0));
        let rounded = self.add(x, self.splat(ROUNDER));
        let fraction = self.sub(x, self.sub(rounded, self.splat(ROUNDER)));
        let mut power = self.splat(EXP2_SERIES[6]);
        for &coefficient in EXP2_SERIES[..6].iter().rev() {
            power = self.mul_add(power, fraction, self.splat(coefficient));
        }
        self.mul(power, self.shift_to_exponent(rounded))
    }
}

/// The Taylor series of 2ˣ.
const EXP2_SERIES: [f32; 7] = {
    let (mut series, mut n) = ([1.0; 7], 1);
    while n < series.len() {
        series[n] = series[n - 1] * LN_2 / n as f32;
        n += 1;
    }
    series
};

/// Evaluates `$body` with `$rows`, which is at most `$simd::TILE_ROWS`, as the constant `$constant`.
macro_rules! with_height {
    ($simd:ty, $rows:expr, $constant:ident => $body:expr) => {
        with_height!(@ $simd, $rows, $constant, $body, 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    (@ $simd:ty, $rows:expr, $constant:ident, $body:expr, $($height:literal)*) => {
        match $rows {
            $($height if const { $height <= <$simd>::TILE_ROWS } => {
                const $constant: usize = $height;
                $body
            })*
            _ => unreachable!("a tile is taller than the registers allow"),
        }
    };
}
pub(super) use with_height;
