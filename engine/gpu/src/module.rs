//! Compiles a source into kernels, and queues their launches.

use std::ffi::CString;

use anyhow::{Context, Result};
use cudarc::driver::result::{function, module};
use cudarc::driver::sys::{CUfunction_attribute, CUmodule};

use crate::context::{Gpu, Modules};
use crate::launch::{Argument, Kernel, Launch, MAX_ARGUMENTS};
use crate::queue::Work;

/// The kernels of one source.
pub struct Module<'a> {
    gpu: &'a Gpu,
    handle: CUmodule,
}

impl Gpu {
    /// Compiles `source`, or finds it compiled.
    pub fn module(&self, source: &str) -> Result<Module<'_>> {
        let Modules { compiler, capability, loaded } = &mut self.lock_to_allocate()?.modules;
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
        let (_current, c_name) = (self.gpu.lock_to_allocate()?, CString::new(name)?);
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

    /// Like [`Self::kernel`], for a kernel that supports programmatic dependent launch. It does start early if that is
    /// `wanted`, and the device can.
    pub fn overlapping_kernel(
        &self,
        name: &'static str,
        shared_bytes: usize,
        wanted: bool,
    ) -> Result<Kernel> {
        let device = self.gpu.properties();
        // An older driver cannot capture such a launch in a graph.
        let overlaps = wanted && device.capability >= 90 && device.cuda >= [12, 3];
        Ok(Kernel { overlaps, ..self.kernel(name, shared_bytes)? })
    }
}
