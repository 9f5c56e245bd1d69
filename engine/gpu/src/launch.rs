//! One launch of a kernel: its grid and arguments, and the driver call that issues it.

use anyhow::{Context, Result};
use cudarc::driver::sys::{
    self, CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUstream,
};

use crate::allocation::Pointer;

pub const MAX_ARGUMENTS: usize = 10;

/// A kernel, with the dynamic shared memory of each of its blocks.
#[derive(Clone, Copy, PartialEq)]
pub struct Kernel {
    pub(crate) name: &'static str,
    /// A `CUfunction`.
    pub(crate) handle: usize,
    pub(crate) shared_bytes: u32,
    pub(crate) overlaps: bool,
}

/// A kernel's argument, in the low bytes: a pointer, an `int` from a `usize`, or a `float`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Argument(u64);

#[derive(Clone, Copy, PartialEq)]
pub struct Launch {
    pub(crate) kernel: Kernel,
    pub(crate) grid: [u32; 3],
    pub(crate) threads: u32,
    pub(crate) arguments: [Argument; MAX_ARGUMENTS],
}

impl Launch {
    pub fn name(&self) -> &'static str {
        self.kernel.name
    }

    /// # Safety
    /// What [`crate::Gpu::launch`] asks must still hold.
    pub unsafe fn issue(&self, stream: CUstream) -> Result<()> {
        let Self { kernel, grid, threads, mut arguments } = *self;
        let mut pointers = arguments.each_mut().map(|argument| (&raw mut argument.0).cast());
        // SAFETY: it is plain data, for which zeros are valid.
        let mut early: CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let config = CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: kernel.shared_bytes,
            hStream: stream,
            attrs: &raw mut early,
            numAttrs: kernel.overlaps.into(),
        };
        // SAFETY: the caller guarantees the arguments, which the driver copies before it returns.
        unsafe {
            sys::cuLaunchKernelEx(
                &config,
                kernel.handle as CUfunction,
                pointers.as_mut_ptr(),
                std::ptr::null_mut(),
            )
        }
        .result()
        .with_context(|| format!("cannot launch {}", kernel.name))
    }
}

impl From<Pointer> for Argument {
    fn from(pointer: Pointer) -> Self {
        Self(pointer.0)
    }
}

impl From<usize> for Argument {
    fn from(count: usize) -> Self {
        Self(count as u64)
    }
}

impl From<f32> for Argument {
    fn from(number: f32) -> Self {
        Self(number.to_bits().into())
    }
}
