//! The choice of instruction set, made at run time.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::Cpu;
use super::simd::soft::{Portable, Soft};
#[cfg(target_arch = "x86_64")]
use super::simd::x86::{Avx2, Avx512};
use crate::backend::WithBackend;

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kernel {
    /// AVX-512 with bf16 dot products, which round activations to bf16
    Avx512Bf16,
    /// AVX-512F
    Avx512,
    /// AVX2 with FMA and F16C
    Avx2,
    /// Any CPU
    Portable,
}

impl Kernel {
    pub fn best() -> Self {
        Self::value_variants().iter().copied().find(|kernel| kernel.is_supported()).unwrap_or(Self::Portable)
    }

    pub fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => Avx512::<true>::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Avx512::<false>::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Avx2::detect().is_some(),
            _ => self == Self::Portable,
        }
    }

    pub fn ensure_supported(self) -> Result<()> {
        ensure!(self.is_supported(), "this CPU cannot run the {self} kernel; leave out --kernel");
        Ok(())
    }

    /// Hands `user` a CPU back end that uses this kernel.
    pub fn start<W: WithBackend>(self, threads: usize, user: W) -> Result<W::Output> {
        #[cfg(target_arch = "x86_64")]
        match (self, Avx512::<true>::detect(), Avx512::<false>::detect(), Avx2::detect()) {
            (Self::Avx512Bf16, Some(simd), _, _) => return user.with(Cpu::new(simd, threads)?),
            (Self::Avx512, _, Some(simd), _) => return user.with(Cpu::new(simd, threads)?),
            (Self::Avx2, _, _, Some(simd)) => return user.with(Cpu::new(simd, threads)?),
            _ => {}
        }
        self.ensure_supported()?;
        let portable: Portable = Soft;
        user.with(Cpu::new(portable, threads)?)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("no kernel is hidden").get_name())
    }
}
