//! How many requests to send, and when.

use datasets::Count;
use jiff::Timestamp;
use runs::{Amount, Kind, Shard, Slos};

use super::parse::{self, FlagValue, Parsed};
use super::refusal::{Refusal, exclusive, require};
use super::setting::{choice, list, settings, value};
use super::{BenchSpec, shard};

const DEFAULT_BATCHES: usize = 100;
const DEFAULT_WARMUP_BATCHES: usize = 30;

settings! {
    pub struct LoadSettings under "Load" {
        /// How many prompts to send; -1 is all of a file [default: 1000, or all of a shorter file]
        num_prompts: Option<usize> = value("N", num_prompts),
        /// Requests a second [default: inf, which is all at once; a trace's own]
        request_rate: Option<Amount> = value("N|inf", parse::rate),
        /// The shape of the gaps between arrivals: 1 is Poisson, less is burstier, inf is even
        burstiness: Amount = value("N|inf", parse::any).or(Amount(1.0)),
        /// Keep at most this many requests open. For latency, this is the batch size
        max_concurrency: Option<usize> = value("N", parse::count),
        /// Send this many requests first, unmeasured, with prompts of their own [default: 0]
        num_warmups: Option<usize> = value("N", parse::count_or_zero),
        /// The seed of prompts and arrivals
        seed: u64 = value("SEED", |text| parse::whole(text, 0..=u64::MAX)).or(0),
        /// Multiply a trace's times by this: 0.5 replays it twice as fast
        time_scale: Option<f64> = value("FACTOR", parse::positive),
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

    pub fn prompt_count(&self) -> Count {
        match self.num_prompts() {
            None => Count::Default,
            Some(0) => Count::All,
            Some(count) => Count::Exactly(count),
        }
    }

    pub fn num_warmups(&self) -> usize {
        self.load.num_warmups.or(self.batches(DEFAULT_WARMUP_BATCHES)).unwrap_or(0)
    }

    pub fn slos(&self) -> Option<Slos> {
        let limit =
            |latency| self.load.goodput.iter().rfind(|slo| slo.latency == latency).map(|slo| slo.limit_ms);
        let slos = Slos { ttft_ms: limit("ttft"), tpot_ms: limit("tpot"), e2el_ms: limit("e2el") };
        (!self.load.goodput.is_empty()).then_some(slos)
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
