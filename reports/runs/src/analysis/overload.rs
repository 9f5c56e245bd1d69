//! Whether requests arrived faster than the server could serve them.
//!
//! The sign is that waiting grows while requests are being sent. Achieved against offered rate says
//! nothing, since even a healthy run's duration includes the drain.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::trend::{Series, steady_slope};
use crate::sample::median;
use crate::{Cause, Record};

const MIN_REQUESTS: usize = 10;
/// Less growth than this, in seconds, can be a batch filling up.
const MIN_GROWTH: f64 = 0.1;
/// The slowest growth that we call overload, in seconds of waiting for each second of sending.
const MIN_SLOPE: f64 = 0.03;
/// A server that turns this share of the requests away is overloaded, however quick it is with the rest.
const MIN_SHED_SHARE: f64 = 0.05;
/// The share of the saturated rate that we suggest. Queues are short there.
const SUGGESTED_SHARE: f64 = 0.7;
/// The gap between tokens is averaged within this many slices of the time of sending.
const PACE_SLICES: usize = 40;

/// The verdict on the offered rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Load {
    /// The requests were too few, or all due at once, so there is no trend to read.
    Unknown,
    /// Waiting did not grow.
    Sustained,
    /// Waiting time grew while requests were being sent, or the server turned requests away.
    Overloaded {
        /// How the overload showed.
        sign: Sign,
        /// The median wait among the first fifth of the requests.
        early_ms: f64,
        /// The median wait among the last fifth.
        late_ms: f64,
        /// Requests completed a second over the whole run.
        served_rate: f64,
        /// A rate that should leave the queue short, if anything completed.
        suggested_rate: Option<f64>,
    },
}

/// Where an overloaded server makes its users wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    /// Requests wait in the server's queue.
    FirstToken,
    /// Requests wait in a batch that keeps growing.
    BetweenTokens,
    /// The server sheds requests with the status 429, 503 or 529, in its answer or inside the stream.
    Shed,
}

impl Load {
    /// Each record stands for `weight` requests.
    pub(super) fn of(records: &[Record], weight: f64) -> Self {
        // A later turn is due when the server lets it be, so it says nothing about the offered rate.
        let openers = || records.iter().filter(|record| record.turn == 0);
        let mut waits: Vec<_> = openers().filter_map(first_wait).collect();
        waits.sort_by(|a, b| a.0.total_cmp(&b.0));
        let due = || openers().map(|record| record.intended);
        // The load of a run in slices starts anew with each of them.
        if due().min() == due().max() || records.iter().any(|record| record.slice.is_some()) {
            return Self::Unknown;
        }
        let (sent, shed) = (openers().count(), openers().filter(|record| was_shed(record)).count());
        let found = if sent >= MIN_REQUESTS && shed > 1 && shed as f64 >= MIN_SHED_SHARE * sent as f64 {
            Some((Sign::Shed, ends(&waits).unwrap_or_default()))
        } else if waits.len() < MIN_REQUESTS || waits[0].0 == waits[waits.len() - 1].0 {
            return Self::Unknown;
        } else {
            let in_batch =
                || batch_grows(records, waits[waits.len() - 1].0).map(|ends| (Sign::BetweenTokens, ends));
            queue_grows(&waits).map(|ends| (Sign::FirstToken, ends)).or_else(in_batch)
        };
        let Some((sign, (early, late))) = found else { return Self::Sustained };
        let duration = records.iter().map(Record::ended).max().unwrap_or_default().as_secs_f64();
        let served_rate = weight * openers().filter(|record| record.completed()).count() as f64 / duration;
        Self::Overloaded {
            sign,
            early_ms: early * 1e3,
            late_ms: late * 1e3,
            served_rate,
            suggested_rate: (served_rate > 0.0).then(|| two_digits(served_rate * SUGGESTED_SHARE)),
        }
    }
}

fn was_shed(record: &Record) -> bool {
    match record.failure() {
        Some((Cause::RateLimited | Cause::Shed, _)) => true,
        Some((Cause::ServerError, message)) => {
            message.starts_with("HTTP 503") || message.starts_with("HTTP 529")
        }
        _ => false,
    }
}

/// When a request was due, and how long it then waited for its first token or its timeout.
fn first_wait(record: &Record) -> Option<(f64, f64)> {
    let timed_out = matches!(record.failure(), Some((Cause::Timeout, _)));
    let wait = record.chunks.first().or(timed_out.then_some(record.closed))?;
    // The wait for a cap is the server's doing; the client's own lateness is not.
    let held = record.released.saturating_sub(record.intended);
    Some((record.intended.as_secs_f64(), (held + wait).as_secs_f64()))
}

/// The early and late wait for a first token, if it grew. The latter half is tried by itself too,
/// since free places in the batch can hide a queue at first.
fn queue_grows(waits: &Series) -> Option<(f64, f64)> {
    let (early, late) = ends(waits)?;
    // A few very long steps make a saw of the waits, which no test for a steady climb passes.
    let outruns_time =
        waits.len() >= 2 * MIN_REQUESTS && late - early > waits[waits.len() - 1].0 - waits[0].0;
    let climbs = |waits: &Series| steady_slope(waits) > Some(chance(waits.len()));
    let grows = outruns_time || climbs(waits) || climbs(&waits[waits.len() / 2..]);
    (grows && late - early >= MIN_GROWTH).then_some((early, late))
}

/// The early and late gap between tokens, if it grew faster than a filling batch explains.
///
/// Each request in the batch adds its own work to every other's time. So the time for a mean reply
/// grows at `utilisation × (1 - departures / arrivals)`, and growth past the bracket means a
/// utilisation above 1.
fn batch_grows(records: &[Record], sending: f64) -> Option<(f64, f64)> {
    let paces = paces(records, sending);
    let (early, late) = ends(&paces)?;
    let latter_half = &paces[paces.partition_point(|&(at, _)| at < sending / 2.0)..];
    let in_latter_half = |time: fn(&Record) -> Duration| {
        records
            .iter()
            .filter(|record| (sending / 2.0..=sending).contains(&time(record).as_secs_f64()))
            .count()
    };
    let (arrivals, departures) = (in_latter_half(|record| record.intended), in_latter_half(Record::ended));
    let filling = 1.0 - departures as f64 / arrivals as f64;
    let gaps = records.iter().map(|record| record.chunks.len().saturating_sub(1)).sum::<usize>() as f64
        / records.len() as f64;
    let growth = steady_slope(latter_half)? * gaps;
    let is_large = late >= 2.0 * early && (late - early) * gaps >= MIN_GROWTH;
    (is_large && growth > chance(arrivals).max(filling * (1.0 + chance(arrivals)))).then_some((early, late))
}

/// The mean gap between tokens in each slice of the first `sending` seconds that has any.
fn paces(records: &[Record], sending: f64) -> Vec<(f64, f64)> {
    let width = sending / PACE_SLICES as f64;
    let mut slices = [(0.0, 0.0); PACE_SLICES];
    for record in records {
        for (time, gap) in record.chunks.gaps() {
            if let Some((sum, count)) = slices.get_mut(((record.sent + time).as_secs_f64() / width) as usize)
            {
                *sum += gap.as_secs_f64();
                *count += 1.0;
            }
        }
    }
    let measured = slices.into_iter().zip(0..).filter(|((_, count), _)| *count > 0.0);
    measured.map(|((sum, count), slice)| ((f64::from(slice) + 0.5) * width, sum / count)).collect()
}

/// The share by which the work in this many random arrivals strays from its mean. Waiting can grow
/// about as fast on a server that is exactly fully used.
fn chance(arrivals: usize) -> f64 {
    (2.0 / arrivals as f64).sqrt().max(MIN_SLOPE)
}

/// The medians of the first and last fifth of a series.
fn ends(series: &Series) -> Option<(f64, f64)> {
    let fifth = series.len().div_ceil(5);
    let middle = |part: &Series| median(part.iter().map(|point| point.1));
    middle(&series[..fifth]).zip(middle(&series[series.len() - fifth..]))
}

/// `value` rounded down to two significant digits.
fn two_digits(value: f64) -> f64 {
    let shift = 1 - value.log10().floor() as i32;
    let digits = (value * 10f64.powi(shift)).floor();
    if shift >= 0 { digits / 10f64.powi(shift) } else { digits * 10f64.powi(-shift) }
}
