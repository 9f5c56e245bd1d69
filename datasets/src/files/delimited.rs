//! CSV with any common delimiter, under any title lines.

use std::io::{self, Read};
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use csv::ByteRecord;
use formats::{Encoding, numbers, pattern, table};
use serde_json::{Map, Value};

use super::row::{Content, Place, Row, same_name};
use super::{Columns, TruncatedAt, Visit, check_size, check_text, check_values};

/// How far down the header may be.
const MAX_TITLE_LINES: usize = 20;

pub struct Header {
    delimiter: u8,
    names: Vec<String>,
    /// How many bytes and lines the file has up to the header's end.
    bytes: usize,
    lines: usize,
    crlf: bool,
}

impl Header {
    /// Finds the line that names a wanted column. Unless `is_table`, only a first line of several plain
    /// names counts, so that a text file whose first prompt is "Question, please" is not taken for a table.
    pub fn find(head: &[u8], columns: &Columns, is_table: bool) -> Option<Self> {
        let (mut bytes, mut lines) = (0, 0);
        let mut lone = None;
        let candidates = head.split_inclusive(|byte| b"\r\n".contains(byte));
        for line in candidates.take(if is_table { 2 * MAX_TITLE_LINES } else { 1 }) {
            bytes += line.len();
            lines += usize::from(line.ends_with(b"\n"));
            // `read` refuses these lines if they are not valid text.
            let text = String::from_utf8_lossy(line);
            let to_header = |(delimiter, grid): (u8, table::Grid)| {
                let names = grid.into_iter().next()?;
                let is_wanted = |name: &String| columns.names.iter().any(|wanted| same_name(name, wanted));
                let is_sentence = !is_table && pattern!(r"[,;] |[?!:]").is_match(&text);
                // A number under no name is data, in a file that has no header.
                let is_data =
                    names.len() > 1 && names[1..].iter().all(|name| numbers::parse_alone(name).is_some());
                let crlf = line.ends_with(b"\r");
                (names.iter().any(is_wanted) && !is_sentence && !is_data).then_some(Self {
                    delimiter,
                    names,
                    bytes,
                    lines,
                    crlf,
                })
            };
            // Of equally good delimiters, the last wins.
            match table::candidates(&text).filter_map(to_header).max_by_key(|header| header.names.len()) {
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

pub fn read(
    mut content: impl Read,
    encoding: Encoding,
    header: &Header,
    visit: Visit,
) -> Result<TruncatedAt> {
    let mut heading = vec![0; header.bytes];
    content.read_exact(&mut heading)?;
    check_text(heading, encoding, 1)?;
    // This mark is appended as a last row. If it turns up inside another row, a quote was never closed.
    const END_MARK: &[u8] = b"\0";
    let content = content.chain(&b"\n"[..]).chain(END_MARK);
    let limited =
        RowLimiter { content, delimiter: header.delimiter, bytes: 0, delimiters: 0, exceeded: false };
    let (mut reader, mut record) = (table::reader(limited, header.delimiter), ByteRecord::new());
    loop {
        reader.get_mut().start_row();
        reader.read_byte_record(&mut record)?;
        // A record's own position is before any blank lines, so count back from its end. The reader
        // has passed the line break after it, unless that is a CRLF or never came.
        let is_past_break = !header.crlf && !reader.get_ref().exceeded;
        let breaks =
            record.as_slice().iter().filter(|&&byte| byte == b'\n').count() + usize::from(is_past_break);
        let line = (header.lines + reader.position().line() as usize).saturating_sub(breaks);
        check_size(record.as_slice().len(), line)?;
        reader.get_ref().check(line)?;
        if record.is_empty() || record.as_slice().ends_with(END_MARK) {
            ensure!(
                !reader.read_byte_record(&mut ByteRecord::new())?,
                "line {line} has a NUL byte, so the file is damaged; fetch it again"
            );
            return Ok((record.as_slice() != END_MARK).then_some(line));
        }
        let text = |cell: &[u8]| Ok(check_text(cell.into(), encoding, line)?.replace("\r\n", "\n"));
        let cells = record.iter().map(text).collect::<Result<_>>()?;
        if let Some(fields) = name_cells(cells, header, line)?
            && let ControlFlow::Break(()) =
                visit(Row::new(Place::Line(line), Content::Parsed(fields.into())))?
        {
            return Ok(None);
        }
    }
}

/// Ends the input once a row exceeds the size limits, because the CSV reader has no limits of its own.
struct RowLimiter<R> {
    content: R,
    delimiter: u8,
    bytes: usize,
    delimiters: usize,
    exceeded: bool,
}

impl<R> RowLimiter<R> {
    fn start_row(&mut self) {
        (self.bytes, self.delimiters) = (0, 0);
    }

    fn check(&self, line: usize) -> Result<()> {
        // An escaped quote takes two bytes in the file and one in the row.
        check_size(self.bytes / 2, line)?;
        check_values(self.delimiters, line)
    }
}

impl<R: Read> Read for RowLimiter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.exceeded = self.check(0).is_err();
        let count = if self.exceeded { 0 } else { self.content.read(buffer)? };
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
        // A file with one column need not quote its commas.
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
