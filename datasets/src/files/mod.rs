//! Streams a dataset file of any supported format as rows of named fields.

mod counts;
mod delimited;
mod hash;
mod json;
mod parquet;
mod row;
mod text;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use formats::Encoding;

pub use counts::{CountColumn, DecimalMark, TokenCount, whole_number};
pub use row::{Fields, Row, unpacked};

/// The size limit of a row, which is about ten million tokens of text.
const MAX_ROW_BYTES: usize = 64 << 20;
/// The most cells or JSON values in a row. An empty value takes one byte in a file, and about 100 in memory.
const MAX_ROW_VALUES: usize = 4_000_000;
/// How much of a file is looked at to tell its format and find its header.
const HEAD_BYTES: u64 = 64 << 10;
const PARQUET_MAGIC: &[u8] = b"PAR1";

/// The columns that a kind of dataset needs.
pub struct Columns {
    /// A header line has one of these, in lower case and with only letters and digits.
    pub names: &'static [&'static str],
    /// Whether a file of bare lines is acceptable.
    pub plain_text: bool,
    /// What to tell the user if the file has none of them.
    pub advice: &'static str,
}

/// A dataset file, and what the user has said about how it is written.
#[derive(Clone)]
pub struct DataFile {
    pub path: PathBuf,
    pub encoding: Encoding,
    pub decimal_mark: Option<DecimalMark>,
}

/// The line on which a file ends in the middle of its content, if it does.
type TruncatedAt = Option<usize>;

type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<ControlFlow<()>>;

impl DataFile {
    /// The file's name without its folders.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or(self.path.as_os_str()).to_string_lossy().into_owned()
    }

    /// Passes each row to `visit`, until it breaks or the file ends.
    pub fn read(&self, columns: &Columns, visit: Visit) -> Result<TruncatedAt> {
        let mut numbers = 1..=u32::MAX;
        let mut visit_numbered = |mut row: Row| {
            row.number = numbers.next();
            visit(row)
        };
        self.read_rows(self.open()?, columns, &mut visit_numbered)
            .with_context(|| self.path.display().to_string())
    }

    /// Like [`Self::read`], but a truncated file is an error.
    pub fn read_whole(&self, columns: &Columns, visit: Visit) -> Result<()> {
        let Some(line) = self.read(columns, visit)? else { return Ok(()) };
        bail!(
            "{} is cut short, or lacks a closing quote or bracket, from line {line}; save it again",
            self.path.display()
        )
    }

    fn open(&self) -> Result<BufReader<File>> {
        let path = self.path.display();
        ensure!(
            self.path.exists() || !path.to_string().contains("://"),
            "{path} is a URL; download the file, and give --dataset-path its path"
        );
        ensure!(!self.path.is_dir(), "{path} is a folder; give --dataset-path one file");
        let file =
            File::open(&self.path).with_context(|| format!("cannot open {path}; check --dataset-path"))?;
        // A dataset is read more than once.
        ensure!(file.metadata()?.is_file(), "{path} is a pipe or a device; save it to a file first");
        Ok(BufReader::new(file))
    }

    fn read_rows(&self, mut file: BufReader<File>, columns: &Columns, visit: Visit) -> Result<TruncatedAt> {
        let magic = file.fill_buf()?;
        if magic.starts_with(PARQUET_MAGIC) {
            return parquet::read(file.into_inner(), visit).map(|()| None);
        }
        ensure!(
            !magic.starts_with(b"PK\x03\x04"),
            "this is a zip archive or a workbook; unpack it, or save it as CSV"
        );
        let (mut decoded, mut head) = (self.encoding.decode(file)?, Vec::new());
        decoded
            .by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .context("the file is damaged; fetch it again")?;
        ensure!(!head.trim_ascii().is_empty(), "the file is empty");
        ensure!(
            !head.contains(&0),
            "the file has NUL bytes, so it is not {} text; give JSON, JSONL, CSV, Parquet or plain text, and add \
             --encoding utf-16le for UTF-16 with no byte-order mark",
            self.encoding
        );
        ensure!(
            !head.starts_with(b"version https://git-lfs"),
            "this is a Git LFS pointer, not the data; run `git lfs pull`"
        );
        let name = self.name().to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension);
        let format = Format::detect(&head, extension, columns)?;
        let content = BufReader::with_capacity(1 << 16, Cursor::new(head).chain(decoded));
        match format {
            Format::Json => json::read(content, self.encoding, columns, visit),
            Format::Delimited(header) => delimited::read(content, self.encoding, &header, visit),
            Format::Text => text::read(content, self.encoding, visit).map(|()| None),
        }
    }
}

enum Format {
    Json,
    Delimited(delimited::Header),
    Text,
}

impl Format {
    /// Content that is clearly JSON wins over the extension, because files get renamed.
    fn detect(head: &[u8], extension: &str, columns: &Columns) -> Result<Self> {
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

/// The text of a row or cell that begins on `line`.
fn check_text(decoded: Vec<u8>, encoding: Encoding, line: usize) -> Result<String> {
    encoding.validate(decoded, line).map_err(|error| {
        anyhow!("{error}; save the file as UTF-8, or name its encoding, as in --encoding windows-1252")
    })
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
