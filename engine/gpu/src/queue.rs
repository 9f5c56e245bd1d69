//! The CUDA stream, the work queued for it, and the CUDA graphs of repeated work.
//!
//! A graph is looked up by the whole list of its work, with every address and size. So it can only
//! ever stand in for what would have run without it.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use cudarc::driver::result::{self, DriverError, graph, stream};
use cudarc::driver::sys::{CUgraphExec, CUgraphInstantiate_flags, CUstream, CUstreamCaptureMode};

use crate::Gemm;
use crate::allocation::{OutOfMemory, Pointer, allocate};
use crate::blas::{Blas, WORKSPACE_BYTES};
use crate::connection::Connection;
use crate::launch::Launch;
use crate::nccl::Collective;

/// Timed work is run this many times, so that the final synchronisation is negligible.
const TIMED_RUNS: u32 = 20;

/// What each piece of work took, under its kernel's name or "cuBLAS".
pub type Times = Vec<(&'static str, Duration)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Launch(Launch),
    Gemm(Gemm),
    Collective(Collective),
}

/// Frees one allocation.
pub type Free = Box<dyn FnOnce() -> Result<(), DriverError>>;

/// Fields drop in this order, and each needs those after it.
pub struct Queue {
    waiting: Vec<Work>,
    as_graph: bool,
    /// The number of synchronisations so far. The device is done with memory last used in an earlier epoch.
    pub epoch: u64,
    /// While this is set, each piece of work is timed.
    pub times: Option<Times>,
    first_error: Option<Error>,
    graphs: Vec<Graph>,
    /// The memory to free after the next synchronisation.
    retired: Vec<Free>,
    pub connection: Option<Connection>,
    blas: Blas,
    pub stream: Stream,
}

pub struct Stream {
    pub handle: CUstream,
    blas_workspace: Pointer,
}

struct Graph {
    work: Vec<Work>,
    handle: CUgraphExec,
}

impl Queue {
    pub fn new(cuda_major: i32) -> Result<Self> {
        let handle = stream::create(stream::StreamKind::NonBlocking)?;
        let stream = Stream { handle, blas_workspace: allocate(WORKSPACE_BYTES)? };
        // SAFETY: the stream and its workspace are dropped after it.
        let blas = unsafe { Blas::new(cuda_major, handle, stream.blas_workspace) }?;
        Ok(Self {
            waiting: Vec::new(),
            as_graph: false,
            epoch: 1,
            times: None,
            first_error: None,
            graphs: Vec::new(),
            retired: Vec::new(),
            connection: None,
            blas,
            stream,
        })
    }

    pub fn push(&mut self, work: Work) {
        self.waiting.push(work);
    }

    pub fn begin_graph(&mut self) {
        self.submit();
        self.as_graph = true;
    }

    pub fn submit(&mut self) {
        if !self.waiting.is_empty() {
            self.attempt(Self::prepare_collectives);
            self.attempt(|queue| match queue.times {
                Some(_) => queue.time(),
                None if queue.as_graph => queue.replay(),
                None => queue.issue(&queue.waiting),
            });
        }
        self.waiting.clear();
        self.as_graph = false;
    }

    pub fn sync(&mut self) -> Result<()> {
        self.submit();
        // SAFETY: the stream is ours. This waits even after a fault, since earlier work may still run.
        let waited = unsafe { stream::synchronize(self.stream.handle) };
        self.attempt(|_| Ok(waited?));
        self.epoch += 1;
        if let Some(connection) = &mut self.connection {
            connection.has_pending_collectives = false;
        }
        self.free_retired();
        let Some(first_error) = &self.first_error else { return Ok(()) };
        Err(first_error
            .downcast_ref::<OutOfMemory>()
            .map_or_else(|| anyhow!("the GPU failed: {first_error:#}"), |&lack| lack.into()))
    }

    /// Does `action` unless something has failed before, and keeps its error.
    pub fn attempt(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) {
        if self.first_error.is_none() {
            self.first_error = action(self).err();
        }
    }

    /// Waits for the collectives that this GPU has launched. Until they end, it may not allocate or load kernels.
    pub fn finish_collectives(&mut self) -> Result<()> {
        match &self.connection {
            Some(connection) if connection.has_pending_collectives => self.sync(),
            _ => Ok(()),
        }
    }

    /// Loads the kernels of the waiting work, and meets the other ranks if that work has a collective.
    fn prepare_collectives(&mut self) -> Result<()> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        let mut collectives = 0;
        for work in &self.waiting {
            match work {
                // SAFETY: whoever queued the work guaranteed its buffers.
                Work::Gemm(gemm) => unsafe { connection.load_kernel(gemm, &self.blas, self.stream.handle) }?,
                Work::Collective(_) => collectives += 1,
                // Our own kernels were loaded when they were looked up.
                Work::Launch(_) => {}
            }
        }
        if collectives > 0 { connection.meet(collectives) } else { Ok(()) }
    }

    fn issue(&self, work: &[Work]) -> Result<()> {
        // SAFETY: whoever queued the work guaranteed its buffers, and a buffer syncs before it is freed.
        work.iter().try_for_each(|work| unsafe {
            match work {
                Work::Launch(launch) => launch.issue(self.stream.handle),
                Work::Gemm(gemm) => self.blas.gemm(gemm),
                Work::Collective(collective) => self
                    .connection
                    .as_ref()
                    .context("the GPU is connected to no other")?
                    .communicator
                    .issue(*collective, self.stream.handle),
            }
        })
    }

    fn time(&mut self) -> Result<()> {
        for &work in &self.waiting {
            let run = |runs| {
                let start = Instant::now();
                (0..runs).try_for_each(|_| self.issue(&[work]))?;
                // SAFETY: the stream is ours.
                unsafe { stream::synchronize(self.stream.handle) }?;
                anyhow::Ok(start.elapsed() / runs)
            };
            let (_warm_up, time) = (run(1)?, run(TIMED_RUNS)?);
            let name = if let Work::Launch(launch) = work { launch.name() } else { "cuBLAS" };
            self.times.get_or_insert_default().push((name, time));
        }
        Ok(())
    }

    fn replay(&mut self) -> Result<()> {
        let stream = self.stream.handle;
        if let Some(graph) = self.graphs.iter().find(|graph| graph.work == self.waiting) {
            // SAFETY: it is the waiting work, for which the same holds as in `issue`.
            return Ok(unsafe { graph::launch(graph.handle, stream) }?);
        }
        // Run it first, so that cuBLAS loads what it needs outside the capture.
        self.issue(&self.waiting)?;
        // SAFETY: the stream is ours, and the capture ends whatever comes of it.
        unsafe {
            // Instantiating a graph allocates, so the collectives that were just launched must end first.
            stream::synchronize(stream)?;
            stream::begin_capture(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
            let (issued, captured) = (self.issue(&self.waiting), stream::end_capture(stream));
            let captured = issued
                .and(captured.map_err(Into::into))
                .context("cannot capture a graph; try --enforce-eager")?;
            let handle = graph::instantiate(captured, CUgraphInstantiate_flags(0));
            graph::destroy(captured)?;
            let graph = Graph { work: self.waiting.clone(), handle: handle? };
            graph::upload(graph.handle, stream)?;
            self.graphs.push(graph);
        }
        Ok(())
    }

    /// Frees memory, once no work can touch it.
    ///
    /// Ranks may grow their buffers at different points of a step, and must still submit their collectives together.
    /// So while a collective is queued, the memory stays until the step's own synchronisation.
    pub fn release(&mut self, free: Free) {
        self.retired.push(free);
        if !self.waiting.iter().any(|work| matches!(work, Work::Collective(_))) {
            // An error stays in the queue, and the next synchronisation returns it.
            let _ = self.sync();
        }
    }

    fn free_retired(&mut self) {
        for free in std::mem::take(&mut self.retired) {
            // A graph may refer to that memory.
            self.graphs.clear();
            let freed = free();
            self.attempt(|_| Ok(freed?));
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours, and is not launched again.
        let _ = unsafe { graph::exec_destroy(self.handle) };
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: both are ours, and the device has caught up.
        let _ = unsafe { (result::free_sync(self.blas_workspace.0), stream::destroy(self.handle)) };
    }
}
