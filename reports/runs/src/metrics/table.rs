//! The metric table, in the order that a summary prints it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Better::{self, Higher, Lower};
use super::Measured;
use crate::sample::Sample;
use crate::{Kind, Record};

/// One figure about a whole run.
pub struct Total {
    pub name: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub better: Option<Better>,
    /// The only kind of run that has it.
    pub only: Option<Kind>,
    pub formula: fn(&Measured) -> Option<f64>,
}

/// A latency, which gives the metrics `{mean,median,std,pNN}_{key}_ms`.
pub struct Latency {
    pub key: &'static str,
    pub title: &'static str,
    pub heading: &'static str,
    /// The only kind of run that has it.
    pub only: Option<Kind>,
    pub source: Source,
}

pub enum Source {
    Request(fn(&Record) -> Option<Duration>),
    Run(fn(&Measured) -> Vec<Duration>),
    Gaps,
}

const fn total(
    name: &'static str,
    title: &'static str,
    unit: &'static str,
    better: Option<Better>,
    formula: fn(&Measured) -> Option<f64>,
) -> Total {
    Total { name, title, unit, better, only: None, formula }
}

const fn latency(key: &'static str, title: &'static str, heading: &'static str, source: Source) -> Latency {
    Latency { key, title, heading, only: None, source }
}

pub const TOTALS: &[Total] = &[
    total("completed", "Successful requests", "", None, |run| Some(run.count(Record::completed))),
    total("failed", "Failed requests", "", Some(Lower), |run| Some(run.failed())),
    total("failure_rate", "Failure rate", "%", Some(Lower), |run| {
        ratio(100.0 * run.failed(), run.failed() + run.count(Record::completed))
    }),
    total("empty_replies", "Empty replies", "", None, |run| {
        Some(run.count(|record| record.completed() && record.chunks.is_empty()))
    }),
    total("duration", "Benchmark duration", "s", None, |run| run.duration()),
    total("total_input_tokens", "Total input tokens", "", None, |run| Some(run.input_tokens())),
    total("total_cached_tokens", "Cached input tokens", "", None, |run| {
        run.completed().filter_map(|record| record.tokens.cached).map(f64::from).reduce(|a, b| a + b)
    }),
    total("total_output_tokens", "Total generated tokens", "", None, |run| Some(run.output_tokens())),
    total("request_throughput", "Request throughput", "req/s", Some(Higher), |run| {
        run.per_second(run.count(Record::completed))
    }),
    total("request_goodput", "Request goodput", "req/s", Some(Higher), |run| run.per_second(run.good()?)),
    total("slo_attainment", "Requests within SLOs", "%", Some(Higher), |run| {
        ratio(100.0 * run.good()?, run.failed() + run.count(Record::completed))
    }),
    total("output_throughput", "Output token throughput", "tok/s", Some(Higher), |run| {
        run.per_second(run.output_tokens())
    }),
    total("total_token_throughput", "Total token throughput", "tok/s", Some(Higher), |run| {
        run.per_second(run.input_tokens() + run.output_tokens())
    }),
    total("max_concurrent_requests", "Peak concurrent requests", "", None, |run| run.peak_concurrency()),
    Total {
        only: Some(Kind::Latency),
        ..total("avg_latency", "Avg latency", "s", Some(Lower), |run| {
            Sample::new(run.batch_latencies().iter().map(Duration::as_secs_f64)).map(|batches| batches.mean())
        })
    },
];

pub const LATENCIES: &[Latency] = &[
    Latency {
        only: Some(Kind::Latency),
        ..latency("batch", "batch latency", "Batch Latency", Source::Run(|run| run.batch_latencies()))
    },
    latency("ttft", "TTFT", "Time to First Token", Source::Request(Record::ttft)),
    latency(
        "ttfat",
        "TTFAT",
        "Time to First Answer Token",
        Source::Request(|record| record.first_answer.filter(|_| record.completed())),
    ),
    latency("tpot", "TPOT", "Time per Output Token (excl. 1st token)", Source::Request(Record::tpot)),
    latency("itl", "ITL", "Inter-token Latency", Source::Gaps),
    latency("e2el", "E2EL", "End-to-end Latency", Source::Request(Record::e2el)),
    latency(
        "intended_ttft",
        "TTFT from intended time",
        "Time to First Token, from the Intended Time",
        Source::Request(|record| Some(record.send_lag() + record.ttft()?)),
    ),
    latency(
        "intended_e2el",
        "E2EL from intended time",
        "End-to-end Latency, from the Intended Time",
        Source::Request(|record| Some(record.send_lag() + record.e2el()?)),
    ),
    latency(
        "ttft_per_token",
        "TTFT per prompt token",
        "Time to First Token, per Prompt Token",
        Source::Request(|record| record.ttft()?.checked_div(record.tokens.input)),
    ),
    latency("connect", "connect time", "Opening a Connection", Source::Request(|record| record.connect)),
    latency("send_lag", "send lag", "Send Lag", Source::Request(|record| Some(record.send_lag()))),
    latency("client_lag", "client lag", "Client Lag", Source::Request(|record| Some(record.client_lag()))),
];

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

impl Measured<'_> {
    fn completed(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.completed())
    }

    fn count(&self, test: impl Fn(&Record) -> bool) -> f64 {
        self.records.iter().filter(|record| test(record)).count() as f64
    }

    fn failed(&self) -> f64 {
        self.count(|record| record.failure().is_some())
    }

    fn good(&self) -> Option<f64> {
        self.slos.map(|slos| self.count(|record| slos.met_by(record)))
    }

    fn input_tokens(&self) -> f64 {
        self.completed().map(|record| u64::from(record.tokens.input)).sum::<u64>() as f64
    }

    fn output_tokens(&self) -> f64 {
        self.completed().map(|record| u64::from(record.tokens.output)).sum::<u64>() as f64
    }

    /// From the start of the run to the end of its last request, so it includes the drain.
    fn duration(&self) -> Option<f64> {
        self.records.iter().map(Record::ended).max().map(|end| end.as_secs_f64())
    }

    fn per_second(&self, amount: f64) -> Option<f64> {
        ratio(amount, self.duration()?)
    }

    fn peak_concurrency(&self) -> Option<f64> {
        // An end sorts before a start at the same instant, so back-to-back requests do not overlap.
        let mut changes: Vec<_> =
            self.records.iter().flat_map(|record| [(record.sent, 1), (record.ended(), -1)]).collect();
        changes.sort_unstable();
        let open = changes.iter().scan(0, |open: &mut i32, (_, change)| {
            *open += change;
            Some(*open)
        });
        open.max().map(f64::from)
    }

    /// From each batch's first send to its last token. A batch with a failure in it has no latency.
    fn batch_latencies(&self) -> Vec<Duration> {
        let mut batches = BTreeMap::<usize, Vec<&Record>>::new();
        for record in self.records {
            batches.entry(record.index / self.batch_size.max(1)).or_default().push(record);
        }
        let latency = |batch: Vec<&Record>| {
            let ends: Option<Vec<_>> =
                batch.iter().map(|record| Some(record.sent + record.e2el()?)).collect();
            Some(ends?.into_iter().max()? - batch.iter().map(|record| record.sent).min()?)
        };
        batches.into_values().filter_map(latency).collect()
    }
}
