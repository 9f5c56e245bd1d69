//! Prefetching, which keeps memory busy while the multipliers are.

#![allow(unsafe_code)]

use super::cpuinfo;

const LINE_BYTES: usize = 64;

/// The order in which the next weights and KV pages are prefetched. It changes no result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prefetching {
    /// Lines go to L1 in the order of their addresses, which is fastest on AMD's cores.
    Sequential,
    /// Lines go to L2 from several places in turn, since an Intel core reads one stream slowly.
    Interleaved,
}

impl Prefetching {
    pub fn for_this_cpu() -> Self {
        if cpuinfo::line("vendor_id").contains("AuthenticAMD") { Self::Sequential } else { Self::Interleaved }
    }
}

/// The cache that a prefetch fills.
#[derive(Clone, Copy)]
pub enum Level {
    L1,
    L2,
}

/// Asks for `count` cache lines from `address` on, which need not be valid, to be brought into a cache.
#[inline(always)]
pub fn prefetch_lines<T>(level: Level, address: *const T, count: usize) {
    for line in 0..count {
        prefetch(level, address.wrapping_byte_add(line * LINE_BYTES));
    }
}

#[inline(always)]
fn prefetch<T>(level: Level, address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match level {
            Level::L1 => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            Level::L2 => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    let _ = (level, address);
}
