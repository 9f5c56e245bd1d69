use half::f16;

use super::simd::soft::{Portable, Soft};
use super::*;
use crate::backend::conformance::{Effort, check};

#[test]
fn every_kernel_that_this_cpu_runs_conforms() {
    for kernel in Kernel::ALL.into_iter().filter(|kernel| kernel.is_supported()) {
        for threads in [1, 3] {
            let mut backend = kernel.start(threads).unwrap();
            check(&mut *backend, Effort::Full).unwrap_or_else(|error| panic!("{kernel}: {error:#}"));
        }
    }
}

#[test]
fn the_avx512_tile_shapes_conform_on_emulated_vectors() {
    check::<CpuBackend>(&mut Cpu::new(Soft::<16, 12, false>, 2).unwrap(), Effort::Full).unwrap();
}

#[test]
fn the_bf16_dot_product_path_conforms_on_emulated_vectors() {
    check(&mut *emulated_bf16(), Effort::Full).unwrap();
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
