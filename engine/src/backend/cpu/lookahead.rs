//! Prefetches the KV pages of attention's next span, a line at a time.

use half::f16;

use super::prefetch::{Level, Prefetching, prefetch_lines};

pub const SPAN_PAGES: usize = 8;
/// The entries in a cache line.
pub const LINE: usize = 32;

pub struct Lookahead {
    prefetching: Prefetching,
    pages: [*const f16; SPAN_PAGES],
    /// How many of the pages are prefetched.
    count: usize,
    /// The entries in a page.
    page_len: usize,
    /// The index of the next line's page.
    turn: usize,
    /// The place of the next line in its page.
    offset: usize,
}

impl Lookahead {
    #[inline(always)]
    pub fn new(
        prefetching: Prefetching,
        pages: [*const f16; SPAN_PAGES],
        count: usize,
        page_len: usize,
    ) -> Self {
        Self { prefetching, pages, count, page_len, turn: 0, offset: 0 }
    }

    /// Call this before each run of lines. A run's length divides a page, so the inner loop need not test for its end.
    #[inline(always)]
    pub fn leave_finished_page(&mut self) {
        if self.prefetching == Prefetching::Sequential && self.offset >= self.page_len {
            (self.turn, self.offset) = (self.turn + 1, 0);
        }
    }

    #[inline(always)]
    pub fn prefetch_line(&mut self) {
        let line = self.pages[self.turn % SPAN_PAGES].wrapping_add(self.offset);
        match self.prefetching {
            Prefetching::Sequential => {
                prefetch_lines(Level::L1, line, 1);
                self.offset += LINE;
            }
            Prefetching::Interleaved => {
                prefetch_lines(Level::L2, line, 1);
                self.turn += 1;
                if self.turn == self.count {
                    (self.turn, self.offset) = (0, self.offset + LINE);
                }
            }
        }
    }
}
