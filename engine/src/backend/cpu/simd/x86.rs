//! AVX2 and AVX-512, one intrinsic to a method.

#![allow(
    clippy::collapsible_if,
    reason = "only a constant condition of its own keeps a job from being compiled"
)]

use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::{Extension, Job, Simd};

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

/// `VNNI` is true only inside a job on integers, on a CPU that has it.
#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool = false>(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

impl<const VNNI: bool> Avx2<VNNI> {
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enable_plain(self, job: &impl Job, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }

    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    unsafe fn enable_vnni(self, job: &impl Job, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Vector = __m256;
    const LANES: usize = 8;
    const TILE_ROWS: usize = 6;

    unsafe fn enable<J: Job>(self, job: &J, task: usize) {
        // SAFETY: `self` and the test prove the features, and the caller guarantees the rest.
        unsafe {
            if const { matches!(J::EXTENSION, Extension::Integers) } {
                if is_x86_feature_detected!("avxvnni") {
                    return Avx2::<true>(()).enable_vnni(job, task);
                }
            }
            Avx2::<false>(()).enable_plain(job, task)
        }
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
        round_to_integers(low, high) = _mm256_castsi256_ps(_mm256_blend_epi16::<0xaa>(
            _mm256_cvtps_epi32(low),
            _mm256_slli_epi32::<16>(_mm256_cvtps_epi32(high)),
        ));
        dot_integers(a, b, c) = {
            let (a, b, c) = (_mm256_castps_si256(a), _mm256_castps_si256(b), _mm256_castps_si256(c));
            _mm256_castsi256_ps(match VNNI {
                true => _mm256_dpwssd_avx_epi32(c, a, b),
                false => _mm256_add_epi32(c, _mm256_madd_epi16(a, b)),
            })
        };
        integers_to_floats(a) = _mm256_cvtepi32_ps(_mm256_castps_si256(a));
    }

    #[inline(always)]
    unsafe fn read_i8(self, from: *const i8) -> __m256 {
        // SAFETY: `self` proves AVX2, and the caller promises 16 values.
        unsafe { _mm256_castsi256_ps(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast()))) }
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

/// `VNNI` is as for [`Avx2`].
#[derive(Clone, Copy)]
pub struct Avx512<const BF16: bool, const VNNI: bool = false>(());

impl<const BF16: bool> Avx512<BF16> {
    pub fn detect() -> Option<Self> {
        let plain = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
        (plain && (is_x86_feature_detected!("avx512bf16") || !BF16)).then_some(Self(()))
    }
}

impl<const BF16: bool, const VNNI: bool> Avx512<BF16, VNNI> {
    #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
    unsafe fn enable_vnni(self, job: &impl Job, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }

    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn enable_plain(self, job: &impl Job, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    unsafe fn enable_bf16(self, job: &impl Job, task: usize) {
        // SAFETY: the caller meets this function's safety requirements.
        unsafe { job.run(self, task) }
    }
}

impl<const BF16: bool, const VNNI: bool> Simd for Avx512<BF16, VNNI> {
    type Vector = __m512;
    const LANES: usize = 16;
    const TILE_ROWS: usize = 12;
    const PAIRS: bool = BF16;

    unsafe fn enable<J: Job>(self, job: &J, task: usize) {
        // SAFETY: `self` and the test prove the features, and the caller guarantees the rest.
        unsafe {
            if const { BF16 && matches!(J::EXTENSION, Extension::Bf16) } {
                return self.enable_bf16(job, task);
            } else if const { matches!(J::EXTENSION, Extension::Integers) } {
                if is_x86_feature_detected!("avx512vnni") {
                    return Avx512::<false, true>(()).enable_vnni(job, task);
                }
            }
            Avx512::<false>(()).enable_plain(job, task)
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
        round_to_integers(low, high) = _mm512_castsi512_ps(_mm512_mask_blend_epi16(
            0xaaaa_aaaa,
            _mm512_cvtps_epi32(low),
            _mm512_slli_epi32::<16>(_mm512_cvtps_epi32(high)),
        ));
        dot_integers(a, b, c) = {
            let (a, b, c) = (_mm512_castps_si512(a), _mm512_castps_si512(b), _mm512_castps_si512(c));
            _mm512_castsi512_ps(match VNNI {
                true => _mm512_dpwssd_epi32(c, a, b),
                false => _mm512_add_epi32(c, _mm512_madd_epi16(a, b)),
            })
        };
        integers_to_floats(a) = _mm512_cvtepi32_ps(_mm512_castps_si512(a));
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
    unsafe fn read_i8(self, from: *const i8) -> __m512 {
        // SAFETY: `self` proves AVX-512BW, and the caller promises 32 values.
        unsafe { _mm512_castsi512_ps(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast()))) }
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
