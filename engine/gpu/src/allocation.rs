//! Device addresses, and the raw allocation that gives them.

use std::fmt;

use anyhow::Result;
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::CUresult;

/// An address that kernels can use. The default is null.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Pointer(pub(crate) u64);

/// The error when an allocation does not fit, so that callers can say what to change.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory {
    /// The size of the allocation.
    pub bytes: usize,
    /// Whether it was pinned memory, and not the GPU's.
    pub on_host: bool,
}

impl Pointer {
    /// The address `bytes` further on.
    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// Allocates in the current context. The driver refuses a size of 0.
pub fn allocate(bytes: usize) -> Result<Pointer> {
    // SAFETY: it only reserves memory.
    let address = unsafe { result::malloc_sync(bytes.max(1)) };
    address.map(Pointer).map_err(|error| allocation_error(error, OutOfMemory { bytes, on_host: false }))
}

pub fn allocation_error(error: DriverError, shortage: OutOfMemory) -> anyhow::Error {
    if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY { shortage.into() } else { error.into() }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = if self.on_host { "pinned host" } else { "GPU" };
        write!(
            f,
            "there is no room for {:.1} MiB more of {place} memory",
            self.bytes as f64 / f64::from(1 << 20)
        )
    }
}

impl std::error::Error for OutOfMemory {}
