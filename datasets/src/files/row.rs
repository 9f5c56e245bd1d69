//! One row of a file, and its fields by name.

use std::fmt;

use anyhow::{Context, Result};
use formats::numbers;
use serde_json::Value;

use super::json;

/// A row that may not have been parsed yet: most rows of a large file never are.
pub struct Row {
    pub place: Place,
    pub(super) content: Content,
}

/// Where a row is, counted from 1.
#[derive(Clone, Copy)]
pub enum Place {
    Line(usize),
    Row(usize),
}

pub(super) enum Content {
    Json(String),
    Parsed(Value),
}

/// A row's values. Names match whatever their case, spaces or punctuation.
pub struct Fields(Vec<(String, Value)>);

impl Row {
    pub fn fields(self) -> Result<Fields> {
        Ok(Fields::from(match self.content {
            Content::Json(text) => json::parse(&text).with_context(|| self.place.to_string())?,
            Content::Parsed(value) => value,
        }))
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
        Self(match value {
            Value::Object(fields) => fields.into_iter().collect(),
            Value::Array(_) => vec![("messages".into(), value)],
            _ => vec![("prompt".into(), value)],
        })
    }
}

impl Fields {
    /// Whether the row has one of these fields, even a blank one.
    pub fn has(&self, names: &[&str]) -> bool {
        self.0.iter().any(|(name, _)| names.iter().any(|wanted| same_name(name, wanted)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The row's own names, for an error message.
    pub fn names(&self) -> String {
        let names: Vec<_> = self.0.iter().take(12).map(|(name, _)| format!("{name:?}")).collect();
        names.join(", ")
    }

    /// The first of these fields that is not blank.
    pub fn get(&self, names: &[&str]) -> Option<&Value> {
        let is_blank =
            |value: &Value| value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
        let named =
            |wanted: &&str| self.0.iter().find(|(name, value)| same_name(name, wanted) && !is_blank(value));
        names.iter().find_map(named).map(|(_, value)| value)
    }

    pub fn text(&self, names: &[&str]) -> Option<String> {
        match self.get(names)? {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    /// A list, which a cell of a table holds as JSON text. A prompt that merely looks like JSON is not one.
    pub fn list(&self, names: &[&str]) -> Option<Vec<Value>> {
        match self.get(names)? {
            Value::Array(items) => Some(items.clone()),
            _ => {
                let text = self.get(&names[..1])?.as_str()?;
                let values = text.bytes().filter(|byte| b",[{".contains(byte)).count();
                (values <= super::MAX_ROW_VALUES).then(|| serde_json::from_str(text).ok())?
            }
        }
    }

    /// A number of tokens.
    pub fn count(&self, names: &[&str]) -> Result<Option<u32>> {
        let Some(value) = self.get(names) else { return Ok(None) };
        let count = match value {
            Value::String(text) if numbers::is_missing(text) => return Ok(None),
            // A count has no fraction, so of the two readings of `1.000` the larger is meant.
            Value::String(text) => {
                [false, true].into_iter().filter_map(|comma| whole_number(numbers::parse(text, comma)?)).max()
            }
            _ => value.as_f64().and_then(whole_number),
        };
        count
            .map(Some)
            .with_context(|| format!("{value} is not a number of tokens; write a whole number, such as 1024"))
    }
}

pub fn whole_number(number: f64) -> Option<u32> {
    (number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as u32)
}

/// Whether `name` is `wanted`, once it is in lower case and has only its letters and digits.
pub(super) fn same_name(name: &str, wanted: &str) -> bool {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).eq(wanted.chars())
}
