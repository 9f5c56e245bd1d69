//! The keys of a TOML table as flags, so that a suite takes whatever the commands take, and checks it alike.

use std::error::Error as _;

use anyhow::{Result, anyhow, bail};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

/// How alike a key must be to be suggested, by Jaro and Winkler's measure.
const ALIKE: f64 = 0.8;

#[derive(Clone)]
pub struct Setting {
    /// Once it is checked, it has underscores for dashes.
    pub key: String,
    /// TOML's `inf` is the string.
    pub value: Value,
    pub line: usize,
    /// A table's own keys.
    pub inner: Settings,
}

#[derive(Clone, Default)]
pub struct Settings(pub Vec<Setting>);

impl Settings {
    /// `text` is the whole file.
    pub fn of(table: &DeTable, text: &str) -> Self {
        let setting =
            |(key, value): (&toml::Spanned<std::borrow::Cow<str>>, &toml::Spanned<DeValue>)| Setting {
                key: key.get_ref().to_string(),
                value: json(value.get_ref()),
                line: line_at(text, key.span().start),
                inner: value.get_ref().as_table().map(|table| Self::of(table, text)).unwrap_or_default(),
            };
        Self(table.iter().map(setting).collect())
    }

    /// Fails on the first key that is not among `known`, and suggests the nearest.
    pub fn checked(mut self, known: &[String], place: &str) -> Result<Self> {
        for setting in &mut self.0 {
            setting.key = setting.key.replace('-', "_");
            if !known.contains(&setting.key) {
                let advice = suggestion(&setting.key, known)
                    .unwrap_or_else(|| "docs/nightly.md lists the keys".into());
                bail!("line {}: `{}` is not a key of {place}; {advice}", setting.line, setting.key);
            }
        }
        Ok(self)
    }

    /// These, and those of `defaults` that they do not set.
    pub fn over(mut self, defaults: &Self) -> Self {
        let kept = defaults.0.iter().filter(|default| self.0.iter().all(|own| own.key != default.key));
        self.0.splice(0..0, kept.cloned().collect::<Vec<_>>());
        self
    }

    pub fn take(&mut self, key: &str) -> Option<Setting> {
        self.0.iter().position(|setting| setting.key == key).map(|place| self.0.remove(place))
    }

    pub fn take_text(&mut self, key: &str) -> Result<Option<String>> {
        let text = |setting: Setting| {
            setting.value.as_str().map(String::from).ok_or_else(|| setting.error("give a text in quotes"))
        };
        self.take(key).map(text).transpose()
    }

    /// Gives them as flags to `parse`, after `command`. An error names the line of the key at fault,
    /// or else `line`.
    pub fn parse<T>(
        &self,
        command: &str,
        line: usize,
        parse: impl Fn(&[String]) -> Result<T, clap::Error>,
    ) -> Result<(T, Vec<String>)> {
        let arguments: Vec<_> =
            [command.into()].into_iter().chain(self.0.iter().flat_map(Setting::flags)).collect();
        Ok((parse(&arguments).map_err(|error| self.explain(&error, line))?, arguments))
    }

    fn explain(&self, error: &clap::Error, line: usize) -> anyhow::Error {
        let context = |kind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
        // "--num-prompts <N>" becomes "num_prompts".
        let keys = |kind| {
            let flags = context(kind);
            let names =
                flags.split("--").skip(1).filter_map(|flag| flag.split([' ', '|', '>', ',', '=']).next());
            names.map(|name| name.replace('-', "_").replace("goodput", "slo")).collect::<Vec<_>>()
        };
        let at_fault = keys(ContextKind::InvalidArg);
        let problem = match error.kind() {
            ErrorKind::MissingRequiredArgument => {
                return anyhow!("line {line}: this needs `{}`", at_fault.join("` or `"));
            }
            ErrorKind::ArgumentConflict => {
                format!("it does not go with `{}`; remove one", keys(ContextKind::PriorArg).join("`, `"))
            }
            ErrorKind::TooManyValues => "give true or false".into(),
            ErrorKind::InvalidValue if !context(ContextKind::ValidValue).is_empty() => {
                format!("give one of {}", context(ContextKind::ValidValue))
            }
            _ if at_fault.is_empty() => {
                return anyhow!("line {line}: {}", error.to_string().trim_start_matches("error: ").trim());
            }
            _ => error.source().map_or_else(|| "give it a value".into(), ToString::to_string),
        };
        let found = self.0.iter().find(|setting| at_fault.contains(&setting.key.replace("goodput", "slo")));
        found.map_or_else(
            || anyhow!("line {line}: {}: {problem}", at_fault.join(", ")),
            |setting| setting.error(&problem),
        )
    }
}

impl Setting {
    pub fn error(&self, problem: &str) -> anyhow::Error {
        anyhow!("line {}: `{}`: {problem}", self.line, self.key)
    }

    fn flags(&self) -> Vec<String> {
        let flag = if self.key == "slo" { "goodput".into() } else { self.key.replace('_', "-") };
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let values = match (&self.value, flag.as_str()) {
            (Value::Bool(false), "ignore-eos") => return vec!["--no-ignore-eos".into()],
            (Value::Bool(on), "busy-poll") => vec![if *on { "on" } else { "off" }.into()],
            (Value::Bool(on), _) => return Vec::from_iter(on.then(|| format!("--{flag}"))),
            (Value::Object(limits), "goodput") => limits
                .iter()
                .map(|(name, ms)| format!("{}:{}", name.trim_end_matches("_ms"), plain(ms)))
                .collect(),
            (Value::Object(pairs), "header" | "metadata") => {
                pairs.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect()
            }
            (Value::Array(items), "goodput" | "header" | "metadata") => items.iter().map(plain).collect(),
            // As one value, a list where a number belongs is refused. As several, the last would count.
            (Value::Array(items), _) => vec![items.iter().map(plain).collect::<Vec<_>>().join(",")],
            (value, _) => vec![plain(value)],
        };
        values.into_iter().map(|value| format!("--{flag}={value}")).collect()
    }
}

/// "did you mean …?", if one of `known` is near enough.
pub fn suggestion(word: &str, known: &[impl AsRef<str>]) -> Option<String> {
    let word = word.to_lowercase();
    let scored = known.iter().map(AsRef::as_ref).map(|name| (strsim::jaro_winkler(&word, name), name));
    let (_, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 >= ALIKE)?;
    Some(format!("did you mean `{name}`?"))
}

pub fn line_at(text: &str, offset: usize) -> usize {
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
