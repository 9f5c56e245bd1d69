//! Whether requests arrived faster than the server could serve them.
//!
//! The sign is that waiting grows while requests are being sent. Achieved against offered rate says
//! nothing, since even a healthy run's duration includes the drain.

use serde::{Deserialize, Serialize};

use crate::sample::median;
use crate::{Cause, Record};

const MIN_REQUESTS: usize = 10;
/// Less growth than this, in seconds, can be a batch filling up.
const MIN_GROWTH: f64 = 0.1;
/// The slowest growth that we call overload, in seconds of waiting for each second of sending.
const MIN_SLOPE: f64 = 0.03;
/// The share of the saturated rate that we suggest. Queues are short there.
const SUGGESTED_SHARE: f64 = 0.7;
/// Requests are pooled into at most this many groups, which bounds the cost of a trend.
const MAX_GROUPS: usize = 100;

/// The verdict on the offered rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Load {
    /// The requests were too few, or all due at once, so there is no trend to read.
    Unknown,
    /// Waiting did not grow.
    Sustained,
    /// It grew.
    Overloaded {
        /// What grew.
        sign: Sign,
        /// Its median among the first fifth of the requests.
        early_ms: f64,
        /// Its median among the last fifth.
        late_ms: f64,
        /// Requests completed a second over the whole run.
        served_rate: f64,
        /// A rate that should leave the queue short, if anything completed.
        suggested_rate: Option<f64>,
    },
}

/// Where an overloaded server makes its users wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    /// In its queue.
    FirstToken,
    /// In a batch that keeps growing.
    BetweenTokens,
}

/// One conversation's arrival, in seconds.
#[derive(Clone, Copy)]
struct Arrival {
    at: f64,
    /// Until its first token, or until it timed out.
    wait: f64,
    /// The typical gap between its first few tokens.
    pace: Option<f64>,
}

impl Load {
    pub(super) fn of(records: &[Record]) -> Self {
        // A later turn is due when the server lets it be, so it says nothing about the offered rate.
        let openers = records.iter().filter(|record| record.turn == 0);
        let mut arrivals: Vec<_> = openers.filter_map(Arrival::of).collect();
        arrivals.sort_by(|a, b| a.at.total_cmp(&b.at));
        if arrivals.len() < MIN_REQUESTS || arrivals[0].at == arrivals[arrivals.len() - 1].at {
            return Self::Unknown;
        }
        let found = [
            (Sign::FirstToken, queue_grows(&arrivals)),
            (Sign::BetweenTokens, batch_grows(&arrivals, records)),
        ];
        let Some((sign, (early, late))) = found.into_iter().find_map(|(sign, ends)| Some((sign, ends?)))
        else {
            return Self::Sustained;
        };
        let duration = records.iter().map(Record::ended).max().unwrap_or_default().as_secs_f64();
        let served_rate = records.iter().filter(|r| r.turn == 0 && r.completed()).count() as f64 / duration;
        Self::Overloaded {
            sign,
            early_ms: early * 1e3,
            late_ms: late * 1e3,
            served_rate,
            suggested_rate: (served_rate > 0.0).then(|| two_digits(served_rate * SUGGESTED_SHARE)),
        }
    }
}

impl Arrival {
    fn of(record: &Record) -> Option<Self> {
        let timed_out = matches!(record.failure(), Some((Cause::Timeout, _)));
        let wait = record.chunks.first().or(timed_out.then_some(&record.closed))?;
        let gaps = record.chunks.windows(2).take(8).map(|pair| pair[1].saturating_sub(pair[0]).as_secs_f64());
        // The wait for a cap is the server's doing; the client's own lateness is not.
        let held = record.released.saturating_sub(record.intended);
        Some(Self {
            at: record.intended.as_secs_f64(),
            wait: (held + *wait).as_secs_f64(),
            pace: median(gaps),
        })
    }
}

/// The early and late wait for a first token, if it grew. The latter half is tried by itself too,
/// since free places in the batch can hide a queue at first.
fn queue_grows(arrivals: &[Arrival]) -> Option<(f64, f64)> {
    let waits: Vec<_> = arrivals.iter().map(|arrival| (arrival.at, arrival.wait)).collect();
    let (early, late) = ends(&waits)?;
    // A few very long steps make a saw of the waits, which no test for a steady climb passes.
    let outruns_time = late >= 2.0 * early && late - early > waits[waits.len() - 1].0 - waits[0].0;
    let grows = outruns_time || rises(&waits, 0.0) || rises(&waits[waits.len() / 2..], 0.0);
    (grows && late - early >= MIN_GROWTH).then_some((early, late))
}

/// The early and late gap between tokens, if it grew faster than a filling batch explains.
///
/// Each request in the batch adds its own work to every other's time. So the time for a mean reply
/// grows at `utilisation × (1 - departures / arrivals)`, and growth past the bracket means a
/// utilisation above 1.
fn batch_grows(arrivals: &[Arrival], records: &[Record]) -> Option<(f64, f64)> {
    let paces: Vec<_> = arrivals.iter().filter_map(|arrival| Some((arrival.at, arrival.pace?))).collect();
    let (early, late) = ends(&paces)?;
    let mean_gaps = records.iter().map(|r| r.chunks.len().saturating_sub(1)).sum::<usize>() / records.len();
    let reply_times: Vec<_> =
        paces[paces.len() / 2..].iter().map(|&(at, pace)| (at, pace * mean_gaps as f64)).collect();
    let window = reply_times.first()?.0..=reply_times.last()?.0;
    let within = |time: fn(&Record) -> std::time::Duration| {
        records.iter().filter(|record| window.contains(&time(record).as_secs_f64())).count() as f64
    };
    let filling = (1.0 - within(Record::ended) / within(|record| record.intended)).max(0.0);
    let grew = (late - early) * mean_gaps as f64 >= MIN_GROWTH && late >= 2.0 * early;
    (grew && rises(&reply_times, filling)).then_some((early, late))
}

/// The medians of the first and last fifth of a series.
fn ends(series: &[(f64, f64)]) -> Option<(f64, f64)> {
    let fifth = series.len().div_ceil(5);
    let middle = |part: &[(f64, f64)]| median(part.iter().map(|point| point.1));
    middle(&series[..fifth]).zip(middle(&series[series.len() - fifth..]))
}

/// Whether a series of (time, seconds) climbs steadily, at a slope that exceeds `explained` by more
/// than chance. The slope is Theil and Sen's, and the steadiness Kendall's test at 1%.
fn rises(series: &[(f64, f64)], explained: f64) -> bool {
    let pooled = series.chunks(series.len().div_ceil(MAX_GROUPS).max(1));
    let points: Vec<(f64, f64)> = pooled
        .filter_map(|group| median(group.iter().map(|p| p.0)).zip(median(group.iter().map(|p| p.1))))
        .collect();
    let pairs = points.iter().enumerate().flat_map(|(i, a)| points[i + 1..].iter().map(move |b| (a, b)));
    let slopes: Vec<f64> = pairs.filter(|(a, b)| b.0 > a.0).map(|(a, b)| (b.1 - a.1) / (b.0 - a.0)).collect();
    let agreement: f64 = slopes.iter().filter(|&&slope| slope != 0.0).map(|slope| slope.signum()).sum();
    let n = points.len() as f64;
    let steady = agreement > 2.33 * (n * (n - 1.0) * (2.0 * n + 5.0) / 18.0).sqrt();
    // Even at exactly full load, the work in n random arrivals strays from its mean by about this share.
    let chance = (2.0 / series.len() as f64).sqrt().max(MIN_SLOPE);
    steady && median(slopes).is_some_and(|slope| slope > explained + chance)
}

/// `value` rounded down to two significant digits.
fn two_digits(value: f64) -> f64 {
    let shift = 1 - value.log10().floor() as i32;
    let digits = (value * 10f64.powi(shift)).floor();
    if shift >= 0 { digits / 10f64.powi(shift) } else { digits * 10f64.powi(-shift) }
}
