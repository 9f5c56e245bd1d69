//! The keys of a TOML file with their lines, and how a key sets the setting of its name.

use anyhow::{Result, anyhow};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::spec::setting::{Arity, Setting};

/// The Jaro-Winkler similarity from which a known key is suggested for an unknown one.
const MIN_SIMILARITY: f64 = 0.8;

/// One key of a table.
#[derive(Clone, Default)]
pub struct Entry {
    /// The key as it is written.
    pub key: String,
    /// JSON has no infinity, so TOML's `inf` is a string here.
    pub value: Value,
    pub line: usize,
    /// The entries of a value that is a table.
    pub children: Vec<Entry>,
}

/// The entries at the top of a TOML document.
pub fn parse(text: &str) -> Result<Vec<Entry>> {
    let text = text.trim_start_matches('\u{feff}');
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        anyhow!("line {line}: this is not valid TOML: {}", error.message())
    })?;
    Ok(entries(table.get_ref(), text))
}

/// Removes the entry with this key, and returns it.
pub fn take(entries: &mut Vec<Entry>, key: &str) -> Option<Entry> {
    entries.iter().position(|entry| entry.key == key).map(|index| entries.remove(index))
}

impl Entry {
    pub fn error(&self, problem: &str) -> anyhow::Error {
        anyhow!("line {}: `{}`: {problem}", self.line, self.key)
    }

    /// Sets the one of `settings` that this entry names, and returns that setting's key.
    pub fn apply(&self, settings: &mut [Setting]) -> Option<Result<&'static str>> {
        let key = self.key.replace('-', "_");
        let negates = |setting: &Setting| {
            setting.form.arity == Arity::Toggle && key.strip_prefix("no_") == Some(setting.key)
        };
        let setting = settings
            .iter_mut()
            .find(|setting| setting.names().any(|name| name == key) || negates(setting))?;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let texts = match (&self.value, setting.form.arity) {
            (Value::Bool(on), _) if negates(setting) => vec![(!on).to_string()],
            (Value::Array(items), Arity::Many) => items.iter().map(text).collect(),
            (Value::Object(pairs), Arity::Many | Arity::Optional) => {
                pairs.iter().map(|(name, value)| format!("{name}={}", text(value))).collect()
            }
            (Value::Array(_), _) => return Some(Err(self.error("give one value, not a list"))),
            (value, _) => vec![text(value)],
        };
        Some(setting.set(&texts).map(|()| setting.key).map_err(|problem| self.error(&problem)))
    }
}

/// Returns "did you mean …?" if one of `known` is near enough to `word`.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let word = word.to_lowercase();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&word, name), name));
    let (_, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 >= MIN_SIMILARITY)?;
    Some(format!("did you mean `{name}`?"))
}

/// `text` is the whole file.
fn entries(table: &DeTable, text: &str) -> Vec<Entry> {
    let all = table.iter().map(|(key, value)| Entry {
        key: key.get_ref().to_string(),
        value: json(value.get_ref()),
        line: line_at(text, key.span().start),
        children: value.get_ref().as_table().map(|table| entries(table, text)).unwrap_or_default(),
    });
    all.collect()
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn json(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(whole) => i64::from_str_radix(whole.as_str(), whole.radix())
            .map_or_else(|_| whole.as_str().into(), Value::from),
        DeValue::Float(number) => {
            let finite = number.as_str().parse().ok().and_then(serde_json::Number::from_f64);
            finite.map_or_else(|| number.as_str().into(), Value::Number)
        }
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| json(item.get_ref())).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, value)| (key.get_ref().to_string(), json(value.get_ref()))).collect()
        }
    }
}
