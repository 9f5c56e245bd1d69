//! Server-sent events, as the HTML standard defines them, from bytes that are split anywhere.

use runs::Cause;

use crate::protocol::Failure;

/// Log-probabilities make events of some hundred kilobytes.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

/// The payload of one event, before any API has decoded it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame<'a> {
    Data(&'a [u8]),
    /// An event named `error`, or llama.cpp's `error:` field.
    Error(&'a [u8]),
}

#[derive(Default)]
pub struct Parser {
    /// The start of a line whose end has not come yet.
    line: Vec<u8>,
    /// The event's data so far, each line with its line feed.
    data: Vec<u8>,
    is_error: bool,
    /// The last line ended in CR, so an LF that follows is part of that ending.
    after_cr: bool,
    past_first_line: bool,
}

impl Parser {
    /// Hands `on_frame` each event that `bytes` complete.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        on_frame: &mut impl FnMut(Frame) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            if self.line.len() + self.data.len() + end.unwrap_or(bytes.len()) > MAX_EVENT_BYTES {
                return Err(Failure::new(
                    Cause::Malformed,
                    format!("an event is over {} MiB", MAX_EVENT_BYTES >> 20),
                ));
            }
            let Some(end) = end else {
                self.line.extend_from_slice(bytes);
                break;
            };
            self.after_cr = bytes[end] == b'\r';
            if self.line.is_empty() {
                self.read_line(&bytes[..end], on_frame)?;
            } else {
                let mut line = std::mem::take(&mut self.line);
                line.extend_from_slice(&bytes[..end]);
                self.read_line(&line, on_frame)?;
            }
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// Ends the stream. The standard drops an event that lacks its blank line, but servers end on one.
    pub fn finish(&mut self, on_frame: &mut impl FnMut(Frame) -> Result<(), Failure>) -> Result<(), Failure> {
        self.push(b"\n\n", on_frame)
    }

    fn read_line(
        &mut self,
        mut line: &[u8],
        on_frame: &mut impl FnMut(Frame) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if line.is_empty() {
            return self.dispatch(on_frame);
        }
        let colon = memchr::memchr(b':', line);
        let (name, value) = colon.map_or((line, &[][..]), |colon| (&line[..colon], &line[colon + 1..]));
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match name {
            b"data" | b"error" => {
                self.is_error |= name == b"error";
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.is_error = value == b"error",
            _ => {}
        }
        Ok(())
    }

    fn dispatch(&mut self, on_frame: &mut impl FnMut(Frame) -> Result<(), Failure>) -> Result<(), Failure> {
        let result = match (std::mem::take(&mut self.is_error), self.data.strip_suffix(b"\n")) {
            (true, data) => on_frame(Frame::Error(data.unwrap_or(b"an error event"))),
            (false, Some(data)) => on_frame(Frame::Data(data)),
            (false, None) => Ok(()),
        };
        self.data.clear();
        result
    }
}
