//! How many requests to send, and when.

use std::time::Duration;

use jiff::Timestamp;
use runs::{Amount, Kind, Shard, Slos};

use super::pace::RampStrategy;
use super::parse::{self, FlagValue, Parsed};
use super::refusal::{Refusal, exclusive, require};
use super::setting::{choice, list, settings, switch, toggle, value};
use super::{BenchSpec, Feature, shard};

const DEFAULT_BATCHES: usize = 100;
const DEFAULT_WARMUP_BATCHES: usize = 30;

settings! {
    pub struct LoadSettings under "Load" {
        /// How many prompts to send; -1 is all of a file [default: 1000, or all of a shorter file]
        num_prompts: Option<usize> = value("N", num_prompts),
        /// Start requests for this long, such as 30s or 5m, in place of a count
        duration: Option<Duration> = value("DURATION", parse::duration),
        /// Requests a second [default: inf, which is all at once; a trace's own]
        request_rate: Option<Amount> = value("N|inf", parse::rate),
        /// The shape of the gaps between arrivals: 1 is Poisson, less is burstier, inf is even
        burstiness: Amount = value("N|inf", parse::any).or(Amount(1.0)),
        /// Keep at most this many requests open. For latency, this is the batch size
        max_concurrency: Option<usize> = value("N", parse::count),
        /// Send this many requests first, unmeasured, with prompts of their own [default: 0]
        num_warmups: Option<usize> = value("N", parse::count_or_zero),
        /// Give latencies and throughputs without the ramp at the start and the drain at the end
        steady_only: bool = switch(),
        /// The seed of prompts and arrivals
        seed: u64 = value("SEED", |text| parse::whole(text, 0..=u64::MAX)).or(0),
        /// Multiply a trace's times by this: 0.5 replays it twice as fast
        time_scale: Option<f64> = value("FACTOR", parse::positive),
        /// Send a trace or a log at its own times [default: on]
        self_timed: Option<bool> = toggle(),
        /// Raise the rate from request to request, in equal steps or by an equal factor
        ramp_up_strategy: Option<RampStrategy> = choice(&[("linear", RampStrategy::Linear), ("exponential", RampStrategy::Exponential)], &[]),
        /// The ramp's first rate
        ramp_up_start_rps: Option<f64> = value("N", ramp_rate),
        /// The ramp's last rate
        ramp_up_end_rps: Option<f64> = value("N", ramp_rate),
        /// How many threads send. auto adds some for a heavy load, where there are cores to spare
        client_threads: Threads = value("N|auto", threads).or(Threads::Auto),
        /// Poll instead of sleeping, which takes a whole core. auto polls when the server is on another machine
        /// and there is a core to spare
        busy_poll: BusyPoll = choice(
            &[("auto", BusyPoll::Auto), ("on", BusyPoll::On), ("off", BusyPoll::Off)],
            &[("true", BusyPoll::On), ("false", BusyPoll::Off)],
        ).or(BusyPoll::Auto),
        /// The SLOs that goodput counts against, in ms: ttft:200 tpot:50 e2el:5000
        goodput: Vec<Slo> = list("NAME:MS", slo).aliases(&["slo"]),
        /// Send every Nth request of the plan, as one of N clients, from 0. auto asks Slurm or Kubernetes
        shard: Option<Shard> = value("I/N|auto", shard::parse),
        /// Start the clock at this time, such as 2026-03-01T12:00:00Z, or in seconds since 1970
        start_at: Option<Timestamp> = value("TIME", runs::parse_start_time),
    }
}

settings! {
    /// vLLM's way to size a latency benchmark: in batches, not in requests.
    pub struct BatchSettings under "Batches" {
        /// The requests in a batch [default: 1]
        batch_size: Option<usize> = value("N", parse::count),
        /// The batches to send first, unmeasured [default: 30]
        num_iters_warmup: Option<usize> = value("N", parse::count_or_zero),
        /// The batches to measure [default: 100]
        num_iters: Option<usize> = value("N", parse::count),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum BusyPoll {
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy)]
pub enum Threads {
    Auto,
    Exactly(usize),
}

/// A limit on one latency.
#[derive(Clone, Copy)]
pub struct Slo {
    latency: &'static str,
    limit_ms: f64,
}

impl BenchSpec {
    /// The cap on open requests or, for a latency benchmark, the batch size.
    pub fn max_concurrency(&self) -> Option<usize> {
        self.load.max_concurrency.or(self.batches(1))
    }

    /// `None` leaves the number to the dataset, and 0 is all of its file.
    pub fn num_prompts(&self) -> Option<usize> {
        self.load.num_prompts.or(self.batches(DEFAULT_BATCHES))
    }

    pub fn num_warmups(&self) -> usize {
        self.load.num_warmups.or(self.batches(DEFAULT_WARMUP_BATCHES)).unwrap_or(0)
    }

    pub fn slos(&self) -> Option<Slos> {
        let limit =
            |latency| self.load.goodput.iter().rfind(|slo| slo.latency == latency).map(|slo| slo.limit_ms);
        let slos = Slos { ttft_ms: limit("ttft"), tpot_ms: limit("tpot"), e2el_ms: limit("e2el") };
        // A reply that is not streamed could miss no limit on its tokens, and so would seem to meet them all.
        (!self.load.goodput.is_empty() && !self.active_features.has(Feature::NoStreaming)).then_some(slos)
    }

    /// The requests in `count` batches, if this benchmark sends batches.
    fn batches(&self, count: usize) -> Option<usize> {
        (self.kind == Kind::Latency).then(|| self.load.max_concurrency.unwrap_or(1).saturating_mul(count))
    }
}

impl BatchSettings {
    /// Makes `spec` a latency benchmark of these batches.
    pub fn apply_to(&self, spec: BenchSpec) -> Result<BenchSpec, Refusal> {
        let mut spec = spec.with_kind(Kind::Latency);
        let load = &mut spec.load;
        exclusive(
            ("batch_size", self.batch_size.is_some()),
            ("max_concurrency", load.max_concurrency.is_some()),
        )?;
        exclusive(("num_iters", self.num_iters.is_some()), ("num_prompts", load.num_prompts.is_some()))?;
        exclusive(
            ("num_iters_warmup", self.num_iters_warmup.is_some()),
            ("num_warmups", load.num_warmups.is_some()),
        )?;
        load.max_concurrency = load.max_concurrency.or(self.batch_size);
        let requests =
            |batches: Option<usize>| Some(load.max_concurrency.unwrap_or(1).saturating_mul(batches?));
        load.num_prompts = load.num_prompts.or(requests(self.num_iters));
        load.num_warmups = load.num_warmups.or(requests(self.num_iters_warmup));
        let total = spec.num_prompts().unwrap_or(0).saturating_add(spec.num_warmups());
        let advice = "there are too many requests; lower --batch-size or --num-iters";
        require(total <= parse::MAX_REQUESTS as usize, "num_iters", advice)?;
        Ok(spec)
    }
}

fn ramp_rate(text: &str) -> Parsed<f64> {
    parse::rate(text)
        .ok()
        .and_then(Amount::finite)
        .ok_or_else(|| "give a rate above 0, up to a million".into())
}

fn threads(text: &str) -> Parsed<Threads> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Threads::Auto);
    }
    parse::whole(text, 1..=256).map(Threads::Exactly).map_err(|advice| advice + ", or auto")
}

impl FlagValue for Threads {
    fn to_text(&self) -> String {
        if let Self::Exactly(count) = self { count.to_string() } else { "auto".into() }
    }
}

/// vLLM takes both 0 and -1 to mean all of a file.
fn num_prompts(text: &str) -> Parsed<usize> {
    if ["0", "-1"].contains(&text.trim()) { Ok(0) } else { parse::count(text) }
}

/// Reads `ttft:200`, or `ttft=200` and `ttft_ms=200` as a suite's table gives them.
fn slo(text: &str) -> Parsed<Slo> {
    let slo = parse::split(text, &[':', '=']).and_then(|(name, limit)| {
        let is_named = |latency: &&str| name.trim_end_matches("_ms").eq_ignore_ascii_case(latency);
        let latency = ["ttft", "tpot", "e2el"].into_iter().find(is_named)?;
        Some(Slo { latency, limit_ms: parse::positive(&limit).ok()? })
    });
    slo.ok_or_else(|| "write ttft:MS, tpot:MS or e2el:MS, such as ttft:200".into())
}

impl FlagValue for Slo {
    fn to_text(&self) -> String {
        format!("{}:{}", self.latency, self.limit_ms)
    }
}
