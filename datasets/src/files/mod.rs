//! A file goes in, in any format and however it was saved; rows of named fields come out, one at a time.

mod delimited;
mod json;
pub mod numbers;
mod parquet;
mod row;
mod text;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

pub use row::{Fields, Row};

/// The longest row: some ten million tokens of text.
const MAX_ROW_BYTES: usize = 64 << 20;
/// The most cells or JSON values in a row. One byte of a file can make a hundred bytes of them.
const MAX_ROW_VALUES: usize = 4_000_000;
/// How much of a file is looked at to tell its format and find its header.
const HEAD_BYTES: u64 = 64 << 10;

/// What a reader is looking for.
pub struct Columns {
    /// A header line has one of these, in lower case and with only letters and digits.
    pub names: &'static [&'static str],
    /// Whether a file of bare lines is acceptable.
    pub plain_text: bool,
    /// What to tell the user if the file has none of them.
    pub advice: &'static str,
}

/// What was odd about a file.
#[derive(Default)]
pub struct Findings {
    /// The line on which it ends in the middle of its content.
    pub cut_at: Option<usize>,
    /// Some text was not UTF-8.
    legacy_encoding: bool,
}

impl Findings {
    pub fn require_whole(&self, path: &Path) -> Result<()> {
        let Some(line) = self.cut_at else { return Ok(()) };
        bail!(
            "{} is cut short, or lacks a closing quote or bracket, from line {line}; save it again",
            path.display()
        )
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.legacy_encoding
            .then(|| "the file is not UTF-8, and was read as Windows-1252.".into())
            .into_iter()
    }

    /// Decodes one row or cell.
    fn decode(&mut self, bytes: Vec<u8>) -> String {
        String::from_utf8(bytes).unwrap_or_else(|error| {
            self.legacy_encoding = true;
            encoding_rs::WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned()
        })
    }
}

type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<ControlFlow<()>>;

/// Hands each row of the file to `visit`, until it has seen enough.
pub fn read(path: &Path, columns: &Columns, visit: Visit) -> Result<Findings> {
    ensure!(!path.is_dir(), "{} is a folder; give --dataset-path one file", path.display());
    let file =
        File::open(path).with_context(|| format!("cannot open {}; check --dataset-path", path.display()))?;
    // Files are read more than once.
    ensure!(file.metadata()?.is_file(), "{} is a pipe or a device; save it to a file first", path.display());
    let name = crate::file_name(path).to_lowercase();
    let extension = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
    read_file(file, extension, columns, visit).with_context(|| path.display().to_string())
}

fn read_file(file: File, extension: &str, columns: &Columns, visit: Visit) -> Result<Findings> {
    let mut file = BufReader::new(file);
    let bytes: Box<dyn Read> = match file.fill_buf()? {
        [b'P', b'A', b'R', b'1', ..] => return parquet::read(file.into_inner(), visit),
        [b'P', b'K', 3, 4, ..] => bail!("this is a zip archive or a workbook; unpack it, or save it as CSV"),
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut head = Vec::new();
    decoded
        .by_ref()
        .take(HEAD_BYTES)
        .read_to_end(&mut head)
        .context("the file is damaged; fetch it again")?;
    ensure!(!head.trim_ascii().is_empty(), "the file is empty");
    ensure!(!head.contains(&0), "this is not text; give JSON, JSONL, CSV, Parquet or plain text, in UTF-8");
    ensure!(
        !head.starts_with(b"version https://git-lfs"),
        "this is a Git LFS pointer, not the data; run `git lfs pull`"
    );
    let format = Format::of(&head, extension, columns)?;
    let content = BufReader::with_capacity(1 << 16, Cursor::new(head).chain(decoded));
    match format {
        Format::Json => json::read(content, visit),
        Format::Delimited(header) => delimited::read(content, &header, visit),
        Format::Text => text::read(content, visit),
    }
}

enum Format {
    Json,
    Delimited(delimited::Header),
    Text,
}

impl Format {
    /// Content decides where it is plain, since files get renamed; else the extension does.
    fn of(head: &[u8], extension: &str, columns: &Columns) -> Result<Self> {
        let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
        let opens_as_json = matches!(
            (marks.next(), marks.next()),
            (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{' | b'"'))
        );
        if opens_as_json || ["json", "jsonl", "ndjson"].contains(&extension) {
            return Ok(Self::Json);
        }
        let is_table = ["csv", "tsv"].contains(&extension) || !columns.plain_text;
        match delimited::Header::find(head, columns, is_table) {
            Some(header) => Ok(Self::Delimited(header)),
            None if is_table => {
                let first: String = String::from_utf8_lossy(head.trim_ascii())
                    .chars()
                    .take_while(|c| !"\r\n".contains(*c))
                    .take(80)
                    .collect();
                bail!("found no known column in a file that begins {first:?}; {}", columns.advice)
            }
            None => Ok(Self::Text),
        }
    }
}

fn check_size(bytes: usize, line: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_ROW_BYTES,
        "line {line}: a row is over {} MiB; look for an unclosed quote",
        MAX_ROW_BYTES >> 20
    );
    Ok(())
}

fn check_values(values: usize, line: usize) -> Result<()> {
    ensure!(
        values <= MAX_ROW_VALUES,
        "line {line}: a row has over {} million values; write one request to a line",
        MAX_ROW_VALUES / 1_000_000
    );
    Ok(())
}
