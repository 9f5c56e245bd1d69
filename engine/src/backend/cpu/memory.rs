//! Large buffers, and the activations that live in them.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};
use bytemuck::Pod;
use memmap2::{MmapMut, MmapOptions};

/// Zeroed and page-aligned. The system supplies its memory only as that is first touched.
pub struct Buffer<T> {
    map: MmapMut,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Its length is the product of `shape`.
    pub fn zeroed(shape: &[usize]) -> Result<Self> {
        let bytes = shape.iter().fold(size_of::<T>(), |bytes, &size| bytes.saturating_mul(size));
        let map = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().with_context(|| {
            format!(
                "cannot reserve {} MiB; lower --num-gpu-blocks-override or --max-num-batched-tokens",
                bytes >> 20
            )
        })?;
        // Only a hint: a step walks all the weights, which is far more small pages than the TLB holds.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, element: PhantomData })
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.map)
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map)
    }
}

/// A slice that the tasks of one job write to at once, each to parts of its own.
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is `part`, whose callers keep threads apart.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps this one may be in use while it is.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: it is in bounds, and the caller promises that it is not aliased.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

/// Rounds a width up to what the widest tile covers, so that no kernel has an edge case.
pub fn padded(width: usize) -> usize {
    width.next_multiple_of(64)
}

/// Activations. Each row is followed by zeros up to `stride`.
pub struct Rows {
    pub values: Buffer<f32>,
    pub len: usize,
    pub width: usize,
    pub stride: usize,
}

impl Rows {
    pub fn new(capacity: usize, width: usize) -> Result<Self> {
        let stride = padded(width);
        Ok(Self { values: Buffer::zeroed(&[capacity, stride])?, len: 0, width, stride })
    }

    /// Makes room for `capacity` rows of another `width`. What they hold is lost.
    pub fn reshape(&mut self, capacity: usize, width: usize) -> Result<()> {
        if self.values.len() < capacity * padded(width) {
            *self = Self::new(capacity.next_power_of_two(), width)?;
        }
        (self.len, self.width, self.stride) = (0, width, padded(width));
        Ok(())
    }

    /// With its padding.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.stride..][..self.stride]
    }

    /// Sets the number of rows, and returns them.
    pub fn resize(&mut self, len: usize) -> &mut [f32] {
        self.len = len;
        &mut self.values[..len * self.stride]
    }
}
