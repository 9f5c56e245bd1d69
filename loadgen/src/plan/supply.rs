//! Keeps request bodies ready ahead of the sender, without holding all of a huge plan's at once.

use std::sync::mpsc::{Receiver, sync_channel};

use super::Request;

/// Bodies are made in batches of about this many bytes.
const BATCH_BYTES: usize = 256 << 10;
/// This many batches are made before the clock starts, which is all of most plans.
const BATCHES_AHEAD: usize = 256;

/// One conversation, ready to send.
pub struct Planned {
    /// Its place in the whole plan.
    pub index: usize,
    pub turns: Vec<Request>,
}

/// Gives out a plan's conversations. A thread of its own makes more as they are taken.
pub struct Supply {
    batches: Receiver<Vec<Planned>>,
    current: std::vec::IntoIter<Planned>,
}

impl Supply {
    pub fn new(mut planned: impl Iterator<Item = Planned> + Send + 'static) -> Self {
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

/// If the thread has fallen behind, this waits, and the wait counts as the client's lag.
impl Iterator for Supply {
    type Item = Planned;

    fn next(&mut self) -> Option<Planned> {
        if self.current.len() == 0 {
            self.current = self.batches.recv().ok()?.into_iter();
        }
        self.current.next()
    }
}

fn batch(planned: &mut impl Iterator<Item = Planned>) -> Option<Vec<Planned>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && let Some(next) = planned.next()
    {
        bytes += next.turns.iter().map(|request| request.body.len()).sum::<usize>();
        batch.push(next);
    }
    (!batch.is_empty()).then_some(batch)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use datasets::{Message, Turn};

    use super::*;
    use crate::plan::Template;

    #[test]
    fn a_huge_plan_is_made_only_so_far_ahead_and_comes_out_whole() {
        let fields = [("model".into(), "m".into())].into_iter().collect();
        let turn = Turn {
            messages: vec![Message::new("user", "a".repeat(BATCH_BYTES))],
            input_len: 1,
            output_len: 1,
        };
        let request = Template { chat: false, length_field: "max_tokens", fields }.request(&turn, 0);
        let made = Arc::new(AtomicUsize::new(0));
        let counted = made.clone();
        let supply = Supply::new((0..3 * BATCHES_AHEAD).map(move |index| {
            counted.fetch_add(1, SeqCst);
            Planned { index, turns: vec![request.clone()] }
        }));
        assert_eq!(made.load(SeqCst), BATCHES_AHEAD + 1);
        assert!(supply.map(|planned| planned.index).eq(0..3 * BATCHES_AHEAD));
    }
}
