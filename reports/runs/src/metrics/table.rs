//! The metric table. A new metric is one constant here, listed in [`TOTALS`] or [`LATENCIES`].
//!
//! By default it is stored, printed, exported and, if it has a better direction, compared.
#![allow(missing_docs, reason = "each entry holds its own title")]

use std::time::Duration;

use super::Better::{Higher, Lower};
use super::Role::{Gated, OnRequest};
use super::Statistic::{Mean, Median};
use super::entry::{latency, total};
use super::{Latency, Metric, Printed, Slack, Source, Total};
use crate::sample::Sample;
use crate::{Kind, Record, ReplyFault};

/// The figures about a whole run, in the order that a summary prints them.
pub const TOTALS: &[Total] = &[
    COMPLETED,
    FAILED,
    FAILURE_RATE,
    BAD_REPLY_RATE,
    EMPTY_REPLIES,
    CUT_REPLIES,
    LOOPING_REPLIES,
    GARBLED_REPLIES,
    USAGE_MISMATCHES,
    REPLY_AGREEMENT,
    DURATION,
    INPUT_TOKENS,
    CACHED_TOKENS,
    OUTPUT_TOKENS,
    REQUEST_THROUGHPUT,
    GOODPUT,
    SLO_ATTAINMENT,
    INTENDED_SLO_ATTAINMENT,
    OUTPUT_THROUGHPUT,
    TOTAL_THROUGHPUT,
    PEAK_CONCURRENCY,
    PREFIX_CACHE_HIT_RATE,
    SPEC_ACCEPTANCE_RATE,
    ENERGY,
    COST,
    SERVER_CPU,
    DUET_LATENCY,
    PEAK_MEMORY,
    PEAK_GPU_MEMORY,
    MEMORY_GROWTH,
    STARTUP,
    AVG_LATENCY,
    CAPACITY,
    CAPACITY_UPPER_BOUND,
    CONCURRENCY_CAPACITY,
    REPLICAS,
    COST_PER_HOUR,
];

/// The latencies, in the order that a summary prints them.
pub const LATENCIES: &[Latency] = &[
    BATCH,
    TTFT,
    TTFAT,
    TPOT,
    ITL,
    E2EL,
    SESSION,
    INTENDED_TTFT,
    INTENDED_E2EL,
    TTFT_PER_TOKEN,
    CONNECT,
    SEND_LAG,
    CLIENT_LAG,
];

/// The shares of requests or tokens, which comparisons judge by counting and not by the noise between runs.
pub const COUNTED: [Total; 3] = [FAILURE_RATE, BAD_REPLY_RATE, REPLY_AGREEMENT];

/// The totals that each class of traffic has, beside its gated latencies.
pub const CLASS_TOTALS: [Total; 5] = [COMPLETED, FAILED, INPUT_TOKENS, OUTPUT_TOKENS, SLO_ATTAINMENT];

/// The gated metrics mostly measure three things: the first token, the later ones, and throughput. The first
/// metric of each list that both sides have decides whether a comparison is `unchanged`.
pub fn deciding() -> [Vec<Metric>; 3] {
    let totals = [AVG_LATENCY, OUTPUT_THROUGHPUT, TOTAL_THROUGHPUT, REQUEST_THROUGHPUT];
    [
        vec![TTFT.median(), TTFT.metric(Mean)],
        vec![TPOT.median(), TPOT.metric(Mean), ITL.median()],
        totals.map(Total::metric).into_iter().chain([E2EL.median()]).collect(),
    ]
}

pub const COMPLETED: Total =
    total("completed", "Successful requests", "", None, |sums, _| Some(sums.completed as f64));
pub const FAILED: Total = Total {
    role: OnRequest,
    ..total("failed", "Failed requests", "", Some(Lower), |sums, _| Some(sums.failed()))
};
pub const FAILURE_RATE: Total = Total {
    role: Gated,
    printed_at_zero: false,
    ..total("failure_rate", "Failure rate", "%", Some(Lower), |sums, _| sums.percent_of_ended(sums.failed()))
};
pub const BAD_REPLY_RATE: Total = Total {
    role: Gated,
    printed_at_zero: false,
    ..total("bad_reply_rate", "Bad reply rate", "%", Some(Lower), |sums, _| {
        percent([sums.bad_replies.values().sum::<usize>() as f64, sums.completed as f64])
    })
};
pub const EMPTY_REPLIES: Total = Total {
    printed_at_zero: false,
    ..total("empty_replies", "Empty replies", "", None, |sums, _| sums.replies_with(ReplyFault::Empty))
};
pub const CUT_REPLIES: Total = Total {
    printed_at_zero: false,
    ..total("cut_replies", "Cut replies", "", None, |sums, _| sums.replies_with(ReplyFault::Cut))
};
pub const LOOPING_REPLIES: Total = Total {
    printed_at_zero: false,
    ..total("looping_replies", "Looping replies", "", None, |sums, _| sums.replies_with(ReplyFault::Looping))
};
pub const GARBLED_REPLIES: Total = Total {
    printed_at_zero: false,
    ..total("garbled_replies", "Garbled replies", "", None, |sums, _| sums.replies_with(ReplyFault::Garbled))
};
pub const USAGE_MISMATCHES: Total = Total {
    printed_at_zero: false,
    ..total("usage_mismatches", "Usage mismatches", "", None, |sums, _| {
        sums.replies_with(ReplyFault::UsageMismatch)
    })
};
pub const REPLY_AGREEMENT: Total = Total {
    role: Gated,
    ..total("reply_agreement", "Reply agreement", "", Some(Higher), |_, run| run.reply_check?.agreement())
};
pub const DURATION: Total = total("duration", "Benchmark duration", "s", None, |sums, _| sums.duration());
pub const INPUT_TOKENS: Total =
    total("total_input_tokens", "Total input tokens", "", None, |sums, _| Some(sums.input_tokens as f64));
pub const CACHED_TOKENS: Total = Total {
    printed_at_zero: false,
    ..total("total_cached_tokens", "Cached input tokens", "", None, |sums, _| {
        Some(sums.cached_tokens? as f64)
    })
};
pub const OUTPUT_TOKENS: Total =
    total("total_output_tokens", "Total generated tokens", "", None, |sums, _| {
        sums.generates().then_some(sums.output_tokens as f64)
    });
pub const REQUEST_THROUGHPUT: Total = Total {
    role: Gated,
    // A fixed batch's throughput only repeats its latency.
    compared_if: |runs| runs.kind != Kind::Latency,
    ..total("request_throughput", "Request throughput", "req/s", Some(Higher), |sums, _| {
        sums.per_second(sums.completed as f64)
    })
};
pub const GOODPUT: Total = Total {
    role: Gated,
    compared_if: |runs| runs.same_slos,
    ..total("request_goodput", "Request goodput", "req/s", Some(Higher), |sums, _| {
        sums.per_second(sums.within_slos()?)
    })
};
pub const SLO_ATTAINMENT: Total = Total {
    role: OnRequest,
    ..total("slo_attainment", "Requests within SLOs", "%", Some(Higher), |sums, _| {
        sums.percent_of_ended(sums.within_slos()?)
    })
};
pub const INTENDED_SLO_ATTAINMENT: Total = Total {
    role: OnRequest,
    ..total("intended_slo_attainment", "Within SLOs, from intended time", "%", Some(Higher), |sums, _| {
        sums.percent_of_ended(sums.within_slos_from_intended_time()?)
    })
};
pub const OUTPUT_THROUGHPUT: Total = Total {
    role: Gated,
    compared_if: |runs| runs.kind != Kind::Latency,
    ..total("output_throughput", "Output token throughput", "tok/s", Some(Higher), |sums, _| {
        sums.per_second(sums.trusted_output_tokens().filter(|_| sums.generates())?)
    })
};
pub const TOTAL_THROUGHPUT: Total = Total {
    role: Gated,
    compared_if: |runs| {
        runs.kind == Kind::Throughput || (runs.kind == Kind::Serving && !(runs.all_have)(OUTPUT_THROUGHPUT))
    },
    ..total("total_token_throughput", "Total token throughput", "tok/s", Some(Higher), |sums, _| {
        sums.per_second(sums.input_tokens as f64 + sums.trusted_output_tokens()?)
    })
};
pub const PEAK_CONCURRENCY: Total =
    total("max_concurrent_requests", "Peak concurrent requests", "", None, |sums, _| sums.concurrency.peak());
pub const PREFIX_CACHE_HIT_RATE: Total = Total {
    compared_if: |runs| runs.kind == Kind::Serving && (runs.all_have)(PREFIX_CACHE_HIT_RATE),
    printed_at_zero: false,
    // The replies' own counts come first, since a server's counters have other clients' requests in them too.
    ..total("prefix_cache_hit_rate", "Prefix cache hit rate", "%", Some(Higher), |sums, run| {
        percent(
            sums.cached_tokens
                .map(|cached| [cached as f64, sums.input_tokens as f64])
                .or(run.server_totals.prefix_cache)?,
        )
    })
};
pub const SPEC_ACCEPTANCE_RATE: Total =
    total("spec_acceptance_rate", "Draft tokens accepted", "%", Some(Higher), |_, run| {
        percent(run.server_totals.speculation?)
    });
pub const ENERGY: Total =
    total("joules_per_output_token", "GPU energy per output token", "J", Some(Lower), |sums, run| {
        sums.per_output_token(run.server_totals.gpu_watts?)
    });
pub const COST: Total =
    total("cost_per_million_output_tokens", "Cost of 1M output tokens", "price", Some(Lower), |sums, run| {
        sums.per_output_token(1e6 * run.price_per_hour? / 3600.0)
    });
pub const SERVER_CPU: Total = Total {
    role: Gated,
    compared_if: |runs| runs.same_usage_source,
    // A server's CPU time varies with the speed of a shared core, and with how long its threads spin.
    slack: Some(Slack { percent: 25.0, amount: 5.0 }),
    ..total("server_cpu_ms_per_request", "Server CPU per request", "ms", Some(Lower), |_, run| {
        run.usage?.cpu_ms_per_request
    })
};
pub const DUET_LATENCY: Total = Total {
    role: Gated,
    // The kernel does not share out the cores quite evenly.
    slack: Some(Slack { percent: 5.0, amount: 0.0 }),
    ..total("duet_latency_ms", "Latency in the duet", "ms", Some(Lower), |_, run| run.duet?.latency_ms)
};
pub const PEAK_MEMORY: Total = Total {
    role: Gated,
    compared_if: |runs| runs.same_usage_source,
    slack: Some(MEMORY_SLACK),
    ..total("peak_memory_mb", "Peak memory", "MB", Some(Lower), |_, run| run.usage?.peak_memory_mb)
};
pub const PEAK_GPU_MEMORY: Total = Total {
    role: Gated,
    slack: Some(MEMORY_SLACK),
    ..total("peak_gpu_memory_mb", "Peak GPU memory", "MB", Some(Lower), |_, run| {
        run.usage?.peak_gpu_memory_mb
    })
};
pub const MEMORY_GROWTH: Total = Total {
    role: Gated,
    compared_if: |runs| runs.same_usage_source,
    slack: Some(Slack { percent: 50.0, amount: 1.0 }),
    ..total("memory_growth_kb_per_request", "Memory growth per request", "KB", Some(Lower), |_, run| {
        run.usage?.growth.as_ref()?.kind.leak_kb_per_request()
    })
};
/// An allocator's peak depends on how the requests happen to overlap.
const MEMORY_SLACK: Slack = Slack { percent: 25.0, amount: 50.0 };
pub const STARTUP: Total = Total {
    role: Gated,
    // Starts vary with the disk's cache, and are timed by polling.
    slack: Some(Slack { percent: 25.0, amount: 0.25 }),
    compared_if: |runs| (runs.all_have)(STARTUP),
    ..total("startup_s", "Start-up time", "s", Some(Lower), |_, run| run.startup_s)
};
pub const AVG_LATENCY: Total = Total {
    role: Gated,
    only: Some(Kind::Latency),
    mean_of: Some(BATCH),
    ..total("avg_latency", "Avg latency", "s", Some(Lower), |_, run| {
        Sample::new(run.batch_latencies().iter().map(Duration::as_secs_f64)).map(|batches| batches.mean())
    })
};
// A search gives these five, so no formula does.
pub const CAPACITY: Total = Total {
    role: Gated,
    only: Some(Kind::Capacity),
    ..total("capacity", "Capacity", "req/s", Some(Higher), |_, _| None)
};
pub const CAPACITY_UPPER_BOUND: Total = Total {
    only: Some(Kind::Capacity),
    ..total("capacity_upper_bound", "Lowest rate that missed the SLOs", "req/s", None, |_, _| None)
};
pub const CONCURRENCY_CAPACITY: Total = Total {
    role: Gated,
    only: Some(Kind::Capacity),
    ..total("concurrency_capacity", "Concurrency within SLOs", "users", Some(Higher), |_, _| None)
};
pub const REPLICAS: Total = Total {
    only: Some(Kind::Capacity),
    compared_if: |runs| runs.same_target_rate,
    ..total("replicas", "Replicas", "", Some(Lower), |_, _| None)
};
pub const COST_PER_HOUR: Total = Total {
    only: Some(Kind::Capacity),
    compared_if: |runs| runs.same_target_rate,
    ..total("cost_per_hour", "Cost of the replicas for an hour", "price", Some(Lower), |_, _| None)
};

pub const BATCH: Latency = Latency {
    role: Gated,
    only: Some(Kind::Latency),
    averages: &[],
    ..latency("batch", "batch latency", "Batch Latency", Source::Run(|run| run.batch_latencies()))
};
pub const TTFT: Latency = Latency {
    role: Gated,
    averages: &[Median, Mean],
    ..latency("ttft", "TTFT", "Time to First Token", Source::Request(Record::ttft))
};
pub const TTFAT: Latency = Latency {
    role: OnRequest,
    ..latency(
        "ttfat",
        "TTFAT",
        "Time to First Answer Token",
        Source::Request(|record| record.first_answer.filter(|_| record.completed())),
    )
};
pub const TPOT: Latency = Latency {
    role: Gated,
    averages: &[Median, Mean],
    ..latency("tpot", "TPOT", "Time per Output Token (excl. 1st token)", Source::Request(Record::tpot))
};
pub const ITL: Latency =
    Latency { role: Gated, ..latency("itl", "ITL", "Inter-token Latency", Source::Gaps) };
pub const E2EL: Latency =
    Latency { role: Gated, ..latency("e2el", "E2EL", "End-to-end Latency", Source::Request(Record::e2el)) };
pub const SESSION: Latency = Latency {
    role: Gated,
    ..latency(
        "session",
        "session time",
        "Whole Sessions, with Tool Time",
        Source::Run(|run| run.session_latencies()),
    )
};
pub const INTENDED_TTFT: Latency = latency(
    "intended_ttft",
    "TTFT from intended time",
    "Time to First Token, from the Intended Time",
    Source::Request(|record| Some(record.send_lag() + record.ttft()?)),
)
.diagnostic(Printed::IfSentLate);
pub const INTENDED_E2EL: Latency = latency(
    "intended_e2el",
    "E2EL from intended time",
    "End-to-end Latency, from the Intended Time",
    Source::Request(|record| Some(record.send_lag() + record.e2el()?)),
)
.diagnostic(Printed::IfSentLate);
pub const TTFT_PER_TOKEN: Latency = latency(
    "ttft_per_token",
    "TTFT per prompt token",
    "Time to First Token, per Prompt Token",
    Source::Request(|record| record.ttft()?.checked_div(record.tokens.input)),
)
.diagnostic(Printed::Never);
pub const CONNECT: Latency =
    latency("connect", "connect time", "Opening a Connection", Source::Request(|record| record.connect))
        .diagnostic(Printed::Never);
pub const SEND_LAG: Latency =
    latency("send_lag", "send lag", "Send Lag", Source::Request(|record| Some(record.send_lag())))
        .diagnostic(Printed::Never);
pub const CLIENT_LAG: Latency =
    latency("client_lag", "client lag", "Client Lag", Source::Request(|record| Some(record.client_lag())))
        .diagnostic(Printed::Never);

fn percent([part, whole]: [f64; 2]) -> Option<f64> {
    (whole > 0.0).then(|| (100.0 * part / whole).min(100.0))
}
