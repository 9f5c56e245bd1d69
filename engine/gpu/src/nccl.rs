//! All-reduce and all-gather between GPUs, by NCCL.

use std::ffi::{c_int, c_void};
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::CUstream;

use crate::Pointer;
use crate::library::{LibrarySpec, functions};

const NCCL: LibrarySpec =
    LibrarySpec { name: "nccl", own_version: Some(2), companion: None, package: "nvidia-nccl" };

/// `ncclFloat32` and `ncclSum`.
const FLOAT32: c_int = 7;
const SUM: c_int = 0;

type Handle = *mut c_void;

functions!(Api -> c_int {
    ncclCommInitAll(*mut Handle, c_int, *const c_int);
    ncclCommAbort(Handle);
    ncclAllReduce(Pointer, Pointer, usize, c_int, c_int, Handle, CUstream);
    ncclAllGather(Pointer, Pointer, usize, c_int, Handle, CUstream);
});

/// Work on f32 values, which all connected GPUs must queue in the same order.
#[derive(Clone, Copy, PartialEq)]
pub enum Collective {
    /// Replaces so many values by their sum over the GPUs.
    AllReduce(Pointer, usize),
    /// Copies so many values of each GPU, one GPU after another, from the first address to the second.
    AllGather(Pointer, Pointer, usize),
}

/// One GPU's end of a connection.
pub struct Communicator {
    api: Api,
    handle: Handle,
}

// SAFETY: NCCL lets any one thread at a time use a communicator.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Connects the first `count` visible GPUs. NCCL can hang as it does, so it gets a thread and a time limit.
    pub fn connect(count: usize, cuda_major: i32, time_limit: Duration) -> Result<Vec<Self>> {
        let (sender, connected) = mpsc::channel();
        thread::Builder::new()
            .name("nccl".into())
            .spawn(move || sender.send(Self::init_all(count, cuda_major)))?;
        let communicators = connected.recv_timeout(time_limit).with_context(|| {
            format!(
                "NCCL has not connected ranks 0 to {} within {time_limit:?}; set NCCL_DEBUG=INFO to see why, or try \
                 NCCL_P2P_DISABLE=1",
                count - 1
            )
        })?;
        communicators.context("cannot connect the GPUs")
    }

    fn init_all(count: usize, cuda_major: i32) -> Result<Vec<Self>> {
        let library = NCCL.load(cuda_major)?;
        let mut handles = vec![ptr::null_mut(); count];
        // SAFETY: there is room for a handle for each device, and no list means the first devices.
        check(unsafe {
            (Api::new(&library)?.ncclCommInitAll)(handles.as_mut_ptr(), count as c_int, ptr::null())
        })?;
        handles.into_iter().map(|handle| Ok(Self { api: Api::new(&library)?, handle })).collect()
    }

    /// # Safety
    /// The buffers must hold that many values until the stream, which is this GPU's, has done the work.
    pub unsafe fn issue(&self, collective: Collective, stream: CUstream) -> Result<()> {
        let Self { api, handle } = self;
        // SAFETY: the caller meets this function's safety requirements.
        check(unsafe {
            match collective {
                Collective::AllReduce(values, count) => {
                    (api.ncclAllReduce)(values, values, count, FLOAT32, SUM, *handle, stream)
                }
                Collective::AllGather(part, all, count) => {
                    (api.ncclAllGather)(part, all, count, FLOAT32, *handle, stream)
                }
            }
        })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again. Unlike destroying it, this waits for no other GPU.
        unsafe { (self.api.ncclCommAbort)(self.handle) };
    }
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, "NCCL failed with status {status}; set NCCL_DEBUG=INFO to see why");
    Ok(())
}
