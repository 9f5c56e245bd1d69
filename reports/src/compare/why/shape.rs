//! Which requests paid for a loss. These are readings of the records, not tests.

use std::time::Duration;

use runs::Record;
use runs::metrics::{self, Measured};
use runs::sample::{Sample, ms};

use crate::compare::{Observation, Sides};
use crate::text::{from_to, span};

const MIN_REQUESTS: usize = 12;
/// The quick requests of a group hardly waited, so this percentile shows the cost of the work itself.
const UNHINDERED: f64 = 20.0;

/// One completed request.
#[derive(Clone, Copy)]
struct Request {
    prompt: f64,
    /// The requests that were open when it was sent.
    ahead: f64,
    ttft: f64,
}

/// What an unhindered request pays more: so much each, and so much for each prompt token.
struct Surcharge {
    fixed: f64,
    /// Unknown if the prompts are all of about one length.
    per_token: Option<f64>,
    mean_prompt: f64,
}

/// The shape of a loss in TTFT. `threshold` is the share by which a figure must move to count.
pub fn of_ttft(sides: &Sides, threshold: f64) -> Option<String> {
    let sides = sides.each_ref().map(|side| side.iter().flat_map(|seen| requests(seen)).collect::<Vec<_>>());
    if sides.iter().any(|side| side.len() < MIN_REQUESTS) {
        return None;
    }
    let [base, candidate] = [sample(&sides[0], |r| r.ttft)?, sample(&sides[1], |r| r.ttft)?];
    let rise = candidate.mean() - base.mean();
    let surcharge = Surcharge::of(&sides)?;
    if rise > 0.0 && surcharge.mean() >= rise / 2.0 {
        return Some(surcharge.to_string());
    }
    let [quiet, crowded] = ends(&sides, |request| request.ahead, Sample::mean)?;
    if rise > 0.0
        && crowded.key > quiet.key
        && crowded.rise > 3.0 * quiet.rise.max(0.0)
        && crowded.rise > rise
    {
        return Some(format!(
            "Queueing: TTFT moved by {} for the requests that found the server quietest, and by {} for those \
             that found it busiest.",
            signed(quiet.rise),
            signed(crowded.rise)
        ));
    }
    Some(
        tail_only("TTFT", [&base, &candidate], threshold)
            .unwrap_or_else(|| "The records show no clear shape to the loss in TTFT.".into()),
    )
}

/// The shape of a loss in decoding, where `key` is `tpot` or `itl`.
pub fn of_decoding(key: &str, sides: &Sides, threshold: f64) -> Option<String> {
    let values = |seen: &&Observation| metrics::latencies(key, Measured::serving(&seen.records));
    let [base, candidate] = sides.each_ref().map(|side| Sample::new(side.iter().flat_map(values)));
    let (base, candidate) = base.zip(candidate)?;
    tail_only(&key.to_uppercase(), [&base, &candidate], threshold).or_else(|| {
        let rise = candidate.median() - base.median();
        (rise > threshold * base.median())
            .then(|| format!("Slower decoding: a typical token takes {} longer.", span(rise)))
    })
}

fn tail_only(latency: &str, [base, candidate]: [&Sample; 2], threshold: f64) -> Option<String> {
    let rose = |percent| candidate.percentile(percent) > base.percentile(percent) * (1.0 + threshold);
    let figures = |percent| from_to(base.percentile(percent), candidate.percentile(percent), "ms");
    (rose(99.0) && !rose(50.0)).then(|| {
        format!("The tail only: median {latency} is {}, while its P99 is {}.", figures(50.0), figures(99.0))
    })
}

impl Surcharge {
    fn of(sides: &[Vec<Request>; 2]) -> Option<Self> {
        let [short, long] = ends(sides, |request| request.prompt, |ttfts| ttfts.percentile(UNHINDERED))?;
        let mean_prompt = sample(&sides[1], |request| request.prompt)?.mean();
        if long.key < 2.0 * short.key.max(1.0) {
            return Some(Self { fixed: (short.rise + long.rise) / 2.0, per_token: None, mean_prompt });
        }
        let per_token = (long.rise - short.rise) / (long.key - short.key);
        Some(Self { fixed: short.rise - per_token * short.key, per_token: Some(per_token), mean_prompt })
    }

    fn mean(&self) -> f64 {
        self.fixed + self.per_token.unwrap_or(0.0) * self.mean_prompt
    }
}

impl std::fmt::Display for Surcharge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let each = span(self.mean());
        let Some(per_token) = self.per_token else {
            return write!(
                f,
                "A cost on each request, of about {each}. The prompts are too alike to tell a fixed cost from \
                 one that grows with their length."
            );
        };
        let per_thousand = format!("{} for each 1,000 prompt tokens", span(1e3 * per_token));
        match self.fixed / self.mean() {
            0.67.. => {
                write!(f, "A fixed cost on each request: about {each}, for short and long prompts alike.")
            }
            ..0.33 => write!(f, "A cost that grows with prompt length: about {per_thousand}."),
            _ => write!(f, "Two costs: about {} on each request, and {per_thousand}.", span(self.fixed)),
        }
    }
}

/// A third of the requests.
struct End {
    /// The candidate's value of what they were sorted by.
    key: f64,
    /// How much their TTFT rose.
    rise: f64,
}

/// The third of each side's requests with the least of `key`, and the third with the most.
fn ends(sides: &[Vec<Request>; 2], key: fn(&Request) -> f64, sum_up: fn(&Sample) -> f64) -> Option<[End; 2]> {
    let sorted = sides.clone().map(|mut side| {
        side.sort_by(|a, b| key(a).total_cmp(&key(b)));
        side
    });
    let end = |third: usize| {
        let [base, candidate] =
            sorted.each_ref().map(|side| &side[side.len() * third / 3..side.len() * (third + 1) / 3]);
        let rise = sum_up(&sample(candidate, |r| r.ttft)?) - sum_up(&sample(base, |r| r.ttft)?);
        Some(End { key: sum_up(&sample(candidate, key)?), rise })
    };
    Some([end(0)?, end(2)?])
}

fn requests(seen: &Observation) -> Vec<Request> {
    let [starts, ends] =
        [|record: &Record| record.sent, Record::ended].map(|time: fn(&Record) -> Duration| {
            let mut times: Vec<_> = seen.records.iter().map(time).collect();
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
    seen.records.iter().filter_map(request).collect()
}

fn sample(requests: &[Request], field: fn(&Request) -> f64) -> Option<Sample> {
    Sample::new(requests.iter().map(field))
}

fn signed(ms: f64) -> String {
    format!("{}{}", if ms < 0.0 { "-" } else { "+" }, span(ms.abs()))
}
