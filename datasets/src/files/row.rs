//! One row of a file, and its fields by name.

use std::cell::Cell;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, anyhow};
use formats::{numbers, pattern};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::counts::TokenCount;

/// A row that may not have been parsed yet: most rows of a large file never are.
pub struct Row {
    pub place: Place,
    /// Its number among the file's rows, from 1. Several rows may share a line, so this can differ from its place.
    pub number: Option<u32>,
    content: Content,
}

/// Where a row is, counted from 1.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Line(usize),
    Row(usize),
}

pub(super) enum Content {
    Json(String),
    Parsed(Value),
}

/// A row's values. Names match whatever their case, spaces or punctuation.
pub struct Fields {
    fields: Vec<Field>,
    /// The row's number in its file. A part of a row has none.
    pub source_row: Option<u32>,
}

struct Field {
    name: String,
    value: Value,
    was_read: Cell<bool>,
}

impl Row {
    /// [`DataFile::read`](super::DataFile::read) gives it its number.
    pub(super) fn new(place: Place, content: Content) -> Self {
        Self { place, number: None, content }
    }

    pub fn fields(self) -> Result<Fields> {
        let value = match self.content {
            Content::Json(text) => parse_json(&text).with_context(|| self.place.to_string())?,
            Content::Parsed(value) => value,
        };
        Ok(Fields { source_row: self.number, ..Fields::from(value) })
    }

    /// Fails if the row is not valid JSON. This builds no values, so it is much faster than [`Self::fields`].
    pub fn check_syntax(self) -> Result<()> {
        match &self.content {
            Content::Json(text) if serde_json::from_str::<IgnoredAny>(text).is_err() => {
                self.fields().map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Whether it is a line of plain text.
    pub fn is_plain_text(&self) -> bool {
        matches!(self.content, Content::Parsed(Value::String(_)))
    }

    /// Roughly how many bytes of memory the row takes.
    pub fn size(&self) -> usize {
        fn size_of_value(value: &Value) -> usize {
            let inside = match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(size_of_value).sum(),
                Value::Object(fields) => fields.values().map(size_of_value).sum(),
                _ => 0,
            };
            size_of::<Value>() + inside
        }
        let size = match &self.content {
            Content::Json(text) => text.len(),
            Content::Parsed(value) => size_of_value(value),
        };
        size.min(super::MAX_ROW_BYTES)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Row(number) => write!(f, "row {number}"),
        }
    }
}

/// A bare list is a list of messages, and any other bare value a prompt.
impl From<Value> for Fields {
    fn from(value: Value) -> Self {
        let named = match value {
            Value::Object(fields) => fields.into_iter().collect(),
            Value::Array(_) => vec![("messages".into(), value)],
            _ => vec![("prompt".into(), value)],
        };
        let fields = named.into_iter().map(|(name, value)| Field { name, value, was_read: Cell::new(false) });
        Self { fields: fields.collect(), source_row: None }
    }
}

impl Fields {
    /// The fields of an object, which a table may hold as JSON text.
    pub fn from_cell(value: Value) -> Self {
        unpacked(value).into()
    }

    /// `name` in the form that the other methods take: in lower case, with only its letters and digits.
    pub fn plain_name(name: &str) -> String {
        name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
    }

    /// Whether the row has one of these fields, even a blank one.
    pub fn has(&self, names: &[&str]) -> bool {
        self.fields.iter().any(|field| names.iter().any(|wanted| same_name(&field.name, wanted)))
    }

    /// Whether no field holds anything.
    pub fn is_blank(&self) -> bool {
        self.fields.iter().all(Field::is_blank)
    }

    /// Whether the row sums up a spreadsheet: it has a word such as "Total", and then only numbers.
    pub fn is_row_of_totals(&self) -> bool {
        let mut filled = self.fields.iter().filter(|field| !field.is_blank());
        let Some(first) = filled.next() else { return false };
        let total = pattern!(r"(?i)^\s*(?:(?:sub|grand )?totals?|sum|average|mean):?\s*$");
        if !first.value.as_str().is_some_and(|cell| total.is_match(cell)) {
            return false;
        }
        let is_label = ["class", "sessionid", "requestid"].iter().any(|label| same_name(&first.name, label));
        let is_number = |field: &Field| {
            field.value.is_number() || field.value.as_str().and_then(numbers::parse_alone).is_some()
        };
        let others: Vec<_> = filled.collect();
        !is_label && !others.is_empty() && others.into_iter().all(is_number)
    }

    /// A number that is equal for equal rows, within one process.
    pub fn content_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for field in &self.fields {
            (&field.name, &field.value).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Counts these fields as read. They only label the row, or repeat what its other fields say.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.get(&[name]);
        }
    }

    /// The row's own names, for an error message.
    pub fn names(&self) -> String {
        let names: Vec<_> = self.fields.iter().take(12).map(|field| format!("{:?}", field.name)).collect();
        names.join(", ")
    }

    /// The first of these fields that is not blank. It then counts as read.
    pub fn get(&self, names: &[&str]) -> Option<&Value> {
        let named = |wanted: &&str| {
            self.fields.iter().find(|field| same_name(&field.name, wanted) && !field.is_blank())
        };
        names.iter().find_map(named).inspect(|field| field.was_read.set(true)).map(|field| &field.value)
    }

    /// The fields that hold something, and that nothing has asked for.
    pub fn unread(&self) -> impl Iterator<Item = (&str, &Value)> {
        let unread = self.fields.iter().filter(|field| !field.was_read.get() && !field.is_blank());
        unread.map(|field| (field.name.as_str(), &field.value))
    }

    pub fn text(&self, names: &[&str]) -> Option<String> {
        match self.get(names)? {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    /// A list, which a cell of a table holds as JSON text. Only a cell under the first name is parsed, since a prompt
    /// that merely looks like JSON is not one.
    pub fn list(&self, names: &[&str]) -> Option<Vec<Value>> {
        let value = self.get(&names[..1]).cloned().map(unpacked);
        if let Value::Array(items) = value.or_else(|| self.get(names).cloned())? { Some(items) } else { None }
    }

    pub fn count(&self, names: &[&str]) -> Result<Option<TokenCount>> {
        self.get(names).map_or(Ok(None), TokenCount::parse)
    }
}

impl Field {
    fn is_blank(&self) -> bool {
        self.value.is_null() || self.value.as_str().is_some_and(|text| text.trim().is_empty())
    }
}

/// The value that a string holds as JSON, or else the value itself.
pub fn unpacked(value: Value) -> Value {
    let is_small =
        |text: &&str| text.bytes().filter(|byte| b",[{".contains(byte)).count() <= super::MAX_ROW_VALUES;
    value.as_str().filter(is_small).and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

/// Whether `name` is `wanted`, once it is in lower case and has only its letters and digits.
pub(super) fn same_name(name: &str, wanted: &str) -> bool {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).eq(wanted.chars())
}

/// Parses the JSON text of one row.
pub(super) fn parse_json(text: &str) -> Result<Value> {
    serde_json::from_str(text).or_else(|error| {
        serde_json::from_str(&formats::json::repair(text)).map_err(|_| {
            let reason = error.to_string();
            anyhow!(
                "not valid JSON ({}); correct or remove this row",
                reason.split(" at line").next().unwrap_or(&reason)
            )
        })
    })
}
