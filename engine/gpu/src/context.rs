//! Opens the GPU, and orders all use of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cudarc::driver::result::{self, ctx, device, module, primary_ctx};
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUmodule};

use crate::connection::{Barrier, Connection};
use crate::nccl::Communicator;
use crate::queue::{Queue, Times, Work};
use crate::{Collective, Compiler, Gemm, Properties};

/// A GPU. Clones are the same device and the same queue.
#[derive(Clone)]
pub struct Gpu(Arc<(Properties, Mutex<Context>)>);

/// Fields drop in this order, and the first two need the third.
pub struct Context {
    pub queue: Queue,
    pub modules: Modules,
    primary: Primary,
    free_at_first: usize,
}

// SAFETY: the driver's handles may be used from any thread where their context is current, as
// `Gpu::lock` and `drop` make it.
unsafe impl Send for Context {}

/// Loaded modules by their source. They stay for as long as the context.
pub struct Modules {
    pub compiler: Compiler,
    pub capability: i32,
    pub loaded: HashMap<String, CUmodule>,
}

struct Primary(CUdevice, CUcontext);

impl Gpu {
    /// Opens the first visible GPU. It fails, saying what to do, if there is no driver, no fit device, or a library
    /// is missing.
    pub fn open() -> Result<Self> {
        Self::open_at(0)
    }

    /// How many GPUs are visible, this one included.
    pub fn visible(&self) -> Result<usize> {
        Ok(device::get_count()? as usize)
    }

    /// This GPU and the next ones, one for each of `barriers`, connected for [`Self::collective`]. All must then
    /// submit the same collectives at the same points.
    pub fn connect(&self, barriers: Vec<Barrier>, time_limit: Duration) -> Result<Vec<Self>> {
        let count = barriers.len();
        let others = (1..count).map(|ordinal| Self::open_at(ordinal as i32));
        let gpus = [Ok(self.clone())].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
        let communicators = Communicator::connect(count, self.properties().cuda[0], time_limit)?;
        for ((gpu, communicator), barrier) in gpus.iter().zip(communicators).zip(barriers) {
            gpu.lock().queue.connection = Some(Connection::new(communicator, barrier));
        }
        Ok(gpus)
    }

    fn open_at(ordinal: i32) -> Result<Self> {
        // SAFETY: loading the driver asks nothing of us. cudarc would panic if it were absent.
        ensure!(unsafe { sys::is_culib_present() }, "there is no NVIDIA driver (libcuda.so.1)");
        let device = result::init().and_then(|()| device::get(ordinal));
        let device = device
            .context("the NVIDIA driver has no GPU to give; see nvidia-smi and CUDA_VISIBLE_DEVICES")?;
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
        let cuda @ [major, minor] = [version / 1000, version % 1000 / 10];
        ensure!(major >= 12, "the NVIDIA driver is for CUDA {major}.{minor}; install release 525 or newer");
        // SAFETY: the device has just come from the driver.
        let properties = unsafe { Properties::query(device, cuda) }?;
        ensure!(
            properties.capability >= 80,
            "the {} has no bf16; that needs Ampere or newer",
            properties.name
        );
        let modules = Modules {
            compiler: Compiler::for_driver(major)?,
            capability: properties.capability,
            loaded: HashMap::new(),
        };
        // SAFETY: as above.
        let context = unsafe { primary_ctx::retain(device) };
        let primary = Primary(device, context.context("cannot use the GPU; does another process fill it?")?);
        primary.make_current();
        let free_at_first = result::mem_get_info()?.0;
        let context = Context { queue: Queue::new(major)?, modules, primary, free_at_first };
        Ok(Self(Arc::new((properties, context.into()))))
    }

    /// The device's properties.
    pub fn properties(&self) -> &Properties {
        &self.0.0
    }

    /// How much less memory is free than when the context was new: ours, and what cuBLAS took for itself.
    pub fn memory_taken(&self) -> Result<usize> {
        let context = self.lock();
        Ok(context.free_at_first.saturating_sub(result::mem_get_info()?.0))
    }

    /// Queues a matrix product.
    ///
    /// # Safety
    /// Its matrices must lie within buffers of this GPU.
    pub unsafe fn gemm(&self, gemm: Gemm) {
        self.enqueue(Work::Gemm(gemm));
    }

    /// Queues work with the other connected GPUs.
    ///
    /// # Safety
    /// Its values must lie within buffers of this GPU.
    pub unsafe fn collective(&self, collective: Collective) {
        self.enqueue(Work::Collective(collective));
    }

    /// Submits what is queued. All that is queued from now until the next submission will run as a CUDA
    /// graph, which is captured the first time that exactly this work is seen.
    pub fn begin_graph(&self) {
        self.lock().queue.begin_graph();
    }

    /// Hands the queued work to the device, without waiting for it.
    pub fn submit(&self) {
        self.lock().queue.submit();
    }

    /// Waits until the device has done all queued work.
    pub fn sync(&self) -> Result<()> {
        self.lock().queue.sync()
    }

    /// Times each piece of work that `queue` queues, by running it many times over.
    pub fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<Times> {
        self.sync()?;
        self.lock().queue.times = Some(Times::new());
        let outcome = queue().and_then(|()| self.sync());
        let times = self.lock().queue.times.take();
        outcome.map(|()| times.unwrap_or_default())
    }

    /// Keeps an error for the next [`Self::sync`] to return, for a caller that cannot return it.
    pub fn defer(&self, outcome: Result<()>) {
        self.lock().queue.attempt(|_| outcome);
    }

    pub(crate) fn enqueue(&self, work: Work) {
        self.lock().queue.push(work);
    }

    /// Like [`Self::lock`], for a caller that will allocate or load kernels.
    pub(crate) fn lock_to_allocate(&self) -> Result<MutexGuard<'_, Context>> {
        let mut context = self.lock();
        context.queue.finish_collectives()?;
        Ok(context)
    }

    /// Also makes the context current on this thread.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Context> {
        let context = self.0.1.lock().unwrap_or_else(PoisonError::into_inner);
        context.primary.make_current();
        context
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.primary.make_current();
        let _ = self.queue.sync();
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

impl Primary {
    fn make_current(&self) {
        // SAFETY: we hold the context. If this fails, so does the next call, and that is reported.
        let _ = unsafe { ctx::set_current(self.1) };
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and nothing that was made in it is left.
        let _ = unsafe { primary_ctx::release(self.0) };
    }
}
