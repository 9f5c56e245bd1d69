//! Keeps request bodies ready ahead of the sender, without holding all of a huge plan's at once.

use std::sync::mpsc::{Receiver, sync_channel};

use super::PlannedConversation;

/// Bodies are made in batches of about this many bytes, and of at most this many conversations.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_CONVERSATIONS: usize = 256;
/// This many batches are made before the clock starts, which is all of most plans.
const BATCHES_AHEAD: usize = 128;

/// Gives out a plan's conversations. A thread of its own makes more as they are taken.
pub struct Supply {
    batches: Receiver<Vec<PlannedConversation>>,
    current: std::vec::IntoIter<PlannedConversation>,
}

impl Supply {
    pub fn new(mut planned: impl Iterator<Item = PlannedConversation> + Send + 'static) -> Self {
        let mut batches = std::iter::from_fn(move || batch(&mut planned)).peekable();
        let (sender, receiver) = sync_channel(BATCHES_AHEAD);
        for batch in batches.by_ref().take(BATCHES_AHEAD) {
            sender.send(batch).expect("the receiver is here");
        }
        if batches.peek().is_some() {
            std::thread::spawn(move || batches.try_for_each(|batch| sender.send(batch)).is_ok());
        }
        Self { batches: receiver, current: Default::default() }
    }
}

/// If the thread that makes the bodies has fallen behind, `next` waits, and the wait counts as the client's lag.
impl Iterator for Supply {
    type Item = PlannedConversation;

    fn next(&mut self) -> Option<PlannedConversation> {
        if self.current.len() == 0 {
            self.current = self.batches.recv().ok()?.into_iter();
        }
        self.current.next()
    }
}

fn batch(planned: &mut impl Iterator<Item = PlannedConversation>) -> Option<Vec<PlannedConversation>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && batch.len() < BATCH_CONVERSATIONS
        && let Some(next) = planned.next()
    {
        bytes += size_of_val(&next)
            + next.first.body.len()
            + next.follow_ups.as_ref().map_or(0, |later| later.bytes());
        batch.push(next);
    }
    (!batch.is_empty()).then_some(batch)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::plan::Request;

    #[test]
    fn a_huge_plan_is_made_only_so_far_ahead_and_comes_out_whole() {
        let request = Request { body: vec![b'a'; BATCH_BYTES].into(), ..Request::default() };
        let made = Arc::new(AtomicUsize::new(0));
        let counted = made.clone();
        let supply = Supply::new((0..3 * BATCHES_AHEAD).map(move |index| {
            counted.fetch_add(1, SeqCst);
            PlannedConversation { index, first: request.clone(), follow_ups: None }
        }));
        assert_eq!(made.load(SeqCst), BATCHES_AHEAD + 1);
        assert!(supply.map(|planned| planned.index).eq(0..3 * BATCHES_AHEAD));
    }
}
