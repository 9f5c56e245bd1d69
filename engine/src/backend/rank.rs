//! The ranks of tensor parallelism, and the meeting point at which their threads exchange values.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};

/// How long a rank waits for the others. They do equal work, so only one that hangs is this late.
pub const MEETING_LIMIT: Duration = Duration::from_secs(300);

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
    time_limit: Duration,
    shared: Arc<(Mutex<Meeting<T>>, Condvar)>,
}

struct Meeting<T> {
    values: Vec<T>,
    arrived: Vec<bool>,
    /// How many meetings have ended.
    round: u64,
    /// The first rank that has gone.
    gone: Option<usize>,
}

impl<T: Default> Peers<T> {
    pub fn group(count: usize) -> Vec<Self> {
        let values = (0..count).map(|_| T::default()).collect();
        let meeting = Meeting { values, arrived: vec![false; count], round: 0, gone: None };
        let shared = Arc::new((Mutex::new(meeting), Condvar::new()));
        let peers =
            |index| Self { rank: Rank { index, count }, time_limit: MEETING_LIMIT, shared: shared.clone() };
        (0..count).map(peers).collect()
    }

    /// Waits for all ranks. The last to come calls `combine` on their values, in the order of the ranks, and then
    /// each gets its own back.
    pub fn meet(&self, value: &mut T, combine: impl FnOnce(&mut [T])) -> Result<()> {
        let changed = &self.shared.1;
        let mut meeting = self.lock();
        let round = meeting.round;
        std::mem::swap(value, &mut meeting.values[self.rank.index]);
        meeting.arrived[self.rank.index] = true;
        if !meeting.arrived.contains(&false) && meeting.gone.is_none() {
            combine(&mut meeting.values);
            meeting.arrived.fill(false);
            meeting.round += 1;
            changed.notify_all();
        }
        let is_waiting = |meeting: &mut Meeting<T>| meeting.round == round && meeting.gone.is_none();
        let waited = changed.wait_timeout_while(meeting, self.time_limit, is_waiting);
        let (mut meeting, _) = waited.unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(value, &mut meeting.values[self.rank.index]);
        if meeting.round > round {
            return Ok(());
        }
        if let Some(gone) = meeting.gone {
            bail!("rank {gone} has stopped");
        }
        let late = meeting.arrived.iter().position(|arrived| !arrived).expect("the meeting has not ended");
        meeting.gone = Some(late);
        changed.notify_all();
        bail!("rank {late} has not reached a collective within {:?}", self.time_limit)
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

    #[test]
    fn a_rank_that_never_comes_is_named() {
        let mut group = Peers::<()>::group(2);
        group[0].time_limit = Duration::from_millis(1);
        let error = group[0].meet(&mut (), |_| {}).unwrap_err();
        assert_eq!(error.to_string(), "rank 1 has not reached a collective within 1ms");
    }
}
