//! Chooses the kernel by timing GEMMs, since wider vectors are not faster on every CPU.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use half::bf16;

use super::matrix::Matrix;
use super::memory::Rows;
use super::{CpuBackend, Kernel, Settings, cpuinfo};
use crate::backend::{Activation, Tensor, Write};

const INPUTS: usize = 1024;
const OUTPUTS: usize = 1024;
/// One stream's decode, a few streams' decode, and a large batch or a prefill.
const STEP_ROWS: [usize; 3] = [1, 8, 96];
/// Other programs can only add time, so each kernel's quickest round counts.
const ROUNDS: usize = 10;
/// A kernel must be this much faster than one before it in [`Kernel::ALL`], so that noise does not decide a tie.
const MARGIN: f64 = 1.02;

impl Kernel {
    /// The fastest kernel for these settings. It is measured once on each kind of CPU, and kept for later starts.
    pub fn fastest(settings: Settings) -> Result<Self> {
        let model = cpuinfo::line("model name");
        let supported: Vec<_> = Self::supported().collect();
        let choice = format!("{supported:?} {:?}", settings.dtype);
        let name = gpu::cache::get_or_make(&[env!("CARGO_PKG_VERSION"), model, &choice], || {
            Ok(choose(&time_kernels(settings)?).to_string().into())
        })?;
        let kernel = supported.into_iter().find(|kernel| kernel.to_string().as_bytes() == name);
        kernel.context("the kernel cache names a kernel that this CPU lacks; give --kernel")
    }
}

fn choose(times: &[(Kernel, Duration)]) -> Kernel {
    let quickest = times.iter().map(|&(_, time)| time).min().unwrap_or_default();
    let first_as_quick = times.iter().find(|(_, time)| *time <= quickest.mul_f64(MARGIN));
    first_as_quick.map_or(Kernel::Portable, |&(kernel, _)| kernel)
}

/// How long the same GEMMs take on each kernel that this CPU can run. The kernels take turns.
pub fn time_kernels(settings: Settings) -> Result<Vec<(Kernel, Duration)>> {
    // One thread is timed, since an idle kernel's threads would spin beside the busy one's.
    let settings = Settings { ranks: 1, threads: 1, ..settings };
    let mut trials =
        Kernel::supported().map(|kernel| Trial::new(kernel, settings)).collect::<Result<Vec<_>>>()?;
    for _ in 0..ROUNDS {
        trials.iter_mut().for_each(Trial::run);
    }
    Ok(trials.into_iter().map(|trial| (trial.kernel, trial.quickest.iter().sum())).collect())
}

struct Trial {
    kernel: Kernel,
    backend: Box<CpuBackend>,
    weights: Matrix,
    inputs: Vec<Rows>,
    out: Rows,
    /// The shortest time so far for each of `inputs`.
    quickest: [Duration; STEP_ROWS.len()],
}

impl Trial {
    fn new(kernel: Kernel, settings: Settings) -> Result<Self> {
        let mut backend = kernel.start(settings)?.remove(0);
        let values = vec![bf16::ONE; OUTPUTS * INPUTS];
        let weights = backend.matrix(&[Tensor::from_bf16(&values, INPUTS)], None, Activation::None)?;
        let inputs = STEP_ROWS.iter().map(|rows| backend.upload(&vec![0.5; rows * INPUTS], INPUTS));
        let inputs = inputs.collect::<Result<_>>()?;
        let out = backend.rows(STEP_ROWS.into_iter().fold(0, usize::max), OUTPUTS)?;
        Ok(Self { kernel, backend, weights, inputs, out, quickest: [Duration::MAX; _] })
    }

    fn run(&mut self) {
        for (x, quickest) in self.inputs.iter().zip(&mut self.quickest) {
            let start = Instant::now();
            self.backend.matmul(x, &self.weights, Write::Replace, &mut self.out);
            *quickest = start.elapsed().min(*quickest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_kernel_wins_only_if_it_is_clearly_faster() {
        let chosen = |micros: [u64; 4]| {
            let times: Vec<_> = Kernel::ALL.into_iter().zip(micros.map(Duration::from_micros)).collect();
            choose(&times)
        };
        assert_eq!(chosen([1100, 1000, 990, 5000]), Kernel::Avx512);
        assert_eq!(chosen([1100, 1000, 970, 5000]), Kernel::Avx2);
    }
}
