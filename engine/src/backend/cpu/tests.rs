use half::f16;

use super::simd::soft::{Portable, Soft};
use super::*;
use crate::backend::conformance::{Effort, check, check_ranks};

const DTYPES: [Dtype; 3] = [Dtype::Bf16, Dtype::F16, Dtype::Int8];

#[test]
fn every_kernel_that_this_cpu_runs_conforms() {
    for kernel in Kernel::ALL.into_iter().filter(|kernel| kernel.is_supported()) {
        for (dtype, threads) in DTYPES.into_iter().zip([3, 1, 2]) {
            let mut backend = kernel.start(Settings { dtype, ranks: 1, threads }).unwrap();
            check(&mut *backend[0], Effort::Full)
                .unwrap_or_else(|error| panic!("{kernel}, {dtype:?}: {error:#}"));
        }
    }
}

#[test]
fn the_avx512_tile_shapes_conform_on_emulated_vectors_with_either_prefetching() {
    for prefetching in [Prefetching::Sequential, Prefetching::Interleaved] {
        let settings = Settings { dtype: Dtype::Bf16, ranks: 1, threads: 2 };
        let link = Link::group(1).next().unwrap();
        let backend: &mut CpuBackend =
            &mut Cpu { prefetching, ..Cpu::new(Soft::<16, 12, false>, settings, link).unwrap() };
        check(backend, Effort::Full).unwrap();
    }
}

#[test]
fn the_bf16_dot_product_and_the_wide_integer_path_conform_on_emulated_vectors() {
    for dtype in [Dtype::Bf16, Dtype::Int8] {
        check(&mut *emulated_bf16(dtype)[0], Effort::Full).unwrap();
    }
}

#[test]
fn three_ranks_sum_and_gather() {
    let ranks = Kernel::widest().start(Settings { dtype: Dtype::Bf16, ranks: 3, threads: 3 }).unwrap();
    std::thread::scope(|scope| {
        ranks.into_iter().for_each(|mut rank| _ = scope.spawn(move || check_ranks(&mut *rank).unwrap()))
    });
}

#[test]
fn an_int8_weight_is_within_half_a_step_of_its_groups_largest() {
    let weights: Vec<_> =
        (0..100).map(|i| half::bf16::from_f32((i as f32).sin() * if i < 64 { 1.0 } else { 0.01 })).collect();
    let matrix =
        Matrix::new::<Portable>(Dtype::Int8, &[&[Tensor::from_bf16(&weights, 100)]], None, Activation::None)
            .unwrap();
    for (i, (held, weight)) in matrix.row::<Portable>(0).zip(weights).enumerate() {
        assert!(
            (held - weight.to_f32()).abs() <= if i < 64 { 1.0 } else { 0.0101 } / 254.0,
            "{i}: {held}, not {weight}"
        );
    }
}

#[test]
fn exp2_is_accurate_and_exact_where_masking_relies_on_it() {
    let s: Portable = Soft;
    assert_eq!(s.exp2([0.0, -127.0, f32::NEG_INFINITY, 10.0]), [1.0, 0.0, 0.0, 1024.0]);
    for x in (-12_000..12_000).map(|step| step as f32 * 0.0103) {
        let error = f64::from(s.exp2([x; 4])[0]) / f64::from(x).exp2() - 1.0;
        assert!(error.abs() < 3e-7, "2^{x} is off by {error}");
    }
}

#[test]
#[allow(unsafe_code)]
fn the_portable_kernel_widens_every_finite_f16_exactly() {
    let s: Portable = Soft;
    for half in (0..=u16::MAX).map(f16::from_bits).filter(|half| half.is_finite()) {
        // SAFETY: the array has a finite value for each lane.
        let widened = unsafe { s.read_f16([half; 4].as_ptr()) };
        assert_eq!(widened[3].to_bits(), half.to_f32().to_bits());
    }
}
