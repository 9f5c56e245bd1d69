//! What happened to one request, and the latencies that follow from it.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Chunks;

/// One request. `intended`, `released` and `sent` count from the start of the run, all other times
/// from `sent`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// The place in the plan of the conversation that it belongs to.
    pub index: usize,
    /// Its place in that conversation.
    pub turn: usize,
    /// When the plan wanted it sent. For a later turn or batch, when the one before it ended.
    #[schemars(with = "u64")]
    #[serde(rename = "intended_us", with = "crate::micros")]
    pub intended: Duration,
    /// When the concurrency cap let it go; `intended` if nothing held it.
    #[schemars(with = "u64")]
    #[serde(rename = "released_us", with = "crate::micros")]
    pub released: Duration,
    /// When its first byte was written or, if it needed a connection, when connecting began.
    #[schemars(with = "u64")]
    #[serde(rename = "sent_us", with = "crate::micros")]
    pub sent: Duration,
    /// How long its new connection took to open, TLS included.
    #[schemars(with = "Option<u64>")]
    #[serde(rename = "connect_us", default, with = "crate::micros::optional")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect: Option<Duration>,
    /// When each chunk of output arrived.
    #[serde(rename = "chunks_us")]
    pub chunks: Chunks,
    /// The tokens in each chunk, from servers that keep a running count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chunk_tokens: Option<Vec<u32>>,
    /// When the answer began, if reasoning was streamed ahead of it.
    #[schemars(with = "Option<u64>")]
    #[serde(rename = "first_answer_us", default, with = "crate::micros::optional")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_answer: Option<Duration>,
    /// When the reply ended or failed.
    #[schemars(with = "u64")]
    #[serde(rename = "closed_us", with = "crate::micros")]
    pub closed: Duration,
    /// The output length that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    /// How many replies it asked for with `n`, if more than one. Their chunks are mixed, so it has no TPOT or ITL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<u32>,
    /// Whether the reply came whole. Its one chunk is then the time of its last byte.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_streamed: bool,
    /// Whether it asked for a vector or a score, and not for text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pooling: bool,
    /// The class of traffic that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The number of its conversation's first row in the dataset's file, from 1. Generated prompts have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_row: Option<u32>,
    /// The tokens that went in and came out.
    pub tokens: Tokens,
    /// What was wrong with a reply that ended properly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_fault: Option<ReplyFault>,
    /// The slice of a resident run or a duet that it was sent in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<u32>,
    /// How it ended.
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// A request's token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    /// The prompt's length.
    pub input: u32,
    /// The reply's length.
    pub output: u32,
    /// Prompt tokens that came from a prefix cache, where the server says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached: Option<u32>,
    /// Reasoning tokens that are counted in `output` but were never streamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<u32>,
    /// The server sent no usage, so the counts are ours.
    pub estimated: bool,
    /// The prompt's length by our own count, where that is far from the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_input: Option<u32>,
}

/// How a request ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// The reply ended properly.
    Completed {
        /// The server's reason, such as `length` or `stop`.
        finish_reason: String,
    },
    /// The request failed.
    Failed {
        /// The kind of failure.
        cause: Cause,
        /// What the server or the system said.
        message: String,
    },
    /// The run was stopped first, or the client hung up on purpose. This is not the server's failure.
    #[default]
    Interrupted,
}

/// Why a completed reply is not a sound one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplyFault {
    /// The reply had no text.
    Empty,
    /// The reply ended before the length that it was bound to.
    Cut,
    /// The reply repeats a few tokens over and over.
    Looping,
    /// Most of the reply is replacement characters, control characters or unknown tokens.
    Garbled,
    /// The server's usage counts do not fit what it streamed.
    UsageMismatch,
}

/// How often a server's next greedy word was the one in the reference text, which the base's first start wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReplyCheck {
    /// The number of words that were compared. A reply counts only up to its first difference.
    pub positions: u32,
    /// The number of those that agreed.
    pub agreed: u32,
}

impl ReplyCheck {
    /// The share of positions that agreed, or `None` if none was checked.
    pub fn agreement(self) -> Option<f64> {
        (self.positions > 0).then(|| f64::from(self.agreed) / f64::from(self.positions))
    }
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// No connection could be opened.
    Connect,
    /// The client ran out of files or ports.
    ClientLimit,
    /// HTTP 429.
    RateLimited,
    /// Any other status below 500 that is not a success.
    Rejected,
    /// HTTP 5xx.
    ServerError,
    /// An error event under HTTP 200.
    StreamError,
    /// An error event under HTTP 200 which says that the server is overloaded.
    Shed,
    /// The finish reason was `abort`.
    Aborted,
    /// The finish reason was `content_filter`.
    Filtered,
    /// The stream ended before every choice had a finish reason.
    Truncated,
    /// The reply ran far past its cap on tokens, so the client cut it.
    Overrun,
    /// Nothing arrived for as long as the timeout.
    Timeout,
    /// The reply was not a stream of completions, or was past a size limit.
    Malformed,
    /// The tool that it was imported from does not sort its failures.
    Unstated,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Connect => "no connection",
            Self::ClientLimit => "client out of files or ports",
            Self::RateLimited => "HTTP 429",
            Self::Rejected => "HTTP 4xx",
            Self::ServerError => "HTTP 5xx",
            Self::StreamError => "error in the stream",
            Self::Shed => "turned away in the stream",
            Self::Aborted => "aborted by the server",
            Self::Filtered => "stopped by a content filter",
            Self::Truncated => "stream cut short",
            Self::Overrun => "reply past its cap",
            Self::Timeout => "timeout",
            Self::Malformed => "malformed reply",
            Self::Unstated => "imported",
        })
    }
}

impl Record {
    /// What puts records in the plan's order.
    pub fn place(&self) -> (usize, usize) {
        (self.index, self.turn)
    }

    /// Whether the reply ended properly.
    pub fn completed(&self) -> bool {
        matches!(self.outcome, Outcome::Completed { .. })
    }

    /// The server's reason for ending the reply, if it ended properly.
    pub fn finish_reason(&self) -> Option<&str> {
        if let Outcome::Completed { finish_reason } = &self.outcome { Some(finish_reason) } else { None }
    }

    /// The cause and the message, if it failed.
    pub fn failure(&self) -> Option<(Cause, &str)> {
        match &self.outcome {
            Outcome::Failed { cause, message } => Some((*cause, message)),
            _ => None,
        }
    }

    /// What was wrong with its reply, if it completed. A reply with no output is empty.
    pub fn bad_reply(&self) -> Option<ReplyFault> {
        let fault = if self.chunks.is_empty() { Some(ReplyFault::Empty) } else { self.reply_fault };
        fault.filter(|_| self.completed())
    }

    /// The chunks that count as latencies: a failed request has none.
    fn output(&self) -> Option<&Chunks> {
        self.completed().then_some(&self.chunks)
    }

    /// The same, if the chunks belong to one reply and came as they were made, so that the gaps between them mean something.
    fn one_stream(&self) -> Option<&Chunks> {
        self.output().filter(|_| self.choices.is_none() && !self.was_buffered())
    }

    /// Whether the reply came in one burst, as it does through a proxy that buffers, or a parser that holds a tool call
    /// until it is whole. The time between its chunks then says nothing of the model.
    pub fn was_buffered(&self) -> bool {
        const MIN_PIECES: u32 = 4;
        /// No model writes a token this fast.
        const MAX_GAP: Duration = Duration::from_micros(200);
        /// Speculative decoding puts fewer tokens than this in a chunk.
        const MIN_TOKENS_IN_A_HELD_CHUNK: u32 = 16;
        let (Some(first), Some(last)) = (self.ttft(), self.e2el()) else { return false };
        let span = last.saturating_sub(first);
        let chunks = self.chunks.len() as u32;
        let has_true_count = self.choices.is_none() && self.reply_fault != Some(ReplyFault::UsageMismatch);
        let tokens = if has_true_count { self.streamed_tokens() } else { 0 };
        let pieces = if chunks > 1 { chunks.max(tokens) } else { 1 };
        let is_too_fast = pieces >= MIN_PIECES && span < MAX_GAP * (pieces - 1);
        let was_held = chunks < MIN_PIECES
            && self.chunk_tokens.is_none()
            && tokens >= chunks * MIN_TOKENS_IN_A_HELD_CHUNK;
        (is_too_fast || was_held) && span * 10 < first
    }

    fn streamed_tokens(&self) -> u32 {
        self.tokens.output.saturating_sub(self.tokens.hidden.unwrap_or(0))
    }

    /// Time to first token, which only a stream shows.
    pub fn ttft(&self) -> Option<Duration> {
        self.output().filter(|_| !self.not_streamed)?.first()
    }

    /// End-to-end latency: to the last chunk of output.
    pub fn e2el(&self) -> Option<Duration> {
        self.output()?.last()
    }

    /// Time per streamed output token after the first. A reply of one token or one chunk has none, and nor
    /// does one whose count is false.
    pub fn tpot(&self) -> Option<Duration> {
        let chunks = self
            .one_stream()
            .filter(|chunks| chunks.len() > 1 && self.reply_fault != Some(ReplyFault::UsageMismatch))?;
        chunks.last()?.saturating_sub(chunks.first()?).checked_div(self.streamed_tokens().checked_sub(1)?)
    }

    /// Inter-token latencies: the gaps between chunks of output.
    pub fn itls(&self) -> impl Iterator<Item = Duration> + '_ {
        self.one_stream().into_iter().flat_map(Chunks::gaps).map(|(_, gap)| gap)
    }

    /// From the intended time to sending, whatever held it up.
    pub fn send_lag(&self) -> Duration {
        self.sent.saturating_sub(self.intended)
    }

    /// The part of the send lag that was the client's own lateness, not a concurrency cap.
    pub fn client_lag(&self) -> Duration {
        self.sent.saturating_sub(self.released)
    }

    /// Puts it on a clock that started so much `earlier`.
    pub fn shift(&mut self, earlier: Duration) {
        [&mut self.intended, &mut self.released, &mut self.sent]
            .into_iter()
            .for_each(|time| *time += earlier);
    }

    /// When it ended, from the start of the run.
    pub fn ended(&self) -> Duration {
        self.sent + self.closed
    }
}

/// Service level objectives: the limits within which a request counts towards goodput.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slos {
    /// The limit on TTFT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<f64>,
    /// The limit on TPOT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_ms: Option<f64>,
    /// The limit on end-to-end latency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub e2el_ms: Option<f64>,
}

impl fmt::Display for Slos {
    /// Such as "TTFT within 200 ms and TPOT within 50 ms".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = self.limits().map(|(key, ms)| format!("{} within {ms} ms", key.to_uppercase()));
        f.write_str(&limits.collect::<Vec<_>>().join(" and "))
    }
}

impl Slos {
    /// Each limit that is set, in milliseconds, with the key of its latency.
    pub fn limits(self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [("ttft", self.ttft_ms), ("tpot", self.tpot_ms), ("e2el", self.e2el_ms)];
        all.into_iter().filter_map(|(key, limit)| Some((key, limit?)))
    }

    /// Whether `record` completed within every limit. A reply with no output serves nobody, and a
    /// reply of one token cannot miss a limit on TPOT.
    pub fn met_by(&self, record: &Record) -> bool {
        self.met_after(Duration::ZERO, record)
    }

    /// The same, for a user who had to `wait` before the request was sent.
    pub fn met_after(&self, wait: Duration, record: &Record) -> bool {
        let within = |limit: Option<f64>, latency: Option<Duration>| {
            limit.zip(latency).is_none_or(|(limit, latency)| crate::sample::ms(latency) <= limit)
        };
        record.e2el().is_some()
            && within(self.ttft_ms, record.ttft().map(|ttft| wait + ttft))
            && within(self.tpot_ms, record.tpot())
            && within(self.e2el_ms, record.e2el().map(|e2el| wait + e2el))
    }
}
