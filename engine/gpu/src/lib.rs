//! Runs CUDA kernels and GEMMs on an NVIDIA GPU, and manages its memory.
//!
//! Nothing here knows about models. The driver, cuBLAS, NVRTC, NCCL and NVML are loaded at run time, so one
//! binary runs with CUDA 12, with CUDA 13 and with neither.
//!
//! Work is queued, and reaches the device in order at the next [`Gpu::submit`] or [`Gpu::sync`]. The
//! first error stops all later work, and every `sync` from then on returns it.

#![allow(unsafe_code, reason = "every device call is foreign")]

mod allocation;
mod blas;
pub mod cache;
mod connection;
mod context;
mod launch;
mod library;
mod memory;
mod module;
mod monitor;
mod nccl;
mod nvrtc;
mod properties;
mod queue;

pub use allocation::{OutOfMemory, Pointer};
pub use blas::{Element, Gemm};
pub use connection::Barrier;
pub use context::Gpu;
pub use launch::{Argument, Kernel};
pub use memory::{Buffer, Flags, Pinned, StagingBuffer};
pub use module::Module;
pub use monitor::Monitor;
pub use nccl::Collective;
pub use nvrtc::{Compiler, Usage};
pub use properties::Properties;
pub use queue::Times;
