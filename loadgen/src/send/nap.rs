//! Decides when the sending thread may nap, and then read several chunks at one waking.
//!
//! Waking costs several times what reading a chunk does. The kernel's stamps do not depend on when a
//! chunk is read, so a nap changes no figure as long as nothing waits for this thread to act.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

const NAP: Duration = Duration::from_micros(500);
/// How much longer than asked a nap may take.
const OVERRUN: Duration = Duration::from_micros(250);
/// Two chunks of one stream that are read together share a time, so they must come much further apart.
const LEAST_GAP: Duration = NAP.saturating_mul(8);

#[derive(Default)]
pub struct Naps {
    /// Chunks with the kernel's stamp, since the last review.
    chunks: Cell<u32>,
    worthwhile: Cell<bool>,
    vigils: Vigil,
}

/// There is no nap while a clone of it lives.
pub type Vigil = Rc<()>;

impl Naps {
    pub fn note_stamped_chunk(&self) {
        self.chunks.update(|count| count.saturating_add(1));
    }

    /// For a request that needs this thread in order to go out.
    pub fn vigil(&self) -> Vigil {
        self.vigils.clone()
    }

    /// Judges by the `period` that has just ended.
    pub fn review(&self, period: Duration, open_streams: u32) {
        let chunks = self.chunks.take();
        self.worthwhile.set(NAP * chunks >= period && LEAST_GAP * chunks <= period * open_streams);
    }

    /// How long to nap, if at all, when the next thing is due in `left`.
    pub fn length(&self, left: Duration) -> Option<Duration> {
        let allowed = self.worthwhile.get() && Rc::strong_count(&self.vigils) == 1;
        left.checked_sub(OVERRUN).filter(|_| allowed).map(|length| length.min(NAP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_millis(10);

    fn after_a_second_of(chunks: u32, streams: u32) -> Naps {
        let naps = Naps::default();
        (0..chunks).for_each(|_| naps.note_stamped_chunk());
        naps.review(Duration::from_secs(1), streams);
        naps
    }

    #[test]
    fn only_many_slow_streams_are_worth_a_nap() {
        assert_eq!(after_a_second_of(20_000, 200).length(LONG), Some(NAP));
        assert_eq!(after_a_second_of(1600, 16).length(LONG), None);
        assert_eq!(after_a_second_of(20_000, 10).length(LONG), None);
    }

    #[test]
    fn a_nap_never_holds_up_a_request() {
        let naps = after_a_second_of(20_000, 200);
        assert_eq!(naps.length(Duration::from_micros(400)), Some(Duration::from_micros(150)));
        assert_eq!(naps.length(Duration::from_micros(200)), None);
        let connecting = naps.vigil();
        assert_eq!(naps.length(LONG), None);
        drop(connecting);
        assert_eq!(naps.length(LONG), Some(NAP));
    }
}
