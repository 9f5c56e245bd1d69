//! Reads one reply, with no I/O. Bytes go in with their arrival times; `sse` frames them into
//! events, the API's decoder reads each event, and the [`Timeline`] notes when output came. A reply that is not
//! streamed is one event, at the time of its last byte.

mod sse;
#[cfg(test)]
mod tests;
mod timeline;
mod tool_calls;

use std::time::Duration;

use runs::Cause;

use crate::protocol::{Decode, Failure, Protocol};
use sse::{Frame, Parser};
use timeline::Timeline;

/// These limits stop a server that never ends. A reply of 128k tokens is about 40 MB.
const MAX_REPLY_BYTES: usize = 512 << 20;
const MAX_CHUNKS: usize = 2_000_000;
/// A reply is cut once it has this many chunks for each token of its cap, and this many more. A proxy may split
/// a token into several chunks.
const OVERRUN: (usize, usize) = (4, 256);
/// A reply that is not streamed is held whole.
const MAX_WHOLE_BYTES: usize = 64 << 20;
/// How much of a reply that should have been a stream is kept for the error message.
const OPENING_BYTES: usize = 1024;

pub struct StreamReader {
    protocol: &'static Protocol,
    /// The decoder of the stream's events, or `None` if the reply is to come whole.
    decode: Option<Decode>,
    parser: Parser,
    /// The most tokens that the reply's choices may have together.
    cap: usize,
    bytes_read: usize,
    /// The reply's first bytes, until it has proved to be a stream.
    opening: Vec<u8>,
    pub timeline: Timeline,
}

impl StreamReader {
    /// A reader for a request that asked for so many `choices`, of up to `max_tokens` each.
    pub fn new(protocol: &'static Protocol, is_streamed: bool, choices: u32, max_tokens: u32) -> Self {
        let (cap, timeline) = (choices as usize * max_tokens as usize, Timeline::new(choices));
        let decode = protocol.generation.as_ref().filter(|_| is_streamed).map(|generation| generation.decode);
        Self {
            protocol,
            decode,
            parser: Parser::default(),
            cap,
            bytes_read: 0,
            opening: Vec::new(),
            timeline,
        }
    }

    /// A value that changes whenever the reply gets further. Keep-alive comments leave it as it is, and so do
    /// empty chunks once there are more of them than tokens.
    pub fn progress(&self) -> (usize, usize, bool) {
        let Timeline { answer, other_output, chunks, finish_reason, .. } = &self.timeline;
        let bytes = if self.decode.is_some() { answer.len() + other_output.len() } else { self.bytes_read };
        (bytes, chunks.len().min(self.cap), finish_reason.is_some())
    }

    /// Reads bytes that arrived `at` this time after the request was sent.
    pub fn push(&mut self, bytes: &[u8], at: Duration) -> Result<(), Failure> {
        self.bytes_read += bytes.len();
        let Some(decoder) = self.decode else {
            self.opening.extend_from_slice(bytes);
            let too_long =
                || Failure::new(Cause::Malformed, format!("the reply is over {} MiB", MAX_WHOLE_BYTES >> 20));
            return (self.bytes_read <= MAX_WHOLE_BYTES).then_some(()).ok_or_else(too_long);
        };
        if self.bytes_read > MAX_REPLY_BYTES || self.timeline.chunks.len() > MAX_CHUNKS {
            let limits = format!("the reply is over {} MiB or {MAX_CHUNKS} chunks", MAX_REPLY_BYTES >> 20);
            return Err(Failure::new(Cause::Malformed, limits));
        }
        self.parser.push(bytes, &mut |frame| decode(decoder, frame, at, &mut self.timeline))?;
        if self.timeline.chunks.len() > self.cap.saturating_mul(OVERRUN.0).saturating_add(OVERRUN.1) {
            let message =
                format!("the server streamed on past the cap of {} tokens, so the reply was cut", self.cap);
            return Err(Failure::new(Cause::Overrun, message));
        }
        if self.timeline.events == 0 {
            self.opening.extend(bytes.iter().take(OPENING_BYTES - self.opening.len()));
        }
        Ok(())
    }

    /// Ends the reply, whose last bytes arrived `at` this time, and returns its finish reason.
    /// `interruption` is what broke the stream off. It is ignored if the finish reason had already come.
    pub fn finish(&mut self, at: Duration, interruption: Option<Failure>) -> Result<String, Failure> {
        let Some(decoder) = self.decode else {
            return interruption.map_or_else(|| self.finish_whole(at), Err);
        };
        match self.parser.finish(&mut |frame| decode(decoder, frame, at, &mut self.timeline)) {
            // A last event that does not parse was cut off, which is reported below as truncation.
            Err(failure) if failure.cause != Cause::Malformed => return Err(failure),
            _ => {}
        }
        self.timeline.settle_leading_blanks();
        let finish_reason = self.timeline.finish_reason.clone();
        finish_reason.ok_or_else(|| interruption.unwrap_or_else(|| self.why_unfinished()))
    }

    fn finish_whole(&mut self, at: Duration) -> Result<String, Failure> {
        let body = String::from_utf8_lossy(self.opening.trim_ascii());
        self.timeline.events = 1;
        self.timeline.add((self.protocol.decode_whole)(&body)?, at);
        if self.protocol.generation.is_none() {
            self.timeline.chunks = vec![at];
        }
        let unfinished =
            || Failure::new(Cause::Malformed, format!("the reply has no finish reason: {body:.200}"));
        self.timeline.finish_reason.clone().ok_or_else(unfinished)
    }

    fn why_unfinished(&self) -> Failure {
        let opening = String::from_utf8_lossy(self.opening.trim_ascii());
        if self.timeline.events > 0 || !opening.starts_with(['{', '[', '<']) {
            return Failure::new(Cause::Truncated, self.timeline.what_is_missing());
        }
        match (self.protocol.decode_whole)(&opening) {
            Err(failure) if matches!(failure.cause, Cause::StreamError | Cause::Shed) => failure,
            _ => Failure::new(Cause::Malformed, format!("not an event stream: {opening}")),
        }
    }
}

fn decode(decoder: Decode, frame: Frame, at: Duration, timeline: &mut Timeline) -> Result<(), Failure> {
    let (Frame::Data(data) | Frame::Error(data)) = frame;
    // The strict check is much faster than the lossy one, and nearly always passes.
    let data = str::from_utf8(data).map_or_else(|_| String::from_utf8_lossy(data), Into::into);
    match (frame, data.trim_ascii()) {
        _ if timeline.done => {}
        (Frame::Error(_), _) => return Err(Failure::in_stream(&data)),
        (_, "") => {}
        (_, data) => {
            timeline.events += 1;
            timeline.add(decoder(data)?, at);
        }
    }
    Ok(())
}
