//! Follows one streamed reply, and decides which of its chunks are output.

use std::time::Duration;

use runs::{Cause, Tokens};

use super::chunk::{Choice, Chunk, Usage};
use super::sse::{Event, Parser};
use super::{Failure, error_message};

/// Limits that stop a server that never ends. A reply of 128k tokens is some 40 MB.
const MAX_REPLY_BYTES: usize = 512 << 20;
const MAX_CHUNKS: usize = 2_000_000;
/// How much of a reply that is not a stream is kept, to say what it was.
const OPENING_BYTES: usize = 1024;

/// A reply so far.
#[derive(Default)]
pub struct Reply {
    parser: Parser,
    bytes: usize,
    opening: Vec<u8>,
    pub seen: Seen,
}

/// What its events have said.
#[derive(Default)]
pub struct Seen {
    /// How many there were; comments are none.
    pub events: usize,
    /// When each chunk of output arrived.
    pub chunks: Vec<Duration>,
    /// When the answer began, if reasoning came first.
    pub first_answer: Option<Duration>,
    pub finish_reason: Option<String>,
    /// `[DONE]` has come.
    pub done: bool,
    /// The answer's text.
    pub answer: String,
    /// Reasoning and tool calls.
    pub other_output: String,
    /// The server's count of output tokens at each chunk, where it gives one.
    running_counts: Vec<u32>,
    usage: Usage,
    reasoned: bool,
    in_think_tags: bool,
}

impl Reply {
    /// Takes the bytes that arrived `at` this time after sending.
    pub fn push(&mut self, bytes: &[u8], at: Duration) -> Result<(), Failure> {
        self.bytes += bytes.len();
        if self.bytes > MAX_REPLY_BYTES || self.seen.chunks.len() > MAX_CHUNKS {
            let limits = format!("the reply is over {} MiB or {MAX_CHUNKS} chunks", MAX_REPLY_BYTES >> 20);
            return Err(Failure::new(Cause::Malformed, limits));
        }
        self.parser.push(bytes, &mut |event| self.seen.take(event, at))?;
        if self.seen.events == 0 {
            self.opening.extend(bytes.iter().take(OPENING_BYTES - self.opening.len()));
        }
        Ok(())
    }

    /// Ends the reply, whose last bytes arrived `at` this time, and returns its finish reason.
    /// `interruption` is what stopped the stream early, which does not matter once it has finished.
    pub fn finish(&mut self, at: Duration, interruption: Option<Failure>) -> Result<String, Failure> {
        match self.parser.finish(&mut |event| self.seen.take(event, at)) {
            // An event that does not parse here was cut off.
            Err(failure) if failure.cause != Cause::Malformed => return Err(failure),
            _ => {}
        }
        let opening = String::from_utf8_lossy(self.opening.trim_ascii());
        let is_not_a_stream = self.seen.events == 0 && opening.starts_with(['{', '[', '<']);
        self.seen.finish_reason.clone().ok_or_else(|| match interruption {
            Some(failure) => failure,
            None if is_not_a_stream && serde_json::from_str(&opening).is_ok_and(|c: Chunk| c.is_error()) => {
                Failure::new(Cause::StreamError, error_message(&opening))
            }
            None if is_not_a_stream => {
                Failure::new(Cause::Malformed, format!("not an event stream: {opening}"))
            }
            None => Failure::new(Cause::Truncated, "the stream ended with no finish reason"),
        })
    }
}

impl Seen {
    /// The server's token counts. If it gave none, they are `input` and the number of chunks, marked
    /// as estimated.
    pub fn tokens(&self, input: u32) -> Tokens {
        let usage = self.usage;
        let output = usage.completion_tokens.filter(|&tokens| tokens > 0 || self.chunks.is_empty());
        let reasoning = usage.completion_tokens_details.and_then(|details| details.reasoning_tokens);
        Tokens {
            input: usage.prompt_tokens.filter(|&tokens| tokens > 0).unwrap_or(input),
            output: output.unwrap_or(self.chunks.len() as u32),
            cached: usage.prompt_tokens_details.and_then(|details| details.cached_tokens),
            hidden: reasoning.filter(|&tokens| tokens > 0 && !self.reasoned),
            estimated: output.is_none(),
        }
    }

    /// The tokens in each chunk, if the server kept a running count on all of them.
    pub fn chunk_tokens(&self) -> Option<Vec<u32>> {
        let before = std::iter::once(&0).chain(&self.running_counts);
        (self.running_counts.len() == self.chunks.len() && !self.chunks.is_empty()).then(|| {
            self.running_counts.iter().zip(before).map(|(now, before)| now.saturating_sub(*before)).collect()
        })
    }

    fn take(&mut self, event: Event, at: Duration) -> Result<(), Failure> {
        let (Event::Data(data) | Event::Error(data)) = event;
        let data = str::from_utf8(data).map_or_else(|_| String::from_utf8_lossy(data), Into::into);
        let stream_error = || Failure::new(Cause::StreamError, error_message(&data));
        match (event, data.trim_ascii()) {
            _ if self.done => {}
            (Event::Error(_), _) => return Err(stream_error()),
            (_, "") => {}
            (_, "[DONE]") => (self.done, self.events) = (true, self.events + 1),
            (_, json) => {
                self.events += 1;
                let chunk: Chunk = serde_json::from_str(json).map_err(|error| {
                    Failure::new(Cause::Malformed, format!("not a completion ({error}): {json:.200}"))
                })?;
                if chunk.is_error() {
                    return Err(stream_error());
                }
                self.take_chunk(&chunk, at)?;
            }
        }
        Ok(())
    }

    fn take_chunk(&mut self, chunk: &Chunk, at: Duration) -> Result<(), Failure> {
        let mut is_output = false;
        for choice in chunk.choices.iter().flatten() {
            match choice.finish_reason() {
                Some("abort" | "cancelled") => {
                    return Err(Failure::new(Cause::Aborted, "the server gave up the request"));
                }
                Some("error") => {
                    return Err(Failure::new(Cause::StreamError, "the finish reason was \"error\""));
                }
                Some(reason) => self.finish_reason = Some(reason.into()),
                None => {}
            }
            is_output |= self.take_output(choice, at);
        }
        // Some servers send all zeros until the last chunk.
        let usage = chunk.usage.filter(|usage| usage.prompt_tokens.max(usage.completion_tokens) > Some(0));
        if is_output {
            self.chunks.push(at);
            self.running_counts
                .extend(usage.and_then(|usage| usage.completion_tokens).filter(|&count| count > 0));
        }
        self.usage = usage.unwrap_or(self.usage);
        Ok(())
    }

    /// Keeps the choice's text, and tells whether it is output.
    fn take_output(&mut self, choice: &Choice, at: Duration) -> bool {
        let (answer, reasoning, tool_calls) = (choice.answer(), choice.reasoning(), choice.tool_calls());
        // Once output has begun, an empty text is a special token or part of a character.
        let is_silent_token = (answer.is_some() || reasoning.is_some())
            && !self.chunks.is_empty()
            && self.finish_reason.is_none();
        let (answer, reasoning) = (answer.unwrap_or_default(), reasoning.unwrap_or_default());
        self.reasoned |= !reasoning.is_empty();
        self.other_output.extend([&reasoning, tool_calls.as_deref().unwrap_or("")]);
        let answers = self.take_answer(&answer) || tool_calls.is_some();
        if answers && self.reasoned {
            self.first_answer.get_or_insert(at);
        }
        !answer.is_empty() || !reasoning.is_empty() || tool_calls.is_some() || is_silent_token
    }

    /// Keeps a piece of text, and tells whether it is part of the answer. A server with no reasoning
    /// parser sends the reasoning as text too, between think tags.
    fn take_answer(&mut self, text: &str) -> bool {
        const OPEN: &str = "<think>";
        const CLOSE: &str = "</think>";
        let searched = self.answer.len().saturating_sub(CLOSE.len());
        self.answer.push_str(text);
        if !self.reasoned && searched == 0 && self.answer.trim_start().starts_with(OPEN) {
            (self.reasoned, self.in_think_tags) = (true, true);
        }
        if !self.in_think_tags {
            return !text.trim_start().is_empty();
        }
        let Some(at) = memchr::memmem::find(&self.answer.as_bytes()[searched..], CLOSE.as_bytes()) else {
            return false;
        };
        self.other_output.extend(self.answer.drain(..searched + at + CLOSE.len()));
        self.in_think_tags = false;
        !self.answer.trim_start().is_empty()
    }
}
