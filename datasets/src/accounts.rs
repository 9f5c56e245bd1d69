//! The one accounting that every reader goes through: each row and field of a file is used, or is named as unused.
//!
//! The rules that all readers share are here too: which rows are blank, totals, failed requests or duplicates.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use crate::files::{Columns, DataFile, Fields, Row};

/// A file with more kinds of unused field than this has only the first named.
const MAX_FIELD_NAMES: usize = 20;

/// Why a row was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    /// It has no prompt.
    Blank,
    /// It sums up a spreadsheet.
    Totals,
    /// It records a request that failed.
    Failed,
    /// It records the same call as another row.
    Duplicate,
    /// It is a request for a route that cannot be timed, such as `/health`.
    OtherRoute,
    /// It is a span of an agent or a tool.
    NoCall,
    /// It is a span of an embedding or a rerank.
    Pooling,
    /// It is a call that has neither messages nor a token count.
    NoPrompt,
    /// It is a conversation in which no turn of a user was answered.
    NoAnswer,
    /// It is outside the lengths that vLLM takes from ShareGPT.
    LengthFilter,
    /// It does not fit the server's context.
    TooLong,
    /// Enough other rows were drawn.
    NotDrawn,
}

/// What became of a file's rows. Those that were sent and those that were left out add up to those in the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowCounts {
    /// The rows in the file. Where a row holds spans or requests, each of those counts as one.
    pub in_file: usize,
    /// The rows that were sent at least once.
    pub sent: usize,
    /// The others, by reason.
    pub left_out: BTreeMap<LeftOut, usize>,
}

/// What a reader makes of one row.
pub enum Reading<T> {
    Used(T),
    LeftOut(LeftOut),
}

#[derive(Clone, Default)]
pub struct Accounts {
    pub counts: RowCounts,
    /// What the file's rows are called, if not "rows".
    pub row_name: Option<&'static str>,
    unused_fields: BTreeSet<String>,
    notes: BTreeSet<String>,
}

/// The rows that have an id, to find those that a file holds twice. Rows with no id are never duplicates, since equal
/// requests do arrive.
#[derive(Default)]
pub struct SeenRows(HashMap<String, u64>);

/// Whether a row with these recorded lengths stands for a request that failed.
pub fn has_failed(input_len: Option<u32>, output_len: Option<u32>) -> bool {
    input_len == Some(0) || output_len == Some(0)
}

impl SeenRows {
    /// Whether an earlier row had this `id` and the same content.
    pub fn is_duplicate(&mut self, id: String, row: &Fields) -> bool {
        let content = row.content_hash();
        self.0.insert(id, content) == Some(content)
    }
}

impl Accounts {
    /// Hands each row of `file` to `reader`, as [`Self::read_row`] does.
    pub fn read_file(
        &mut self,
        file: &DataFile,
        columns: &Columns,
        mut reader: impl FnMut(&Fields, &mut Self) -> Result<Reading<()>>,
    ) -> Result<()> {
        file.read_whole(columns, &mut |row| {
            self.read_row(row, &mut reader)?;
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Counts `row`, and hands it to `reader` unless it is blank or a row of totals. The fields that the reader does not
    /// ask for are noted. A row that is used must later be counted as sent or as left out.
    pub fn read_row<T>(
        &mut self,
        row: Row,
        reader: impl FnOnce(&Fields, &mut Self) -> Result<Reading<T>>,
    ) -> Result<Option<T>> {
        self.counts.in_file += 1;
        let place = row.place;
        let fields = row.fields()?;
        let reading = if fields.is_blank() {
            Reading::LeftOut(LeftOut::Blank)
        } else if fields.is_row_of_totals() {
            Reading::LeftOut(LeftOut::Totals)
        } else {
            reader(&fields, self).context(place)?
        };
        match reading {
            Reading::Used(used) => {
                self.add_unread(&fields);
                Ok(Some(used))
            }
            Reading::LeftOut(reason) => {
                self.leave_out(reason, 1);
                Ok(None)
            }
        }
    }

    /// Counts the `parts` of a row, such as its spans, in place of the row.
    pub fn split_row(&mut self, parts: usize) {
        self.counts.in_file = self.counts.in_file + parts - 1;
    }

    /// Counts `rows` that no reader was handed.
    pub fn skip(&mut self, reason: LeftOut, rows: usize) {
        self.counts.in_file += rows;
        self.leave_out(reason, rows);
    }

    pub fn leave_out(&mut self, reason: LeftOut, rows: usize) {
        if rows > 0 {
            *self.counts.left_out.entry(reason).or_default() += rows;
        }
    }

    /// Counts the `rows` of a conversation that was offered for sending, and that either `fits` the context or not.
    pub fn count_offer(&mut self, rows: usize, fits: bool) {
        if fits {
            self.counts.sent += rows;
        } else {
            self.leave_out(LeftOut::TooLong, rows);
        }
    }

    /// Notes the fields of a row, or of a part of one, that its reader did not ask for.
    pub fn add_unread(&mut self, fields: &Fields) {
        for (name, _) in fields.unread() {
            if self.unused_fields.len() < MAX_FIELD_NAMES && !self.unused_fields.contains(name) {
                self.unused_fields.insert(name.chars().take(40).collect());
            }
        }
    }

    /// Notes another way in which the requests differ from the file.
    pub fn note(&mut self, note: &str) {
        if !self.notes.contains(note) {
            self.notes.insert(note.into());
        }
    }

    /// The same notes with no rows counted, for a second pass over the file.
    pub fn for_another_pass(&self) -> Self {
        Self { counts: RowCounts::default(), ..self.clone() }
    }

    /// The sentences for the run's summary.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.unused_fields.is_empty() {
            let names: Vec<_> = self.unused_fields.iter().map(|name| format!("`{name}`")).collect();
            sentences.push(format!("these fields of the file were not sent: {}.", names.join(", ")));
        }
        sentences.extend(self.notes.iter().cloned());
        let all = format!("the file's {} {}", self.counts.in_file, self.row_name.unwrap_or("rows"));
        for (reason, rows) in &self.counts.left_out {
            if let Some(which) = reason.in_words() {
                sentences.push(format!("left out {rows} of {all}: {which}."));
            }
        }
        sentences
    }
}

impl RowCounts {
    pub(crate) fn add(&mut self, other: Self) {
        self.in_file += other.in_file;
        self.sent += other.sent;
        for (reason, rows) in other.left_out {
            *self.left_out.entry(reason).or_default() += rows;
        }
    }

    pub(crate) fn add_up(&self) -> bool {
        self.sent + self.left_out.values().sum::<usize>() == self.in_file
    }
}

impl LeftOut {
    /// The summary has lines of its own for the two reasons that have no words here.
    fn in_words(self) -> Option<&'static str> {
        Some(match self {
            Self::Blank => "rows with a blank prompt",
            Self::Totals => "rows of totals",
            Self::Failed => "records of failed requests",
            Self::Duplicate => "second records of one call",
            Self::OtherRoute => "requests that no API here can time",
            Self::NoCall => "those that call no model",
            Self::Pooling => "embeddings and reranks, which count as a tool's time",
            Self::NoPrompt => "calls with neither messages nor a token count",
            Self::NoAnswer => "conversations in which no turn of a user was answered",
            Self::LengthFilter => "conversations outside vLLM's limits on length",
            Self::TooLong | Self::NotDrawn => return None,
        })
    }
}
