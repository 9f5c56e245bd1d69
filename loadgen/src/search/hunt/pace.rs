//! How long the base takes over a workload, learned from its trials. That sizes each trial to the machine.

use std::collections::BTreeMap;

use super::workload::{Axis, Property, Workload};
use crate::spec::Feature;

/// A trial has enough requests to last this long, within these bounds on each user's.
const MIN_SECONDS: f64 = 0.25;
const REQUESTS_A_USER: (usize, usize) = (2, 20);
/// A median needs this many.
const MIN_REQUESTS: usize = 3;
/// Bursts come at this share of the rate that the server keeps up.
const BURSTY_LOAD: f64 = 0.6;

/// How many requests a trial has, and their rate if they are bursty.
#[derive(Clone, Copy)]
pub struct Load {
    pub requests: usize,
    pub rate: Option<f64>,
}

#[derive(Default)]
pub struct Pace {
    /// The seconds for each request of the plainest workload.
    plain: Option<f64>,
    /// The same with one property added.
    with: BTreeMap<Property, f64>,
}

impl Pace {
    /// Notes the seconds for each request with only `property`, or with none.
    pub fn learn(&mut self, property: Option<Property>, seconds: f64) {
        match property {
            Some(property) => _ = self.with.insert(property, seconds),
            None => self.plain = Some(seconds),
        }
    }

    pub fn load(&self, workload: Workload) -> Load {
        let to_last = self.plain.map_or(0, |plain| (MIN_SECONDS / plain).ceil() as usize);
        // The first requests of a prefix all miss the cache, and must be fewer than half.
        let least = REQUESTS_A_USER.0 + usize::from(workload.features.has(Feature::Prefix));
        let users = workload.level(Axis::Concurrency) as usize;
        let requests = (users * to_last.clamp(least, REQUESTS_A_USER.1)).max(MIN_REQUESTS);
        let rate = workload.is_bursty.then(|| BURSTY_LOAD / self.seconds_a_request(workload));
        Load { requests, rate: rate.and_then(|rate| format!("{rate:.1e}").parse().ok()) }
    }

    /// How long a trial of `workload` should take on the base.
    pub fn seconds(&self, workload: Workload) -> f64 {
        let Load { requests, rate } = self.load(workload);
        requests as f64 * rate.map_or(self.seconds_a_request(workload), f64::recip)
    }

    /// Concurrent requests share their decoding steps. They are taken not to share the work on prompts and features.
    fn seconds_a_request(&self, workload: Workload) -> f64 {
        let plain = self.plain.unwrap_or(MIN_SECONDS);
        let at = |axis| self.at_level(axis, workload.level(axis)).unwrap_or(plain);
        let of_features =
            workload.features.leaves().filter_map(|feature| self.with.get(&Property::Feature(feature)));
        let added: f64 =
            of_features.copied().chain([at(Axis::InputLen)]).map(|seconds| (seconds - plain).max(0.0)).sum();
        at(Axis::OutputLen) * at(Axis::Concurrency) / plain + added
    }

    /// The seconds at the nearest level that was measured, which for a length grow with it.
    fn at_level(&self, axis: Axis, level: u32) -> Option<f64> {
        let measured = self.with.iter().filter_map(|(property, &seconds)| match *property {
            Property::Level(raised, known) if raised == axis => Some((known, seconds)),
            _ => None,
        });
        let all = measured.chain(self.plain.map(|plain| (axis.range().0, plain)));
        let (known, seconds) = all.min_by_key(|(known, _)| known.abs_diff(level))?;
        Some(if axis == Axis::Concurrency { seconds } else { seconds * f64::from(level) / f64::from(known) })
    }
}
