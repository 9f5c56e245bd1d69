//! How many replicas of a server a rate of requests needs, and what they cost.

use std::fmt;

use crate::Run;
use crate::metrics::{CAPACITY, CAPACITY_UPPER_BOUND, COST_PER_HOUR, REPLICAS};

/// Each replica is loaded to at most this share of its capacity, since no router spreads a load quite evenly.
const LOAD_SHARE: f64 = 0.9;

/// The replicas that serve a target rate within the SLOs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fleet {
    /// The requests a second that they serve together.
    pub target_rate: f64,
    /// How many there are, by the median of the capacities that were found.
    pub replicas: u64,
    /// The fewest and the most that any of the searches allows.
    pub range: [u64; 2],
    /// The price of all of them for an hour.
    pub cost_per_hour: Option<f64>,
}

impl Fleet {
    /// The fleet that these searches for the capacity call for, if they have a target rate.
    pub fn of(searches: &[&Run]) -> Option<Self> {
        let newest = searches.last()?;
        let target_rate = newest.workload.target_rate?;
        let needed = |capacity: f64| (target_rate / (LOAD_SHARE * capacity)).ceil() as u64;
        let capacities = || searches.iter().filter_map(|run| run.metric(CAPACITY));
        let bounds = searches.iter().filter_map(|run| run.metric(CAPACITY_UPPER_BOUND));
        let replicas = needed(crate::sample::median(capacities())?);
        Some(Self {
            target_rate,
            replicas,
            range: [capacities().chain(bounds).map(needed).min()?, capacities().map(needed).max()?],
            cost_per_hour: newest.workload.price_per_hour.map(|price| price * replicas as f64),
        })
    }
}

impl Run {
    /// Gives a search for the capacity the replicas and the cost of `rate`.
    pub fn set_target_rate(&mut self, rate: f64) {
        self.workload.target_rate = Some(rate);
        let fleet = Fleet::of(&[self]);
        self.metrics.insert(REPLICAS.metric().name, fleet.map(|fleet| fleet.replicas as f64));
        self.metrics.insert(COST_PER_HOUR.metric().name, fleet.and_then(|fleet| fleet.cost_per_hour));
    }
}

impl fmt::Display for Fleet {
    /// Such as "9 replicas (8 to 9), with 10% of headroom, at 22.50 an hour".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.replicas, if self.replicas == 1 { "replica" } else { "replicas" })?;
        let [fewest, most] = self.range;
        if fewest < most {
            write!(f, " ({fewest} to {most})")?;
        }
        write!(f, ", with {:.0}% of headroom", 100.0 * (1.0 - LOAD_SHARE))?;
        self.cost_per_hour.map_or(Ok(()), |cost| write!(f, ", at {cost:.2} an hour"))
    }
}

#[test]
fn replicas_leave_headroom_and_their_range_follows_the_searches() {
    let search = |capacity: f64, bound: f64| {
        let metrics =
            [("capacity".into(), Some(capacity)), ("capacity_upper_bound".into(), Some(bound))].into();
        let mut run = Run { metrics, ..Run::default() };
        run.workload.price_per_hour = Some(2.5);
        run.set_target_rate(100.0);
        run
    };
    // Ten replicas of 10 req/s would have no headroom, and eleven would have 9%.
    let one = search(10.0, 10.3);
    assert_eq!([one.metric("replicas"), one.metric("cost_per_hour")], [Some(12.0), Some(30.0)]);
    let fleet = Fleet::of(&[&search(8.0, 8.2), &search(12.0, 12.5), &one]).unwrap();
    assert_eq!(fleet.to_string(), "12 replicas (9 to 14), with 10% of headroom, at 30.00 an hour");
}
