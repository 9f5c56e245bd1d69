//! Which requests paid for a regression. These are readings of the records, not tests.
//!
//! Each side's TTFT is fitted as a fixed time, a time for each prompt token, and a time for each
//! request that was open already. The rise in mean TTFT then splits into those three parts.

use std::time::Duration;

use runs::metrics::{ITL, Latency, Measured, TTFT};
use runs::sample::{Sample, ms};
use runs::{Record, RunData};

use crate::compare::Sides;
use crate::stats::{mean, plane};
use crate::text::{from_to, span};

const MIN_REQUESTS: usize = 12;
/// The share of the rise that a part needs, to be named.
const WORTH_NAMING: f64 = 0.3;
/// The requests below this percentile hardly waited, and a fixed cost must show in them too.
const QUICKEST: f64 = 5.0;

/// One completed request.
struct Request {
    prompt: f64,
    /// The requests that were open when it was sent.
    ahead: f64,
    ttft: f64,
}

/// One side's TTFTs, and their fit.
struct Fit {
    ttfts: Sample,
    prompts: Sample,
    per_token: f64,
    /// The mean time spent on account of other requests.
    queueing: f64,
}

/// The shapes of a regression in TTFT. `threshold` is the share by which a figure must move to count.
pub fn of_ttft(sides: &Sides, threshold: f64) -> Vec<String> {
    let [Some(base), Some(candidate)] = sides.each_ref().map(|side| Fit::of(side)) else { return Vec::new() };
    let rise = candidate.ttfts.mean() - base.ttfts.mean();
    let queueing = candidate.queueing - base.queueing;
    let is_named = |part: f64| rise > 0.0 && part >= WORTH_NAMING * rise;
    let tail = tail_only(TTFT.title, [&base.ttfts, &candidate.ttfts], threshold);
    let own =
        (tail.is_none() && is_named(rise - queueing)).then(|| own_cost([&base, &candidate], rise - queueing));
    let queued = is_named(queueing).then(|| {
        format!(
            "Queueing: about {} of the {} rise in mean TTFT is spent behind other requests.",
            span(queueing.min(rise)),
            span(rise)
        )
    });
    let shapes: Vec<_> = [own.flatten(), queued, tail].into_iter().flatten().collect();
    if shapes.is_empty() {
        vec!["The records show no clear shape to the regression in TTFT.".into()]
    } else {
        shapes
    }
}

/// What it is that costs a request `cost` more, even on an idle server.
fn own_cost([base, candidate]: [&Fit; 2], cost: f64) -> Option<String> {
    let prompts = &candidate.prompts;
    let lengths_vary = prompts.percentile(90.0) >= 2.0 * prompts.percentile(10.0).max(1.0);
    let per_token = if lengths_vary { candidate.per_token - base.per_token } else { 0.0 };
    let fixed = cost - per_token * prompts.mean();
    let per_thousand = format!("{} for each 1,000 prompt tokens", span(1e3 * per_token));
    if fixed < WORTH_NAMING * cost {
        return Some(format!("A cost that grows with prompt length: about {per_thousand}."));
    }
    let quickest_rise = candidate.ttfts.percentile(QUICKEST) - base.ttfts.percentile(QUICKEST);
    (quickest_rise >= fixed.min(cost) / 2.0).then(|| match span(cost) {
        each if !lengths_vary => format!(
            "A cost on each request, of about {each}. The prompts are too alike to tell a fixed cost from \
             one that grows with their length."
        ),
        each if cost - fixed < WORTH_NAMING * cost => {
            format!("A fixed cost on each request: about {each}, for short and long prompts alike.")
        }
        _ => format!("Two costs: about {} on each request, and {per_thousand}.", span(fixed)),
    })
}

/// The shape of a regression in decoding, where `latency` is TPOT or ITL.
pub fn of_decoding(latency: Latency, sides: &Sides, threshold: f64) -> Option<String> {
    let [base, candidate] = sides.each_ref().map(|side| {
        Sample::new(side.iter().flat_map(|data| latency.values(Measured::serving(&data.records))).map(ms))
    });
    let (base, candidate) = base.zip(candidate)?;
    tail_only(latency.title, [&base, &candidate], threshold).or_else(|| {
        let rise = candidate.median() - base.median();
        let step = if latency == ITL { "chunk" } else { "token" };
        (rise > threshold * base.median())
            .then(|| format!("Slower decoding: a typical {step} takes {} longer.", span(rise)))
    })
}

fn tail_only(latency: &str, [base, candidate]: [&Sample; 2], threshold: f64) -> Option<String> {
    let rose = |percent| candidate.percentile(percent) > base.percentile(percent) * (1.0 + threshold);
    let figures = |percent| from_to(base.percentile(percent), candidate.percentile(percent), "ms");
    (rose(99.0) && !rose(50.0)).then(|| {
        format!("The tail only: median {latency} is {}, while its P99 is {}.", figures(50.0), figures(99.0))
    })
}

impl Fit {
    fn of(side: &[&RunData]) -> Option<Self> {
        let all: Vec<_> = side.iter().flat_map(|data| requests(data)).collect();
        if all.len() < MIN_REQUESTS {
            return None;
        }
        let column = |field: fn(&Request) -> f64| all.iter().map(field).collect::<Vec<_>>();
        let (prompts, ahead, ttfts) = (column(|r| r.prompt), column(|r| r.ahead), column(|r| r.ttft));
        let [per_token, per_request] = plane([&prompts, &ahead], &ttfts);
        let queueing = per_request * mean(&ahead);
        Some(Self { ttfts: Sample::new(ttfts)?, prompts: Sample::new(prompts)?, per_token, queueing })
    }
}

fn requests(data: &RunData) -> Vec<Request> {
    let [starts, ends] =
        [|record: &Record| record.sent, Record::ended].map(|time: fn(&Record) -> Duration| {
            let mut times: Vec<_> = data.records.iter().map(time).collect();
            times.sort_unstable();
            times
        });
    let request = |record: &Record| {
        let before = |times: &[Duration]| times.partition_point(|&time| time < record.sent) as f64;
        Some(Request {
            prompt: record.tokens.input.into(),
            ahead: before(&starts) - before(&ends),
            ttft: ms(record.ttft()?),
        })
    };
    data.records.iter().filter_map(request).collect()
}
