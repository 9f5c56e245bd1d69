//! Memory on the device, pinned memory on the host, and the copies between them.

use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::slice;

use anyhow::Result;
use bytemuck::Pod;
use cudarc::driver::result;
use cudarc::driver::sys::CU_MEMHOSTALLOC_DEVICEMAP;

use crate::Gpu;
use crate::allocation::{OutOfMemory, Pointer, allocate, allocation_error};

/// Device memory, aligned to 256 bytes, and not cleared.
pub struct Buffer {
    gpu: Gpu,
    start: Pointer,
    len: usize,
}

/// Host memory that copies need not wait for, and that kernels can reach at the same address.
pub struct Pinned {
    gpu: Gpu,
    start: Pointer,
}

/// Flags that kernels set in the host's memory. They cost no copy, which suits events that hardly ever happen.
pub struct Flags {
    host: Pinned,
    len: usize,
}

/// A small array that crosses between host and device in every step, at an address that stays put.
pub struct StagingBuffer<T> {
    host: Pinned,
    device: Buffer,
    /// The last epoch in which queued work was given its address.
    used: Cell<u64>,
    /// How many values are known to be the same on the host and the device.
    sent: usize,
    values: PhantomData<T>,
}

impl Buffer {
    /// Allocates `len` bytes.
    pub fn new(gpu: &Gpu, len: usize) -> Result<Self> {
        let _current = gpu.lock_to_allocate()?;
        Ok(Self { start: allocate(len)?, gpu: gpu.clone(), len })
    }

    /// A copy of `values`.
    pub fn from_slice<T: Pod>(gpu: &Gpu, values: &[T]) -> Result<Self> {
        let buffer = Self::new(gpu, size_of_val(values))?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// Its address. Panics unless it holds `bytes`, which is how much the caller's work will touch.
    pub fn pointer(&self, bytes: usize) -> Pointer {
        assert!(bytes <= self.len, "{bytes} bytes do not fit in a buffer of {}", self.len);
        self.start
    }

    /// Makes it hold at least `bytes`. If it has to grow, it loses its content.
    pub fn reserve(&mut self, bytes: usize) -> Result<Pointer> {
        if bytes > self.len {
            *self = Self::new(&self.gpu, bytes)?;
        }
        Ok(self.start)
    }

    /// Copies `values` to `offset` bytes from its start, after all queued work, and waits.
    pub fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        let to = self.pointer(offset + size_of_val(values)).plus(offset);
        let queue = &mut self.gpu.lock().queue;
        queue.submit();
        // SAFETY: it fits, and `values` is borrowed until the copy is done.
        queue.attempt(|queue| Ok(unsafe { result::memcpy_htod_async(to.0, values, queue.stream.handle) }?));
        queue.sync()
    }

    /// Fills `values` from its start, after all queued work.
    pub fn read<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        let from = self.pointer(size_of_val(values));
        let queue = &mut self.gpu.lock().queue;
        queue.submit();
        // SAFETY: it holds that much, and `values` is borrowed until the copy is done.
        queue.attempt(|queue| Ok(unsafe { result::memcpy_dtoh_async(values, from.0, queue.stream.handle) }?));
        queue.sync()
    }
}

impl Pinned {
    /// Allocates `bytes`.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let _current = gpu.lock_to_allocate()?;
        // SAFETY: it only reserves memory.
        let address = unsafe { result::malloc_host(bytes.max(1), CU_MEMHOSTALLOC_DEVICEMAP) };
        let address =
            address.map_err(|error| allocation_error(error, OutOfMemory { bytes, on_host: true }))?;
        Ok(Self { gpu: gpu.clone(), start: Pointer(address as u64) })
    }

    /// Its address.
    pub fn pointer(&self) -> Pointer {
        self.start
    }
}

impl Flags {
    /// Makes `len` flags that are not set.
    pub fn new(gpu: &Gpu, len: usize) -> Result<Self> {
        let host = Pinned::new(gpu, len * size_of::<u32>())?;
        // SAFETY: it was just allocated with this size.
        unsafe { (host.start.0 as *mut u32).write_bytes(0, len) };
        Ok(Self { host, len })
    }

    /// Where a kernel finds them, as one `u32` each.
    pub fn pointer(&self) -> Pointer {
        self.host.start
    }

    /// Clears a flag, and returns whether it was set.
    ///
    /// # Safety
    /// The device must have finished all work that was given [`Self::pointer`].
    pub unsafe fn take(&mut self, index: usize) -> bool {
        assert!(index < self.len);
        // SAFETY: it is in bounds, and the caller promises that no kernel is writing it.
        unsafe { (self.host.start.0 as *mut u32).add(index).replace(0) != 0 }
    }
}

impl<T: Pod + PartialEq> StagingBuffer<T> {
    /// With room for `capacity` values. It grows, and moves, if it is ever given more.
    pub fn new(gpu: &Gpu, capacity: usize) -> Result<Self> {
        let bytes = capacity * size_of::<T>();
        let (host, device) = (Pinned::new(gpu, bytes)?, Buffer::new(gpu, bytes)?);
        // SAFETY: it was just allocated with this size. From here on it holds valid values.
        unsafe { (host.start.0 as *mut u8).write_bytes(0, bytes) };
        Ok(Self { host, device, used: Cell::new(0), sent: 0, values: PhantomData })
    }

    /// Gives `values` to the work that is queued from now on. It does not wait, unless they would
    /// replace others that work still needs.
    pub fn send(&mut self, values: &[T]) -> Result<Pointer> {
        if values.len() > self.sent || self.on_host(values.len()) != values {
            self.reserve(values.len())?;
            let gpu = self.device.gpu.clone();
            let queue = &mut gpu.lock().queue;
            if self.used.get() == queue.epoch {
                queue.sync()?;
            }
            // SAFETY: there is room, and the device is done with both sides, as the epoch shows.
            unsafe {
                let host = slice::from_raw_parts_mut(self.host.start.0 as *mut T, values.len());
                host.copy_from_slice(values);
                result::memcpy_htod_async(self.device.start.0, host, queue.stream.handle)?;
            }
            self.sent = values.len();
        }
        Ok(self.pointer())
    }

    /// Where work that is queued now finds what was sent.
    pub fn pointer(&self) -> Pointer {
        self.used.set(self.device.gpu.lock().queue.epoch);
        self.device.start
    }

    /// Where work that is queued now can leave `count` values for [`Self::fetch`].
    pub fn receiver(&mut self, count: usize) -> Result<Pointer> {
        self.reserve(count)?;
        self.sent = 0;
        Ok(self.pointer())
    }

    /// Waits for all queued work, and brings back the first `count` values.
    pub fn fetch(&mut self, count: usize) -> Result<&[T]> {
        self.device.pointer(count * size_of::<T>());
        // SAFETY: both sides are of one size, and the stream orders this after any copy that reads it.
        let host = unsafe { slice::from_raw_parts_mut(self.host.start.0 as *mut T, count) };
        self.device.read(host)?;
        Ok(host)
    }

    fn reserve(&mut self, count: usize) -> Result<()> {
        if count * size_of::<T>() > self.device.len {
            *self = Self::new(&self.device.gpu, count.next_power_of_two())?;
        }
        Ok(())
    }

    fn on_host(&self, count: usize) -> &[T] {
        // SAFETY: no more than were sent, and the device only reads them.
        unsafe { slice::from_raw_parts(self.host.start.0 as *const T, count.min(self.sent)) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Pointer(address) = self.start;
        // SAFETY: it is ours, and the queue frees it only when the device is done with it.
        self.gpu.lock().queue.release(Box::new(move || unsafe { result::free_sync(address) }));
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let Pointer(address) = self.start;
        // SAFETY: it is ours, and the queue frees it only when the device is done with it.
        self.gpu.lock().queue.release(Box::new(move || unsafe { result::free_host(address as *mut c_void) }));
    }
}
