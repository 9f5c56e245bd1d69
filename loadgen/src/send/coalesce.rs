//! Decides when the sending thread may sleep briefly, and then read several chunks in one wake-up.
//!
//! A wake-up costs several times what reading a chunk does. The kernel's timestamps do not depend on when
//! a chunk is read, so the sleep changes no figure as long as nothing waits for this thread to act.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

const SLEEP: Duration = Duration::from_micros(500);
/// How much longer than asked a sleep may take.
const OVERRUN: Duration = Duration::from_micros(250);
/// Two chunks of one stream that are read together share a time, so they must come much further apart.
const MIN_CHUNK_GAP: Duration = SLEEP.saturating_mul(8);

#[derive(Default)]
pub struct ReadCoalescer {
    /// The chunks that had a kernel timestamp, since the last update.
    chunks: Cell<u32>,
    worthwhile: Cell<bool>,
    guards: NoSleepGuard,
}

/// The sending thread does not sleep while one of these lives.
pub type NoSleepGuard = Rc<()>;

impl ReadCoalescer {
    pub fn note_stamped_chunk(&self) {
        self.chunks.update(|count| count.saturating_add(1));
    }

    /// A request holds this guard for as long as it needs the thread in order to go out.
    pub fn prevent_sleep(&self) -> NoSleepGuard {
        self.guards.clone()
    }

    /// Decides from the `period` that has just ended whether sleeping is worth it.
    pub fn update(&self, period: Duration, open_streams: u32) {
        let chunks = self.chunks.take();
        self.worthwhile.set(SLEEP * chunks >= period && MIN_CHUNK_GAP * chunks <= period * open_streams);
    }

    /// How long to sleep, if at all, when the next thing is due in `left`.
    pub fn sleep_time(&self, left: Duration) -> Option<Duration> {
        let allowed = self.worthwhile.get() && Rc::strong_count(&self.guards) == 1;
        left.checked_sub(OVERRUN).filter(|_| allowed).map(|time| time.min(SLEEP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_millis(10);

    fn after_a_second_of(chunks: u32, streams: u32) -> ReadCoalescer {
        let coalescer = ReadCoalescer::default();
        (0..chunks).for_each(|_| coalescer.note_stamped_chunk());
        coalescer.update(Duration::from_secs(1), streams);
        coalescer
    }

    #[test]
    fn only_many_slow_streams_are_worth_a_sleep() {
        assert_eq!(after_a_second_of(20_000, 200).sleep_time(LONG), Some(SLEEP));
        assert_eq!(after_a_second_of(1600, 16).sleep_time(LONG), None);
        assert_eq!(after_a_second_of(20_000, 10).sleep_time(LONG), None);
    }

    #[test]
    fn a_sleep_never_holds_up_a_request() {
        let coalescer = after_a_second_of(20_000, 200);
        assert_eq!(coalescer.sleep_time(Duration::from_micros(400)), Some(Duration::from_micros(150)));
        assert_eq!(coalescer.sleep_time(Duration::from_micros(200)), None);
        let connecting = coalescer.prevent_sleep();
        assert_eq!(coalescer.sleep_time(LONG), None);
        drop(connecting);
        assert_eq!(coalescer.sleep_time(LONG), Some(SLEEP));
    }
}
