//! Splits a JSON array, JSON lines or objects back to back into rows, without parsing them.
//!
//! serde reads none of these a row at a time with limits, and parsing only the rows that are drawn
//! makes a 670 MB file a matter of seconds.

use std::io::{BufRead, ErrorKind};
use std::ops::ControlFlow;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::row::{Content, Place, Row};
use super::{Findings, Visit, check_size, check_values};

const MAX_DEPTH: usize = 64;
/// An object whose list under one of these keys holds the rows.
const WRAPPERS: [&str; 5] = ["data", "rows", "records", "prompts", "requests"];

pub fn read(mut content: impl BufRead, visit: Visit) -> Result<Findings> {
    let mut splitter = Splitter { line: 1, ..Splitter::default() };
    let mut findings = Findings::default();
    loop {
        // Gzip knows that it was cut short, even between two rows.
        let (bytes, is_cut) = match content.fill_buf() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => (&[][..], true),
            bytes => (bytes?, false),
        };
        if bytes.is_empty() {
            let unfinished = (!splitter.row.is_empty()).then_some(splitter.row_line);
            findings.cut_at = unfinished.or((splitter.in_array || is_cut).then_some(splitter.line));
            return Ok(findings);
        }
        let (used, row) = splitter.scan(bytes)?;
        content.consume(used);
        if let Some(row) = row {
            let (place, text) = (Place::Line(splitter.row_line), findings.decode(row));
            let rows = match splitter.may_be_wrapper().then(|| unwrap(&text)).flatten() {
                Some(rows) => (1..)
                    .zip(rows)
                    .map(|(n, row)| Row { place: Place::Row(n), content: Content::Parsed(row) })
                    .collect(),
                None => vec![Row { place, content: Content::Json(text) }],
            };
            for row in rows {
                if let ControlFlow::Break(()) = visit(row)? {
                    return Ok(findings);
                }
            }
        }
    }
}

/// Parses one row.
pub fn parse(text: &str) -> Result<Value> {
    serde_json::from_str(text).or_else(|error| {
        serde_json::from_str(&mend(text)).map_err(|_| {
            let reason = error.to_string();
            anyhow!(
                "not valid JSON ({}); correct or remove this row",
                reason.split(" at line").next().unwrap_or(&reason)
            )
        })
    })
}

/// Mends what Python writes and serde refuses: `NaN`, and half of a surrogate pair.
fn mend(text: &str) -> String {
    let surrogate = |text: &str| {
        u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16)
            .ok()
            .filter(|unit| unit & 0xf800 == 0xd800)
    };
    let (mut mended, mut rest, mut in_string) = (String::new(), text, false);
    while let Some(next) = rest.chars().next() {
        let (used, replacement) = match (next, surrogate(rest)) {
            (_, Some(..0xdc00)) if surrogate(&rest[6..]).is_some_and(|low| low >= 0xdc00) => (12, None),
            (_, Some(_)) => (6, Some("\u{fffd}")),
            ('\\', _) => (rest.chars().take(2).map(char::len_utf8).sum(), None),
            _ if !in_string && rest.starts_with("NaN") => (3, Some("null")),
            _ => (next.len_utf8(), None),
        };
        in_string ^= next == '"';
        mended += replacement.unwrap_or(&rest[..used]);
        rest = &rest[used..];
    }
    mended
}

fn unwrap(text: &str) -> Option<Vec<Value>> {
    let Value::Object(fields) = parse(text).ok()? else { return None };
    fields.into_iter().find_map(|(name, value)| match value {
        Value::Array(rows) if WRAPPERS.contains(&name.to_lowercase().as_str()) => Some(rows),
        _ => None,
    })
}

#[derive(Default)]
struct Splitter {
    /// The bytes so far of the row being read.
    row: Vec<u8>,
    row_line: usize,
    /// Its commas and opening brackets, each of which comes before a value.
    row_values: usize,
    rows: usize,
    line: usize,
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
    /// Skipping a title or a comment to the end of its line.
    in_remark: bool,
}

impl Splitter {
    fn may_be_wrapper(&self) -> bool {
        self.rows == 1 && !self.in_array
    }

    /// Takes bytes up to the end of a row, and returns how many, and that row.
    fn scan(&mut self, bytes: &[u8]) -> Result<(usize, Option<Vec<u8>>)> {
        if self.row.is_empty() && !self.starts_row(bytes[0])? {
            return Ok((1, None));
        }
        let end = bytes.iter().position(|&byte| self.ends_row(byte)).map(|at| at + 1);
        let used = end.unwrap_or(bytes.len());
        self.row.extend_from_slice(&bytes[..used]);
        check_size(self.row.len(), self.row_line)?;
        check_values(self.row_values, self.row_line)?;
        ensure!(
            self.depth <= MAX_DEPTH,
            "line {}: nested more than {MAX_DEPTH} deep, which no dataset is",
            self.line
        );
        Ok((used, end.map(|_| std::mem::take(&mut self.row))))
    }

    /// Looks at a byte between rows.
    fn starts_row(&mut self, byte: u8) -> Result<bool> {
        match byte {
            b'\n' | b'\r' => {
                self.line += usize::from(byte == b'\n');
                self.in_remark = false;
            }
            _ if self.in_remark => {}
            // 0x1a is the end-of-file mark of old Windows tools.
            b' ' | b'\t' | b',' | 0x1a => {}
            b'[' if !self.in_array => self.in_array = true,
            b']' if self.in_array => self.in_array = false,
            b'{' | b'[' | b'"' => {
                (self.row_line, self.row_values, self.rows) = (self.line, 0, self.rows + 1);
                return Ok(true);
            }
            // Any other text is a title only above the data; further down it would be a lost row.
            _ if b"#/`\xef".contains(&byte) || (self.rows == 0 && !self.in_array) => self.in_remark = true,
            _ => bail!("line {}: expected a JSON object; correct or remove this line", self.line),
        }
        Ok(false)
    }

    /// Looks at a byte inside a row. Too deep a row ends at once.
    fn ends_row(&mut self, byte: u8) -> bool {
        match byte {
            b'\n' => self.line += 1,
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = self.in_string,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b',' => self.row_values += 1,
            b'{' | b'[' => (self.depth, self.row_values) = (self.depth + 1, self.row_values + 1),
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        (self.depth == 0 && !self.in_string) || self.depth > MAX_DEPTH
    }
}
