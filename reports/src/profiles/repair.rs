//! Repairs, a line at a time, the invalid JSON that real traces hold.
//!
//! PyTorch writes names without escaping them, and leaves some values out. Chrome's format lets a list of events lack
//! its closing bracket.

use std::io::{self, BufRead, Cursor, Read};

use formats::{Captures, pattern};

/// A longer line is repaired in pieces.
const MAX_LINE_BYTES: u64 = 16 << 20;

pub struct Repaired<R> {
    text: R,
    line: Cursor<Vec<u8>>,
    /// The first and the last character so far, beside white space.
    first: Option<char>,
    last: Option<char>,
}

impl<R: BufRead> Repaired<R> {
    pub fn new(text: R) -> Self {
        Self { text, line: Cursor::default(), first: None, last: None }
    }

    fn next_line(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)?;
        let line = if bytes.is_empty() {
            self.missing_end().into()
        } else {
            repair(&String::from_utf8_lossy(&bytes))
        };
        self.first = self.first.or(line.trim_start().chars().next());
        self.last = line.trim_end().chars().next_back().or(self.last);
        Ok(line)
    }

    fn missing_end(&self) -> &'static str {
        match (self.first, self.last) {
            (Some('['), Some(',')) => "{}]",
            (Some('['), Some('}')) => "]",
            _ => "",
        }
    }
}

impl<R: BufRead> Read for Repaired<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            self.line = Cursor::new(self.next_line()?.into_bytes());
        }
        self.line.read(buffer)
    }
}

fn repair(line: &str) -> String {
    // A name ends at the next key of an event, or with its line.
    let name = pattern!(
        r#"("name":\s*)"(.*?)"(,\s*"(?:ph|cat|pid|tid|ts|dur|id|s|args)":|\s*\}*\s*\]?,?\s*$|\s*\}+,\s*\{\s*"(?:ph|name|cat)")"#
    );
    let escape = |found: &Captures| {
        let is_valid = serde_json::from_str::<String>(&format!("\"{}\"", &found[2])).is_ok();
        if is_valid || found[2].contains("\", \"") {
            return found[0].to_owned();
        }
        format!("{}{}{}", &found[1], serde_json::Value::from(&found[2]), &found[3])
    };
    let line = name.replace_all(line, escape);
    let line = pattern!(r#"(":\s*)(?:-?nan|-?inf)?(\s*[,}])"#).replace_all(&line, "${1}null${2}");
    formats::json::repair(&line).into_owned()
}
