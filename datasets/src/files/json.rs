//! Splits a JSON array, JSON lines or objects back to back into rows, without parsing them.
//!
//! serde cannot stream these with a limit on a row's size. Parsing only the sampled rows also lets a
//! 670 MB file be read in seconds.

use std::io::{BufRead, ErrorKind};
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use formats::Encoding;
use serde_json::Value;

use super::row::{Content, Place, Row, parse_json, same_name};
use super::{Columns, TruncatedAt, Visit, check_size, check_text, check_values};

const MAX_DEPTH: usize = 64;
/// A file may be one object that holds its rows in a list under one of these keys.
const WRAPPERS: [&str; 5] = ["data", "rows", "records", "prompts", "requests"];

pub fn read(
    mut content: impl BufRead,
    encoding: Encoding,
    columns: &Columns,
    visit: Visit,
) -> Result<TruncatedAt> {
    let mut splitter = Splitter { line: 1, ..Splitter::default() };
    loop {
        // The gzip decoder reports a truncated file even when the cut falls between two rows.
        let (bytes, is_cut) = match content.fill_buf() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => (&[][..], true),
            bytes => (bytes?, false),
        };
        if bytes.is_empty() {
            let unfinished = (!splitter.row.is_empty()).then_some(splitter.row_line);
            return Ok(unfinished.or((splitter.in_array || is_cut).then_some(splitter.line)));
        }
        let (used, row) = splitter.scan(bytes)?;
        content.consume(used);
        if let Some(row) = row {
            let (place, text) =
                (Place::Line(splitter.row_line), check_text(row, encoding, splitter.row_line)?);
            let rows = match splitter.may_be_wrapper().then(|| wrapped_rows(&text, columns)).flatten() {
                Some(rows) => {
                    (1..).zip(rows).map(|(n, row)| Row::new(Place::Row(n), Content::Parsed(row))).collect()
                }
                None => vec![Row::new(place, Content::Json(text))],
            };
            for row in rows {
                if let ControlFlow::Break(()) = visit(row)? {
                    return Ok(None);
                }
            }
        }
    }
}

/// The rows in an object that only wraps them. An object with a prompt of its own is a row.
fn wrapped_rows(text: &str, columns: &Columns) -> Option<Vec<Value>> {
    let Value::Object(fields) = parse_json(text).ok()? else { return None };
    let is_prompt = |name: &String| {
        !WRAPPERS.contains(&name.to_lowercase().as_str())
            && columns.names.iter().any(|known| same_name(name, known))
    };
    if columns.plain_text && fields.keys().any(is_prompt) {
        return None;
    }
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
    /// The row's commas and opening brackets, which approximate its number of values.
    row_values: usize,
    rows: usize,
    line: usize,
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
    /// Skipping a title or a comment to the end of its line.
    in_comment: bool,
}

impl Splitter {
    fn may_be_wrapper(&self) -> bool {
        self.rows == 1 && !self.in_array
    }

    /// Consumes bytes up to the end of a row. Returns how many it consumed, and the row if it is complete.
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
            "line {}: nested more than {MAX_DEPTH} deep; look for a missing closing bracket",
            self.line
        );
        Ok((used, end.map(|_| std::mem::take(&mut self.row))))
    }

    /// Looks at a byte between rows.
    fn starts_row(&mut self, byte: u8) -> Result<bool> {
        match byte {
            b'\n' | b'\r' => {
                self.line += usize::from(byte == b'\n');
                self.in_comment = false;
            }
            b'{' if self.in_comment => {
                bail!("line {}: text comes before a JSON object; remove the text, or the line", self.line)
            }
            _ if self.in_comment => {}
            // Old Windows tools end a file with 0x1a, and joined files keep each one's byte-order mark.
            b' ' | b'\t' | b',' | 0x1a | 0xef | 0xbb | 0xbf => {}
            b'[' if !self.in_array => self.in_array = true,
            b']' if self.in_array => self.in_array = false,
            b'{' | b'[' | b'"' => {
                (self.row_line, self.row_values, self.rows) = (self.line, 0, self.rows + 1);
                return Ok(true);
            }
            // Any other text is a title only above the data; further down it would be a lost row.
            _ if b"#/`".contains(&byte) || (self.rows == 0 && !self.in_array) => self.in_comment = true,
            _ => bail!("line {}: expected a JSON object; correct or remove this line", self.line),
        }
        Ok(false)
    }

    /// Looks at a byte inside a row. A row that nests too deep ends at once, so that `scan` can refuse it.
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
