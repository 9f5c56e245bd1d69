//! Decides when each conversation starts. It has no clock and does no I/O: time is an argument.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::plan::{Concurrency, Deadline};

/// What to do next.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Start this conversation now.
    Start(Start),
    /// Nothing is due before this time.
    WaitUntil(Duration),
    /// Nothing can start until a conversation ends.
    WaitForAnEnd,
    /// Every conversation has ended.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    pub index: usize,
    pub intended: Duration,
    /// When the concurrency limit let the conversation start.
    pub released: Duration,
}

pub struct Pacer {
    /// These times count from the start of the run, so that lateness never adds up.
    arrivals: Arc<Vec<Duration>>,
    concurrency: Concurrency,
    deadline: Option<Deadline>,
    started: usize,
    ended: usize,
    /// When each of the cap's free slots became free, the earliest first.
    free_since: VecDeque<Duration>,
    /// When the batch before this one ended.
    batch_ended: Duration,
}

impl Pacer {
    pub fn new(
        arrivals: impl Into<Arc<Vec<Duration>>>,
        concurrency: Concurrency,
        deadline: Option<Deadline>,
    ) -> Self {
        let arrivals = arrivals.into();
        let most =
            if deadline.is_some_and(|deadline| deadline.repeats) { usize::MAX } else { arrivals.len() };
        let slots = if let Concurrency::Cap(cap) = concurrency { cap.min(most) } else { 0 };
        let free_since = vec![Duration::ZERO; slots].into();
        Self {
            arrivals,
            concurrency,
            deadline,
            started: 0,
            ended: 0,
            free_since,
            batch_ended: Duration::ZERO,
        }
    }

    pub fn step(&mut self, now: Duration) -> Step {
        let index = self.started;
        let due = match self.deadline {
            // At a rate, a conversation that was due in time is sent however late.
            Some(Deadline { at, lap, .. }) if !lap.is_zero() => {
                let laps = (index / self.arrivals.len()) as u32;
                Some(lap * laps + self.arrivals[index % self.arrivals.len()]).filter(|&due| due < at)
            }
            Some(Deadline { at, .. }) if now >= at => None,
            Some(Deadline { repeats: true, .. }) => Some(Duration::ZERO),
            _ => self.arrivals.get(index).copied(),
        };
        let Some(due) = due else {
            return if self.ended == index { Step::Done } else { Step::WaitForAnEnd };
        };
        if now < due {
            return Step::WaitUntil(due);
        }
        let times = match self.concurrency {
            Concurrency::Unlimited => Some((due, due)),
            Concurrency::Cap(_) => self.free_since.pop_front().map(|free| (due, due.max(free))),
            Concurrency::Batches(size) => {
                (self.ended >= index - index % size).then_some((self.batch_ended, self.batch_ended))
            }
        };
        let Some((intended, released)) = times else { return Step::WaitForAnEnd };
        self.started += 1;
        Step::Start(Start { index, intended, released })
    }

    /// Notes that a conversation ended `at` this time.
    pub fn end(&mut self, at: Duration) {
        self.ended += 1;
        match self.concurrency {
            Concurrency::Unlimited => {}
            Concurrency::Cap(_) => self.free_since.push_back(at),
            Concurrency::Batches(size) if self.ended.is_multiple_of(size) => self.batch_ended = at,
            Concurrency::Batches(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(ms: u64) -> Duration {
        Duration::from_millis(ms)
    }

    fn start(index: usize, intended: u64, released: u64) -> Step {
        Step::Start(Start { index, intended: ms(intended), released: ms(released) })
    }

    #[test]
    fn waking_late_does_not_delay_later_arrivals() {
        let mut pacer = Pacer::new(vec![ms(10), ms(20), ms(30)], Concurrency::Unlimited, None);
        assert_eq!(pacer.step(ms(0)), Step::WaitUntil(ms(10)));
        assert_eq!(pacer.step(ms(24)), start(0, 10, 10));
        assert_eq!(pacer.step(ms(24)), start(1, 20, 20));
        assert_eq!(pacer.step(ms(24)), Step::WaitUntil(ms(30)));
    }

    #[test]
    fn a_cap_holds_a_request_back_and_keeps_its_intended_time() {
        let mut pacer = Pacer::new(vec![ms(0), ms(10), ms(500)], Concurrency::Cap(1), None);
        assert_eq!(pacer.step(ms(0)), start(0, 0, 0));
        assert_eq!(pacer.step(ms(10)), Step::WaitForAnEnd);
        pacer.end(ms(100));
        assert_eq!(pacer.step(ms(101)), start(1, 10, 100));
        pacer.end(ms(200));
        assert_eq!(pacer.step(ms(500)), start(2, 500, 500));
        assert_eq!(pacer.step(ms(500)), Step::WaitForAnEnd);
        pacer.end(ms(600));
        assert_eq!(pacer.step(ms(600)), Step::Done);
    }

    #[test]
    fn a_closed_loop_goes_round_until_its_deadline_and_then_drains() {
        let mut pacer = Pacer::new(
            vec![ms(0)],
            Concurrency::Cap(1),
            Some(Deadline { at: ms(100), repeats: true, lap: ms(0) }),
        );
        assert_eq!(pacer.step(ms(0)), start(0, 0, 0));
        pacer.end(ms(60));
        assert_eq!(pacer.step(ms(60)), start(1, 0, 60));
        assert_eq!(pacer.step(ms(110)), Step::WaitForAnEnd);
        pacer.end(ms(120));
        assert_eq!(pacer.step(ms(120)), Step::Done);
    }

    #[test]
    fn a_soak_repeats_its_arrivals_lap_after_lap_until_its_deadline() {
        let deadline = Deadline { at: ms(105), repeats: true, lap: ms(50) };
        let mut pacer = Pacer::new(vec![ms(0), ms(10)], Concurrency::Unlimited, Some(deadline));
        for (index, due) in [0, 10, 50, 60, 100].into_iter().enumerate() {
            assert_eq!(pacer.step(ms(200)), start(index, due, due));
        }
        assert_eq!(pacer.step(ms(200)), Step::WaitForAnEnd);
    }

    #[test]
    fn a_batch_waits_for_all_of_the_one_before() {
        let mut pacer = Pacer::new(vec![ms(0); 4], Concurrency::Batches(2), None);
        assert_eq!([pacer.step(ms(0)), pacer.step(ms(0))], [start(0, 0, 0), start(1, 0, 0)]);
        pacer.end(ms(50));
        assert_eq!(pacer.step(ms(50)), Step::WaitForAnEnd);
        pacer.end(ms(70));
        assert_eq!([pacer.step(ms(71)), pacer.step(ms(71))], [start(2, 70, 70), start(3, 70, 70)]);
    }
}
