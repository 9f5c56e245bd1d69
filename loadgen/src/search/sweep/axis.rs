//! The axis of a sweep, and the spec at each of its points.

use std::path::PathBuf;
use std::time::Duration;

use runs::Amount;
use serde::{Deserialize, Serialize};

use crate::spec::setting::{list, settings, switch, value};
use crate::spec::{BenchSpec, Refusal, exclusive, parse, require};

/// With no --num-prompts, each rate is offered for about this long.
const SECONDS_PER_RATE: f64 = 30.0;
/// With no --num-prompts, a concurrency gets this many requests for each of its slots.
const REQUESTS_PER_SLOT: usize = 10;
const MIN_REQUESTS: usize = 30;
/// The run that confirms a capacity is this many times as long as the others, and has room for this many misses.
const LONG_RUN_FACTOR: usize = 4;
const MISSES_ALLOWED: f64 = 10.0;
const MAX_REQUESTS_FOR_MISSES: f64 = 10_000.0;
const IDLE_REQUESTS: usize = 3;

settings! {
    pub struct SweepSettings under "Sweep" {
        /// The rates to try
        request_rates: Vec<Amount> = list("N,N", parse::rate),
        /// The concurrency caps to try
        concurrencies: Vec<usize> = list("N,N", parse::count).aliases(&["max_concurrencies"]),
        /// The reply lengths to try
        output_lens: Vec<u32> = list("N,N", parse::tokens),
        /// The values of --random-output-cap to try, such as 32,128,512,1536
        output_caps: Vec<u32> = list("N,N", parse::tokens),
        /// Search for the highest rate that meets --goodput, starting from --request-rate
        find_capacity: bool = switch(),
        /// Search for the most users at once that meet --goodput, starting from --max-concurrency
        find_concurrency: bool = switch(),
        /// With --find-capacity, count the replicas that serve so many requests a second. --price-per-hour adds their cost
        target_rate: Option<f64> = value("N", parse::positive),
        /// The share of requests that must meet the SLOs for a load to pass
        slo_attainment: f64 = value("PERCENT", parse::percent).or(95.0),
        /// Go on past saturation
        keep_going: bool = switch(),
        /// Where to write the table [default: sweep-TIME.csv]
        csv: Option<PathBuf> = value("FILE", parse::path),
    }
}

/// One value on an axis.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    Rate(Amount),
    Concurrency(usize),
    OutputLen(u32),
    OutputCap(u32),
    /// A rate with at least so many requests, to confirm a capacity.
    LongRun(Amount, usize),
    /// A few requests, one at a time.
    Idle,
}

impl SweepSettings {
    /// Refuses a sweep that has not exactly one axis, or whose axis is also fixed in `spec`.
    pub fn check(&self, spec: &BenchSpec) -> Result<(), Refusal> {
        let BenchSpec { load, data, .. } = spec;
        let rates = ("request_rates", !self.request_rates.is_empty());
        let concurrencies = ("concurrencies", !self.concurrencies.is_empty());
        let lens = ("output_lens", !self.output_lens.is_empty());
        let caps = ("output_caps", !self.output_caps.is_empty());
        let capacity = ("find_capacity", self.find_capacity);
        let users = ("find_concurrency", self.find_concurrency);
        let given: Vec<_> =
            [rates, concurrencies, lens, caps, capacity, users].into_iter().filter(|axis| axis.1).collect();
        let advice = "a sweep needs --request-rates, --concurrencies, --output-lens, --output-caps, --find-capacity or --find-concurrency";
        require(!given.is_empty(), "kind", advice)?;
        given[1..].iter().try_for_each(|&other| exclusive(other, given[0]))?;
        exclusive(rates, ("request_rate", load.request_rate.is_some()))?;
        exclusive(concurrencies, ("max_concurrency", load.max_concurrency.is_some()))?;
        exclusive(lens, ("output_len", data.output_len.is_some()))?;
        exclusive(caps, ("random_output_cap", data.random_output_cap.is_some()))?;
        for axis in [rates, capacity] {
            exclusive(axis, ("time_scale", load.time_scale.is_some()))?;
        }
        exclusive(users, ("request_rate", load.request_rate.is_some()))?;
        let advice = "a search needs SLOs to meet; give them with --goodput";
        require(!self.searches() || spec.slos().is_some(), given[0].0, advice)?;
        let advice = "--target-rate counts replicas from a capacity; add --find-capacity";
        require(self.target_rate.is_none() || self.find_capacity, "target_rate", advice)?;
        if self.find_capacity {
            let advice = "--find-capacity starts from --request-rate, which cannot be inf";
            require(first_rate(spec).is_finite(), "request_rate", advice)?;
        }
        spec.check_unsharded("a sweep")
    }

    /// Whether it searches for a capacity, in requests a second or in users.
    pub fn searches(&self) -> bool {
        self.find_capacity || self.find_concurrency
    }

    /// The load that fills a server of this `capacity`.
    pub fn at_capacity(&self, capacity: f64) -> Point {
        if self.find_concurrency {
            Point::Concurrency((capacity as usize).max(1))
        } else {
            self.long_run(capacity)
        }
    }

    /// The long run at `rate`. It has enough requests to show the share that must meet the SLOs.
    pub fn long_run(&self, rate: f64) -> Point {
        let requests = 100.0 * MISSES_ALLOWED / (100.0 - self.slo_attainment);
        Point::LongRun(Amount(rate), requests.min(MAX_REQUESTS_FOR_MISSES).round() as usize)
    }

    /// The points in rising order. A search for the capacity knows only its first.
    pub fn points(&self, spec: &BenchSpec) -> Vec<Point> {
        let mut points: Vec<_> = (self.request_rates.iter().copied().map(Point::Rate))
            .chain(self.concurrencies.iter().copied().map(Point::Concurrency))
            .chain(self.output_lens.iter().copied().map(Point::OutputLen))
            .chain(self.output_caps.iter().copied().map(Point::OutputCap))
            .chain(self.find_capacity.then(|| Point::Rate(Amount(first_rate(spec)))))
            .chain(self.find_concurrency.then(|| Point::Concurrency(spec.load.max_concurrency.unwrap_or(1))))
            .collect();
        points.sort_by(|a, b| a.partial_cmp(b).expect("amounts are numbers"));
        points.dedup();
        points
    }
}

/// The rate that a search for the capacity starts from.
pub fn first_rate(spec: &BenchSpec) -> f64 {
    spec.load.request_rate.map_or(1.0, |rate| rate.0)
}

/// The least time that one run of `spec` takes: that in which its requests arrive.
pub fn least_time(spec: &BenchSpec) -> Duration {
    let rate = spec.load.request_rate.and_then(Amount::finite);
    let by_rate = spec.load.num_prompts.zip(rate).map(|(count, rate)| count as f64 / rate);
    spec.load.duration.unwrap_or(Duration::from_secs_f64(by_rate.unwrap_or(0.0)))
}

impl Point {
    pub fn apply_to(self, spec: &BenchSpec) -> BenchSpec {
        let mut spec = spec.clone();
        let load = &mut spec.load;
        match self {
            Self::Rate(rate) | Self::LongRun(rate, _) => load.request_rate = Some(rate),
            Self::Idle => {
                load.request_rate = Some(Amount::INFINITE);
                load.max_concurrency = Some(1);
                load.num_prompts = Some(IDLE_REQUESTS);
                load.duration = None;
                // A cold server's first request must not settle it.
                load.num_warmups = load.num_warmups.max(Some(1));
            }
            Self::Concurrency(cap) => load.max_concurrency = Some(cap),
            Self::OutputLen(tokens) => spec.data.output_len = Some(tokens),
            Self::OutputCap(tokens) => spec.data.random_output_cap = Some(tokens),
        }
        let rate = load.request_rate.and_then(Amount::finite);
        let by_rate = rate.map(|rate| (rate * SECONDS_PER_RATE).min(1e6) as usize);
        let by_cap = load.max_concurrency.map(|cap| cap * REQUESTS_PER_SLOT);
        if load.num_prompts.is_none() && load.duration.is_none() {
            load.num_prompts = by_rate.or(by_cap).map(|count| count.max(MIN_REQUESTS));
        }
        if let Self::LongRun(rate, least) = self {
            let by_duration =
                load.duration.take().map(|time| (time.as_secs_f64() * rate.0).min(1e6) as usize);
            load.num_prompts = load.num_prompts.or(by_duration);
            load.num_prompts = load.num_prompts.map(|count| least.max(LONG_RUN_FACTOR * count));
        }
        spec
    }
}
