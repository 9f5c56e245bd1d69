//! Works out which calls waited for which, from when they ran.
//!
//! A call waited for those that had ended when it began, unless they belong to another agent that was still at work.

use std::time::Duration;

use anyhow::Result;

use super::{Call, check_session_len};

/// A call, or an agent or a tool that holds calls.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    pub id: usize,
    pub start: Duration,
    pub end: Duration,
}

pub struct TimedCall {
    pub call: Call,
    /// The spans that hold it, from the outermost, and then its own.
    pub spans: Vec<Span>,
    /// The pause since the same agent's last call, if the trace says.
    pub pause: Option<Duration>,
}

/// The calls of one session in order of their start, with their links and delays.
pub fn link(mut timed: Vec<TimedCall>) -> Result<Vec<Call>> {
    check_session_len(timed.len())?;
    timed.sort_by_key(|call| call.own().start);
    for index in 1..timed.len() {
        let before = (0..index).filter(|&earlier| timed[earlier].precedes(&timed[index]));
        let mut waits_for: Vec<_> = before.collect();
        if let Some(&last) = waits_for.last() {
            waits_for.retain(|&earlier| earlier == last || !timed[earlier].precedes(&timed[last]));
        }
        let call = &timed[index];
        let ended_last =
            waits_for.iter().map(|&earlier| &timed[earlier]).max_by_key(|earlier| earlier.own().end);
        timed[index].call.delay = match (ended_last, call.pause) {
            (Some(earlier), Some(pause)) if earlier.agent() == call.agent() => pause,
            (Some(earlier), _) => call.own().start.saturating_sub(earlier.own().end),
            (None, _) => call.own().start.saturating_sub(timed[0].own().start),
        };
        waits_for.shrink_to_fit();
        timed[index].call.links.waits_for = waits_for;
    }
    Ok(timed.into_iter().map(|timed| timed.call).collect())
}

impl TimedCall {
    pub fn own(&self) -> Span {
        self.spans[self.spans.len() - 1]
    }

    /// The id of the span that holds it.
    fn agent(&self) -> Option<usize> {
        self.spans.iter().rev().nth(1).map(|span| span.id)
    }

    fn precedes(&self, later: &Self) -> bool {
        let parted = self.spans.iter().zip(&later.spans).find(|(ours, theirs)| ours.id != theirs.id);
        parted.is_some_and(|(ours, theirs)| ours.end <= theirs.start) && self.own().end <= later.own().start
    }
}
