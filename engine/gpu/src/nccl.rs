//! All-reduce and all-gather between GPUs, by NCCL.

use std::ffi::{c_int, c_void};
use std::ptr;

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

impl Communicator {
    /// Connects the first `count` visible GPUs.
    pub fn connect(count: usize, cuda_major: i32) -> Result<Vec<Self>> {
        let (library, mut handles) = (NCCL.load(cuda_major)?, vec![ptr::null_mut(); count]);
        // SAFETY: there is room for a handle for each device, and no list means the first devices.
        let status = unsafe {
            (Api::new(&library)?.ncclCommInitAll)(handles.as_mut_ptr(), count as c_int, ptr::null())
        };
        check(status).context("cannot connect the GPUs")?;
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
