//! The choice of instruction set, made at run time.

use std::fmt;

use anyhow::{Result, ensure};

use super::simd::soft::{Portable, Soft};
#[cfg(target_arch = "x86_64")]
use super::simd::x86::{Avx2, Avx512};
use super::{Cpu, CpuBackend, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Avx512Bf16,
    Avx512,
    Avx2,
    Portable,
}

impl Kernel {
    /// In order of preference, among kernels that are equally fast.
    pub const ALL: [Self; 4] = [Self::Avx512Bf16, Self::Avx512, Self::Avx2, Self::Portable];

    /// The name that `--kernel` takes, and what it needs of the CPU.
    pub fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::Avx512Bf16 => {
                ("avx512-bf16", "AVX-512 with bf16 dot products, which round activations to bf16")
            }
            Self::Avx512 => ("avx512", "AVX-512F and BW"),
            Self::Avx2 => ("avx2", "AVX2 with FMA and F16C"),
            Self::Portable => ("portable", "Any CPU"),
        }
    }

    pub fn supported() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|kernel| kernel.is_supported())
    }

    /// The kernel with the widest vectors that this CPU can run.
    #[cfg(test)]
    pub fn widest() -> Self {
        Self::supported().next().unwrap()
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

    /// A CPU back end for each rank, which uses this kernel.
    pub fn start(self, settings: Settings) -> Result<Vec<Box<CpuBackend>>> {
        #[cfg(target_arch = "x86_64")]
        match (self, Avx512::<true>::detect(), Avx512::<false>::detect(), Avx2::detect()) {
            (Self::Avx512Bf16, Some(simd), _, _) => return Cpu::ranks(simd, settings),
            (Self::Avx512, _, Some(simd), _) => return Cpu::ranks(simd, settings),
            (Self::Avx2, _, _, Some(simd)) => return Cpu::ranks(simd, settings),
            _ => {}
        }
        self.ensure_supported()?;
        let portable: Portable = Soft;
        Cpu::ranks(portable, settings)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name_and_help().0)
    }
}
