//! One GPU's connection to the others, and the order of work that keeps them from hanging.
//!
//! With peer access on, an allocation, a free or a kernel load can wait for another GPU. If that GPU is running a
//! collective that this rank has not launched yet, both wait for ever. So no rank launches a collective until all
//! ranks have their memory and their kernels, and a rank that needs more first waits for its own collectives.

use std::collections::HashSet;

use anyhow::Result;
use cudarc::driver::result::{self, stream};
use cudarc::driver::sys::CUstream;

use crate::allocation::allocate;
use crate::blas::Blas;
use crate::nccl::Communicator;
use crate::{Element, Gemm};

/// Returns when every rank is about to launch this many collectives. It fails if a rank has another number, or is late.
pub type Barrier = Box<dyn Fn(usize) -> Result<()> + Send>;

pub struct Connection {
    pub communicator: Communicator,
    barrier: Barrier,
    loaded: HashSet<GemmKind>,
    /// Whether collectives have been launched since the last synchronisation.
    pub has_pending_collectives: bool,
}

/// What cuBLAS chooses a kernel by.
#[derive(PartialEq, Eq, Hash)]
struct GemmKind {
    shape: [usize; 3],
    input: Element,
    output: Element,
    add: bool,
}

impl Connection {
    pub fn new(communicator: Communicator, barrier: Barrier) -> Self {
        Self { communicator, barrier, loaded: HashSet::new(), has_pending_collectives: false }
    }

    /// Makes cuBLAS load the kernel for `gemm`, by running it once into memory of its own.
    ///
    /// # Safety
    /// Its inputs must lie within buffers of this GPU, whose `stream` is that of `blas`.
    pub unsafe fn load_kernel(&mut self, gemm: &Gemm, blas: &Blas, stream: CUstream) -> Result<()> {
        let (_, output) = gemm.out;
        if !self.loaded.insert(GemmKind { shape: gemm.shape, input: gemm.dtype, output, add: gemm.add }) {
            return Ok(());
        }
        let [rows, _, outputs] = gemm.shape;
        // SAFETY: the scratch memory holds the whole output, and is freed only after the device is done with it.
        unsafe {
            stream::synchronize(stream)?;
            let scratch = allocate(rows * outputs * output.bytes())?;
            let issued = blas.gemm(&Gemm { out: (scratch, output), ..*gemm });
            stream::synchronize(stream)?;
            result::free_sync(scratch.0)?;
            issued
        }
    }

    /// Waits until every rank is ready to launch so many `collectives`.
    pub fn meet(&mut self, collectives: usize) -> Result<()> {
        (self.barrier)(collectives)?;
        self.has_pending_collectives = true;
        Ok(())
    }
}
