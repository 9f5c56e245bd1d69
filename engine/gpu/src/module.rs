//! Compiled kernels, and their launches.

use std::collections::HashMap;
use std::ffi::CString;

use anyhow::{Context, Result};
use cudarc::driver::result::{function, module};
use cudarc::driver::sys::{
    self, CUfunction, CUfunction_attribute, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUmodule,
    CUstream,
};

use crate::queue::Work;
use crate::{Compiler, Gpu, Pointer};

const MAX_ARGUMENTS: usize = 10;

/// Loaded modules by their source. They stay for as long as the context.
pub struct Modules {
    compiler: Compiler,
    capability: i32,
    loaded: HashMap<String, CUmodule>,
}

/// The kernels of one source.
pub struct Module<'a> {
    gpu: &'a Gpu,
    handle: CUmodule,
}

/// A kernel, with the dynamic shared memory of each of its blocks.
#[derive(Clone, Copy, PartialEq)]
pub struct Kernel {
    name: &'static str,
    /// A `CUfunction`.
    handle: usize,
    shared_bytes: u32,
    overlaps: bool,
}

/// A kernel's argument, in the low bytes: a pointer, an `int` from a `usize`, or a `float`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Argument(u64);

#[derive(Clone, Copy, PartialEq)]
pub struct Launch {
    kernel: Kernel,
    grid: [u32; 3],
    threads: u32,
    arguments: [Argument; MAX_ARGUMENTS],
}

impl Gpu {
    /// Compiles `source`, or finds it compiled.
    pub fn module(&self, source: &str) -> Result<Module<'_>> {
        let Modules { compiler, capability, loaded } = &mut self.lock().modules;
        if !loaded.contains_key(source) {
            let image = compiler.image(source, *capability)?;
            // SAFETY: the image is whole, and PTX comes with its closing NUL.
            let handle = unsafe { module::load_data(image.as_ptr().cast()) };
            loaded.insert(source.into(), handle.context("the driver refused the compiled kernels")?);
        }
        Ok(Module { gpu: self, handle: loaded[source] })
    }

    /// Queues a kernel, on a `grid` of blocks of `threads`. An empty grid does nothing.
    ///
    /// # Safety
    /// The kernel must be this GPU's and take these arguments, and with them stay within its buffers.
    pub unsafe fn launch(&self, kernel: Kernel, grid: [usize; 3], threads: usize, given: &[Argument]) {
        if !grid.contains(&0) {
            let mut arguments = [Argument::default(); MAX_ARGUMENTS];
            arguments[..given.len()].copy_from_slice(given);
            let (grid, threads) = (grid.map(|size| size as u32), threads as u32);
            self.enqueue(Work::Launch(Launch { kernel, grid, threads, arguments }));
        }
    }
}

impl Module<'_> {
    /// The `extern "C"` kernel of that name.
    pub fn kernel(&self, name: &'static str, shared_bytes: usize) -> Result<Kernel> {
        let (_current, c_name) = (self.gpu.lock(), CString::new(name)?);
        // A block gets over 48 KiB only on request.
        let most_shared = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded in the current context.
        let handle = unsafe {
            module::get_function(self.handle, c_name).and_then(|handle| {
                function::set_function_attribute(handle, most_shared, shared_bytes as i32).map(|()| handle)
            })
        };
        let handle = handle.with_context(|| format!("cannot load the kernel {name}"))? as usize;
        Ok(Kernel { name, handle, shared_bytes: shared_bytes as u32, overlaps: false })
    }

    /// The same, for one that itself waits for the kernel before it, and so may be started early.
    pub fn overlapping_kernel(&self, name: &'static str, shared_bytes: usize) -> Result<Kernel> {
        let device = self.gpu.properties();
        // An older driver cannot capture such a launch in a graph.
        let overlaps = device.capability >= 90 && device.cuda >= [12, 3];
        Ok(Kernel { overlaps, ..self.kernel(name, shared_bytes)? })
    }
}

impl Launch {
    pub fn name(&self) -> &'static str {
        self.kernel.name
    }

    /// # Safety
    /// What [`Gpu::launch`] asks must still hold.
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
        // SAFETY: the caller vouches for it. The driver copies the arguments before it returns.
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

impl Modules {
    pub fn new(compiler: Compiler, capability: i32) -> Self {
        Self { compiler, capability, loaded: HashMap::new() }
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        for &handle in self.loaded.values() {
            // SAFETY: the device has caught up, and the queue is gone.
            let _ = unsafe { module::unload(handle) };
        }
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
