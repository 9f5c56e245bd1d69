//! Records from other tools' per-request data.

use std::time::Duration;

use runs::{Cause, Chunks, Outcome, Record, Tokens, redact};

use super::{Draft, plain};

/// No request takes a year, and sums of times below this cannot overflow.
const MAX_SECONDS: f64 = 3e7;

/// One request as a tool saved it, in seconds.
#[derive(Default)]
pub struct Request {
    /// On any clock.
    pub start: Option<f64>,
    pub ttft: Option<f64>,
    /// Between its chunks.
    pub gaps: Vec<f64>,
    /// `gaps` holds one, from the first token to the last.
    pub only_ends: bool,
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub error: Option<String>,
}

/// Gives `draft` the records of `requests`, in the order given, unless one of them cannot be true.
pub fn keep(draft: &mut Draft, requests: Vec<Request>) {
    // A request that was never sent has a start of 0, which on another's clock is long ago.
    let starts =
        requests.iter().filter(|request| request.error.is_none()).filter_map(|request| request.start);
    let origin = starts.reduce(f64::min).unwrap_or(0.0);
    // What a failed request holds beside its error enters no latency.
    if requests.iter().any(|request| request.error.is_none() && !request.is_possible(origin)) {
        draft.note("the per-request data has an impossible time or length, and was left out.");
        return;
    }
    draft.records =
        requests.into_iter().enumerate().map(|(index, request)| request.record(index, origin)).collect();
}

impl Request {
    /// A gap may be negative, as when a clock is set back, and then counts as 0.
    fn is_possible(&self, origin: f64) -> bool {
        let decoding = self.gaps.iter().map(|gap| gap.abs()).sum();
        let spans = [self.start.map(|start| start - origin), self.ttft, Some(decoding)];
        spans.iter().flatten().all(|seconds| (0.0..MAX_SECONDS).contains(seconds))
            && [self.input, self.output].into_iter().flatten().all(|tokens| plain::count(tokens).is_some())
    }

    fn record(self, index: usize, origin: f64) -> Record {
        let span =
            |seconds: f64| Duration::try_from_secs_f64(seconds.clamp(0.0, MAX_SECONDS)).unwrap_or_default();
        let sent = span(self.start.map_or(0.0, |start| start - origin));
        let steps = self.ttft.filter(|&ttft| ttft > 0.0).map(|ttft| [vec![ttft], self.gaps].concat());
        let times = steps.into_iter().flatten().scan(0.0, |time, step| {
            *time += step.max(0.0);
            Some(span(*time))
        });
        let chunks: Chunks = times.collect();
        let [input, output] = [self.input, self.output].map(|count| count.unwrap_or(0.0) as u32);
        let outcome = match self.error {
            None => Outcome::Completed { finish_reason: "unknown".into() },
            Some(error) => {
                // Of a Python traceback, the last line says what happened.
                let last_line = error.trim().lines().last().unwrap_or("");
                Outcome::Failed {
                    cause: Cause::Unstated,
                    message: redact::failure(Cause::Unstated, last_line),
                }
            }
        };
        Record {
            index,
            intended: sent,
            released: sent,
            sent,
            closed: chunks.last().unwrap_or_default(),
            chunk_tokens: (self.only_ends && chunks.len() == 2).then(|| vec![1, output.saturating_sub(1)]),
            chunks,
            tokens: Tokens { input, output, ..Tokens::default() },
            outcome,
            ..Record::default()
        }
    }
}
