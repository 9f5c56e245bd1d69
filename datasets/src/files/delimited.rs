//! CSV with any common delimiter, under any title lines.

use std::io::{self, Read};
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use csv::{ByteRecord, ReaderBuilder};
use serde_json::{Map, Value};

use super::row::{Content, Place, Row, same_name};
use super::{Columns, Findings, Visit, check_size, check_values};

/// How far down the header may be.
const MAX_TITLE_LINES: usize = 20;

pub struct Header {
    delimiter: u8,
    names: Vec<String>,
    /// The bytes and lines up to its end.
    bytes: usize,
    lines: usize,
    crlf: bool,
}

impl Header {
    /// Finds the line that names a wanted column. Unless the file `is_table`, it must be the first
    /// and have several, or a prompt that is just "question" would make a table of plain text.
    pub fn find(head: &[u8], columns: &Columns, is_table: bool) -> Option<Self> {
        let (mut bytes, mut lines) = (0, 0);
        let mut lone = None;
        let candidates = head.split_inclusive(|byte| b"\r\n".contains(byte));
        for line in candidates.take(if is_table { 2 * MAX_TITLE_LINES } else { 1 }) {
            bytes += line.len();
            lines += usize::from(line.ends_with(b"\n"));
            let split = |&delimiter: &u8| {
                let record = builder(delimiter).from_reader(line).into_byte_records().next()?.ok()?;
                let names: Vec<String> =
                    record.iter().map(|name| String::from_utf8_lossy(name).trim().into()).collect();
                let is_wanted = |name: &String| columns.names.iter().any(|wanted| same_name(name, wanted));
                names.iter().any(is_wanted).then_some(Self {
                    delimiter,
                    names,
                    bytes,
                    lines,
                    crlf: line.ends_with(b"\r"),
                })
            };
            // A reader is slow to build, so only lines and delimiters that have a chance get one.
            let letters = line.iter().filter(|byte| byte.is_ascii_alphanumeric());
            let letters: String = letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
            let has_name = columns.names.iter().any(|wanted| letters.contains(wanted));
            let has_chance = |delimiter: &&u8| has_name && (**delimiter == b',' || line.contains(delimiter));
            // Of equally good delimiters, the last wins.
            match b"|\t;,".iter().filter(has_chance).filter_map(split).max_by_key(|header| header.names.len())
            {
                // This may be a title such as "Prompts", with the header still to come.
                Some(header) if header.names.len() == 1 => lone = Some(header).filter(|_| is_table),
                Some(header) => return Some(header),
                None if lone.is_some() && line.iter().any(u8::is_ascii_alphanumeric) => break,
                None => {}
            }
        }
        lone
    }
}

pub fn read(mut content: impl Read, header: &Header, visit: Visit) -> Result<Findings> {
    io::copy(&mut content.by_ref().take(header.bytes as u64), &mut io::sink())?;
    // A last row that lacks this mark ended inside a quote, and swallowed it.
    const END_MARK: &[u8] = b"\0";
    let content = content.chain(&b"\n"[..]).chain(END_MARK);
    let rationed = Rationed { content, delimiter: header.delimiter, bytes: 0, delimiters: 0, ran_out: false };
    let mut reader = builder(header.delimiter).from_reader(rationed);
    let (mut findings, mut record) = (Findings::default(), ByteRecord::new());
    loop {
        reader.get_mut().renew();
        reader.read_byte_record(&mut record)?;
        // A record's own position is before any blank lines, so count back from its end. The reader
        // has passed the line break after it, unless that is a CRLF or never came.
        let is_past_break = !header.crlf && !reader.get_ref().ran_out;
        let breaks =
            record.as_slice().iter().filter(|&&byte| byte == b'\n').count() + usize::from(is_past_break);
        let line = (header.lines + reader.position().line() as usize).saturating_sub(breaks);
        check_size(record.as_slice().len(), line)?;
        reader.get_ref().check(line)?;
        if record.is_empty() || record.as_slice().ends_with(END_MARK) {
            ensure!(
                !reader.read_byte_record(&mut ByteRecord::new())?,
                "line {line}: it has a NUL byte, so the file is damaged; fetch it again"
            );
            findings.cut_at = (record.as_slice() != END_MARK).then_some(line);
            return Ok(findings);
        }
        let cells: Vec<_> =
            record.iter().map(|cell| findings.decode(cell.into()).replace("\r\n", "\n")).collect();
        if let Some(fields) = name_cells(cells, header, line)?
            && let ControlFlow::Break(()) =
                visit(Row { place: Place::Line(line), content: Content::Parsed(fields.into()) })?
        {
            return Ok(findings);
        }
    }
}

/// Ends the input once a row has had too much of it, since the CSV reader has no limits of its own.
struct Rationed<R> {
    content: R,
    delimiter: u8,
    bytes: usize,
    delimiters: usize,
    ran_out: bool,
}

impl<R> Rationed<R> {
    fn renew(&mut self) {
        (self.bytes, self.delimiters) = (0, 0);
    }

    fn check(&self, line: usize) -> Result<()> {
        // A quote takes two bytes.
        check_size(self.bytes / 2, line)?;
        check_values(self.delimiters, line)
    }
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.ran_out = self.check(0).is_err();
        let count = if self.ran_out { 0 } else { self.content.read(buffer)? };
        self.bytes += count;
        self.delimiters += buffer[..count].iter().filter(|&&byte| byte == self.delimiter).count();
        Ok(count)
    }
}

/// A row's cells, trimmed, under the header's names, unless it is blank or repeats the header.
fn name_cells(mut cells: Vec<String>, header: &Header, line: usize) -> Result<Option<Map<String, Value>>> {
    // What is left of a Markdown fence, and the end-of-file mark of old Windows tools.
    let is_blank = |cell: &String| ["", "```", "\x1a"].contains(&cell.trim());
    if cells.iter().all(is_blank)
        || cells.iter().map(|cell| cell.trim_start_matches('\u{feff}').trim()).eq(&header.names)
    {
        return Ok(None);
    }
    let columns = header.names.len();
    if columns == 1 && cells.len() > 1 {
        // With one column there is no delimiter to quote against.
        cells = vec![cells.join(",")];
    }
    ensure!(
        cells.iter().skip(columns).all(is_blank),
        "line {line}: {} cells under {columns} columns; put quotes round text that holds {:?}",
        cells.len(),
        char::from(header.delimiter)
    );
    cells.resize(columns, String::new());
    Ok(Some(header.names.iter().cloned().zip(cells.iter().map(|cell| cell.trim().into())).collect()))
}

fn builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}
