//! Vectors as plain arrays. With 4 lanes this is the portable kernel, which the compiler maps onto SSE2
//! or NEON. With 16 it lets tests run the AVX-512 kernels' logic on any CPU.

use std::array::from_fn;

use half::f16;

use super::{Job, Simd};

#[derive(Clone, Copy)]
pub struct Soft<const LANES: usize, const TILE_ROWS: usize, const PAIRS: bool>;

pub type Portable = Soft<4, 4, false>;

/// Defines methods by what they do to one lane.
macro_rules! lanewise {
    ($($name:ident($($argument:ident),*) = $lane:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: Self::Vector),*) -> Self::Vector {
            each_lane(|lane| {
                $(let $argument = $argument[lane];)*
                $lane
            })
        }
    )*};
}

impl<const LANES: usize, const TILE_ROWS: usize, const PAIRS: bool> Simd for Soft<LANES, TILE_ROWS, PAIRS> {
    type Vector = [f32; LANES];
    const LANES: usize = LANES;
    const TILE_ROWS: usize = TILE_ROWS;
    const PAIRS: bool = PAIRS;

    unsafe fn enable<J: Job>(self, job: &J, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }

    lanewise! {
        add(a, b) = a + b;
        sub(a, b) = a - b;
        mul(a, b) = a * b;
        div(a, b) = a / b;
        max(a, b) = if a > b { a } else { b };
        min(a, b) = if a < b { a } else { b };
        // Where it is not an instruction, a fused multiply-add is a slow library call.
        mul_add(a, b, c) = if cfg!(target_arch = "aarch64") { a.mul_add(b, c) } else { a * b + c };
        low_halves(a) = low_half(a);
        high_halves(a) = high_half(a);
        shift_to_exponent(a) = f32::from_bits(a.to_bits() << 23);
        round_to_integers(low, high) = f32::from_bits(low.round_ties_even() as i32 as u16 as u32 | (high.round_ties_even() as i32 as u32) << 16);
        dot_integers(a, b, c) = {
            let [a, b, c] = [a, b, c].map(|lane| lane.to_bits() as i32);
            f32::from_bits((c + i32::from(a as i16) * i32::from(b as i16) + (a >> 16) * (b >> 16)) as u32)
        };
        integers_to_floats(a) = a.to_bits() as i32 as f32;
    }

    #[inline(always)]
    unsafe fn read_i8(self, from: *const i8) -> Self::Vector {
        // SAFETY: the caller promises two values for each lane.
        let pairs = unsafe { from.cast::<[[i8; 2]; LANES]>().read() };
        each_lane(|lane| bytemuck::cast(pairs[lane].map(i16::from)))
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        [value; LANES]
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const f16) -> Self::Vector {
        // With its fields moved to an f32's places, a finite f16 lacks only the difference in bias.
        const REBIAS: f32 = (1u128 << (127 - 15)) as f32;
        // SAFETY: the caller promises `LANES` values.
        let halves = unsafe { from.cast::<[i16; LANES]>().read() };
        each_lane(|lane| f32::from_bits((i32::from(halves[lane]) << 13) as u32 & 0x8fff_ffff) * REBIAS)
    }

    /// VDPBF16PS, after Intel's pseudo-code: the high pair first, each fused, with denormals as zero.
    /// The product of two bf16 is exact in f32, so a multiply and an add round as the fused pair does.
    fn dot_pairs(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        let fused = |a, b, c| flush(flush(a) * flush(b) + flush(c));
        each_lane(|i| fused(low_half(a[i]), low_half(b[i]), fused(high_half(a[i]), high_half(b[i]), c[i])))
    }

    /// VCVTNE2PS2BF16, after Intel's pseudo-code: to nearest even, with denormals as zero.
    fn round_to_pairs(self, first: Self::Vector, second: Self::Vector) -> Self::Vector {
        let both = [first, second];
        let round = |i: usize| u32::from(half::bf16::from_f32(flush(both.as_flattened()[i])).to_bits());
        each_lane(|lane| f32::from_bits(round(2 * lane) | round(2 * lane + 1) << 16))
    }
}

/// Emulated vectors are kept out of line: inlined into every tile shape, they take minutes to compile.
#[inline(always)]
fn each_lane<const LANES: usize>(value: impl Fn(usize) -> f32) -> [f32; LANES] {
    #[inline(never)]
    fn out_of_line<const LANES: usize>(value: impl Fn(usize) -> f32) -> [f32; LANES] {
        from_fn(value)
    }
    if const { LANES > Portable::LANES } { out_of_line(value) } else { from_fn(value) }
}

#[inline(always)]
fn low_half(pair: f32) -> f32 {
    f32::from_bits(pair.to_bits() << 16)
}

#[inline(always)]
fn high_half(pair: f32) -> f32 {
    f32::from_bits(pair.to_bits() & !0xffff)
}

fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}
