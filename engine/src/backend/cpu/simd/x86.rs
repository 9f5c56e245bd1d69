//! AVX2 and AVX-512, one intrinsic to a method.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::{Job, Simd};

/// Defines methods from vectors to a vector.
macro_rules! methods {
    ($($name:ident($($argument:ident),*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: Self::Vector),*) -> Self::Vector {
            // SAFETY: `self` exists only if the CPU has these instructions, and none touches memory.
            unsafe { $body }
        }
    )*};
}

const HIGH_HALF: i32 = !0xffff;

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

impl Simd for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;
    const TILE_ROWS: usize = 6;

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enable<J: Job>(self, job: &J, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }

    methods! {
        add(a, b) = _mm256_add_ps(a, b);
        sub(a, b) = _mm256_sub_ps(a, b);
        mul(a, b) = _mm256_mul_ps(a, b);
        div(a, b) = _mm256_div_ps(a, b);
        max(a, b) = _mm256_max_ps(a, b);
        min(a, b) = _mm256_min_ps(a, b);
        mul_add(a, b, c) = _mm256_fmadd_ps(a, b, c);
        low_halves(a) = _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(a)));
        high_halves(a) = _mm256_and_ps(a, _mm256_castsi256_ps(_mm256_set1_epi32(HIGH_HALF)));
        shift_to_exponent(a) = _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const f16) -> __m256 {
        // SAFETY: `self` proves F16C, and the caller promises 8 values.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }
}

#[derive(Clone, Copy)]
pub struct Avx512<const BF16: bool>(());

impl<const BF16: bool> Avx512<BF16> {
    pub fn detect() -> Option<Self> {
        let bf16 = is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw");
        (is_x86_feature_detected!("avx512f") && (bf16 || !BF16)).then_some(Self(()))
    }

    #[target_feature(enable = "avx512f")]
    unsafe fn enable_f(self, job: &impl Job, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    unsafe fn enable_bf16(self, job: &impl Job, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }
}

impl<const BF16: bool> Simd for Avx512<BF16> {
    type Vector = __m512;
    const LANES: usize = 16;
    const TILE_ROWS: usize = 12;
    const PAIRS: bool = BF16;

    unsafe fn enable<J: Job>(self, job: &J, task: usize) {
        let plain = Avx512::<false>(());
        // SAFETY: `self` proves the features, and the caller guarantees the rest.
        unsafe {
            if const { BF16 && J::USES_PAIRS } {
                self.enable_bf16(job, task)
            } else {
                plain.enable_f(job, task)
            }
        }
    }

    methods! {
        add(a, b) = _mm512_add_ps(a, b);
        sub(a, b) = _mm512_sub_ps(a, b);
        mul(a, b) = _mm512_mul_ps(a, b);
        div(a, b) = _mm512_div_ps(a, b);
        max(a, b) = _mm512_max_ps(a, b);
        min(a, b) = _mm512_min_ps(a, b);
        mul_add(a, b, c) = _mm512_fmadd_ps(a, b, c);
        low_halves(a) = _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_castps_si512(a)));
        high_halves(a) =
            _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(a), _mm512_set1_epi32(HIGH_HALF)));
        shift_to_exponent(a) = _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
        dot_pairs(a, b, c) = {
            assert!(BF16);
            _mm512_dpbf16_ps(c, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b))
        };
        // The instruction fills its result's low half from its second operand.
        round_to_pairs(first, second) = {
            assert!(BF16);
            transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(second, first))
        };
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        // SAFETY: `self` proves AVX-512F.
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const f16) -> __m512 {
        // SAFETY: `self` proves AVX-512F, and the caller promises 16 values.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }
}
