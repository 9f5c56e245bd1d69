//! The ranks of tensor parallelism, and the meeting point at which their threads exchange values.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rank {
    pub index: usize,
    pub count: usize,
}

impl Rank {
    /// This rank's range, where each rank has `each`.
    pub fn range(self, each: usize) -> Range<usize> {
        self.index * each..(self.index + 1) * each
    }
}

/// One rank's place at the meeting point. Dropping it makes every other rank's meetings fail.
pub struct Peers<T> {
    pub rank: Rank,
    shared: Arc<(Mutex<Meeting<T>>, Condvar)>,
}

struct Meeting<T> {
    values: Vec<T>,
    arrived: usize,
    /// How many meetings have ended.
    round: u64,
    /// The first rank that has gone.
    gone: Option<usize>,
}

impl<T: Default> Peers<T> {
    pub fn group(count: usize) -> Vec<Self> {
        let meeting =
            Meeting { values: (0..count).map(|_| T::default()).collect(), arrived: 0, round: 0, gone: None };
        let shared = Arc::new((Mutex::new(meeting), Condvar::new()));
        (0..count).map(|index| Self { rank: Rank { index, count }, shared: shared.clone() }).collect()
    }

    /// Waits for all ranks. The last to come calls `combine` on their values, in the order of the ranks, and then
    /// each gets its own back.
    pub fn meet(&self, value: &mut T, combine: impl FnOnce(&mut [T])) -> Result<()> {
        let (mut meeting, changed) = (self.lock(), &self.shared.1);
        let round = meeting.round;
        std::mem::swap(value, &mut meeting.values[self.rank.index]);
        meeting.arrived += 1;
        if meeting.arrived == self.rank.count && meeting.gone.is_none() {
            combine(&mut meeting.values);
            (meeting.arrived, meeting.round) = (0, round + 1);
            changed.notify_all();
        }
        let waited = changed.wait_while(meeting, |meeting| meeting.round == round && meeting.gone.is_none());
        let mut meeting = waited.unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(value, &mut meeting.values[self.rank.index]);
        match meeting.gone {
            Some(gone) if meeting.round == round => bail!("rank {gone} has stopped"),
            _ => Ok(()),
        }
    }
}

impl<T> Peers<T> {
    fn lock(&self) -> MutexGuard<'_, Meeting<T>> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Peers<T> {
    fn drop(&mut self) {
        self.lock().gone.get_or_insert(self.rank.index);
        self.shared.1.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_gets_each_rounds_result_and_one_that_goes_fails_the_others() {
        let take_part = |peers: Peers<usize>| {
            for round in 0..500 {
                let mut value = round + peers.rank.index;
                peers.meet(&mut value, |all| all.fill(all.iter().sum())).unwrap();
                assert_eq!(value, 3 * round + 3);
            }
            (peers.rank.index != 1).then(|| peers.meet(&mut 0, |_| {}).unwrap_err().to_string())
        };
        let threads: Vec<_> =
            Peers::group(3).into_iter().map(|peers| std::thread::spawn(move || take_part(peers))).collect();
        let errors: Vec<_> = threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect();
        assert_eq!(errors, ["rank 1 has stopped"; 2]);
    }
}
