//! Counts the memory that clients make the server hold, and refuses more than a limit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A request that holds no more than this is never refused, so that greedy clients cannot shut out the others.
const ALWAYS_ALLOWED: usize = 16 << 10;

/// Memory that all requests share.
#[derive(Clone)]
pub struct Quota {
    held: Arc<AtomicUsize>,
    limit: usize,
}

/// What one request holds of a quota.
#[derive(Clone)]
pub struct Account {
    own: Quota,
    shared: Quota,
}

/// Bytes that count until this is dropped.
pub struct Charge {
    account: Account,
    bytes: usize,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { held: Arc::default(), limit }
    }

    /// An account for a request, which may hold at most `limit` bytes.
    pub fn account(&self, limit: usize) -> Account {
        Account { own: Self::new(limit), shared: self.clone() }
    }
}

impl Account {
    /// Returns `None` if the bytes would pass the request's limit or the shared one.
    pub fn charge(&self, bytes: usize) -> Option<Charge> {
        let [own, shared] =
            [&self.own, &self.shared].map(|quota| quota.held.fetch_add(bytes, Relaxed) + bytes);
        let charge = Charge { account: self.clone(), bytes };
        (own <= ALWAYS_ALLOWED || (own <= self.own.limit && shared <= self.shared.limit)).then_some(charge)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for quota in [&self.account.own, &self.account.shared] {
            quota.held.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_limits_hold_until_a_charge_is_dropped_and_a_small_request_always_fits() {
        let quota = Quota::new(3 << 20);
        let [first, second, small] = [(); 3].map(|()| quota.account(2 << 20));
        let held = first.charge(2 << 20);
        assert!(held.is_some() && first.charge(1).is_none() && second.charge(2 << 20).is_none());
        let rest = second.charge(1 << 20);
        assert!(rest.is_some() && small.charge(1000).is_some() && small.charge(100_000).is_none());
        drop(held);
        assert!(small.charge(2 << 20).is_some());
    }
}
