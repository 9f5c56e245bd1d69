//! How much to send, and when.

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use runs::{Amount, Shard, Slos};

use super::{parse, shard};

#[derive(Args, Clone)]
pub struct LoadFlags {
    /// How many prompts to send [default: 1000, or all of a shorter file]
    #[arg(long, value_name = "N", value_parser = parse::count)]
    pub num_prompts: Option<usize>,
    /// Requests a second [default: inf, which is all at once; a trace's own]
    #[arg(long, value_name = "N|inf")]
    pub request_rate: Option<Amount>,
    /// The shape of the gaps between arrivals: 1 is Poisson, less is burstier, inf is even
    #[arg(long, value_name = "N|inf", default_value = "1")]
    pub burstiness: Amount,
    /// Keep at most this many requests open
    #[arg(long, value_name = "N", value_parser = parse::count)]
    pub max_concurrency: Option<usize>,
    /// Send this many requests first, unmeasured, with prompts of their own
    #[arg(long, value_name = "N", default_value = "0", value_parser = parse::count_or_zero)]
    pub num_warmups: usize,
    /// The seed of prompts and arrivals
    #[arg(long, default_value = "0")]
    pub seed: u64,
    /// Multiply a trace's times by this: 0.5 replays it twice as fast
    #[arg(long, value_name = "FACTOR", value_parser = parse::positive, conflicts_with = "request_rate")]
    pub time_scale: Option<f64>,
    /// Poll instead of sleeping, which takes a whole core
    #[arg(long, default_value = "auto")]
    pub busy_poll: BusyPoll,
    /// The SLOs that goodput counts against, in ms: ttft:200 tpot:50 e2el:5000
    #[arg(long, value_name = "NAME:MS", num_args = 1.., value_delimiter = ',', value_parser = slo)]
    goodput: Vec<Slos>,
    /// Send every Nth request of the plan, as one of N clients, from 0. auto asks Slurm or Kubernetes
    #[arg(long, value_name = "I/N|auto", value_parser = shard::parse)]
    pub shard: Option<Shard>,
    /// Start the clock at this time, such as 2026-03-01T12:00:00Z, or in seconds since 1970
    #[arg(long, value_name = "TIME", value_parser = reports::cli::start_time)]
    pub start_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum BusyPoll {
    /// When the server is on another machine and there is a core to spare
    Auto,
    On,
    Off,
}

impl LoadFlags {
    pub fn slos(&self) -> Option<Slos> {
        self.goodput.iter().copied().reduce(|earlier, later| Slos {
            ttft_ms: later.ttft_ms.or(earlier.ttft_ms),
            tpot_ms: later.tpot_ms.or(earlier.tpot_ms),
            e2el_ms: later.e2el_ms.or(earlier.e2el_ms),
        })
    }
}

fn slo(text: &str) -> Result<Slos, &'static str> {
    let (name, limit) = text.split_once(':').unwrap_or_default();
    let none = Slos::default();
    match (name.to_lowercase().as_str(), parse::positive(limit).ok()) {
        ("ttft", ttft_ms @ Some(_)) => Ok(Slos { ttft_ms, ..none }),
        ("tpot", tpot_ms @ Some(_)) => Ok(Slos { tpot_ms, ..none }),
        ("e2el", e2el_ms @ Some(_)) => Ok(Slos { e2el_ms, ..none }),
        _ => Err("write ttft:MS, tpot:MS or e2el:MS, such as ttft:200"),
    }
}
