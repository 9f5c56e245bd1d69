//! Reads settings' values from text, and writes them back. Each error says what to write instead.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use datasets::Encoding;
use jiff::{SignedDuration, Timestamp};
use reports::gate::{Limit, Thresholds};
use runs::{Amount, Shard};

use crate::protocol::Fields;

pub type Parsed<T> = Result<T, String>;

/// This is far above any model's context length.
const MAX_TOKENS: u32 = 1 << 24;
pub const MAX_REQUESTS: u32 = 100_000_000;
/// Arrivals are planned in whole microseconds.
const MAX_RATE: f64 = 1e6;

/// A value that can be written as text that its parser reads back.
pub trait FlagValue: 'static {
    fn to_text(&self) -> String;
}

macro_rules! written_as_displayed {
    ($($type:ty),*) => {$(
        impl FlagValue for $type {
            fn to_text(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
written_as_displayed!(
    bool, u16, u32, u64, usize, i64, f64, String, Amount, Shard, Timestamp, Encoding, Limit, Thresholds
);

impl FlagValue for PathBuf {
    fn to_text(&self) -> String {
        self.display().to_string()
    }
}

impl FlagValue for Duration {
    fn to_text(&self) -> String {
        self.as_secs_f64().to_string()
    }
}

impl FlagValue for Fields {
    fn to_text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

impl FlagValue for (String, String) {
    fn to_text(&self) -> String {
        format!("{}={}", self.0, self.1)
    }
}

/// Reads a type that has a parser of its own.
pub fn any<T: FromStr<Err: Display>>(text: &str) -> Parsed<T> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

pub fn path(text: &str) -> Parsed<PathBuf> {
    (!text.is_empty()).then(|| text.into()).ok_or_else(|| "give a path".into())
}

pub fn whole<T: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Parsed<T> {
    let number = text.trim().parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
}

pub fn number(text: &str, is_valid: impl Fn(f64) -> bool, advice: &str) -> Parsed<f64> {
    let number = text.trim().parse().ok().filter(|&number: &f64| number.is_finite() && is_valid(number));
    number.ok_or_else(|| advice.into())
}

pub fn tokens(text: &str) -> Parsed<u32> {
    whole(text, 1..=MAX_TOKENS)
}

pub fn tokens_or_zero(text: &str) -> Parsed<u32> {
    whole(text, 0..=MAX_TOKENS)
}

pub fn count(text: &str) -> Parsed<usize> {
    whole(text, 1..=MAX_REQUESTS as usize)
}

pub fn count_or_zero(text: &str) -> Parsed<usize> {
    whole(text, 0..=MAX_REQUESTS as usize)
}

/// Reads a number of requests a second, or `inf`.
pub fn rate(text: &str) -> Parsed<Amount> {
    let rate: Amount = any(text)?;
    let advice = || format!("give at most {MAX_RATE} requests a second, or inf for all at once");
    rate.finite().is_none_or(|rate| rate <= MAX_RATE).then_some(rate).ok_or_else(advice)
}

pub fn finite(text: &str) -> Parsed<f64> {
    number(text, |_| true, "give a number")
}

pub fn positive(text: &str) -> Parsed<f64> {
    number(text, |number| number > 0.0, "give a number above 0")
}

pub fn not_negative(text: &str) -> Parsed<f64> {
    number(text, |number| number >= 0.0, "give a number, 0 or more")
}

pub fn percent(text: &str) -> Parsed<f64> {
    number(text, |number| (0.0..=100.0).contains(&number), "give a number from 0 to 100")
}

pub fn seconds(text: &str) -> Parsed<Duration> {
    number(text, |number| (0.0..=1e9).contains(&number), "give a number of seconds")
        .map(Duration::from_secs_f64)
}

/// Reads a duration above zero, in seconds or with units.
pub fn duration(text: &str) -> Parsed<Duration> {
    let with_units = || Duration::try_from(text.parse::<SignedDuration>().ok()?).ok();
    let valid =
        seconds(text).ok().or_else(with_units).filter(|time| !time.is_zero() && time.as_secs() <= 1 << 30);
    valid.ok_or_else(|| "give a duration above 0, such as 90s, 20m or 1h30m".into())
}

/// Reads `KEY=VALUE`.
pub fn pair(text: &str) -> Parsed<(String, String)> {
    split(text, &['=']).ok_or_else(|| "write it as KEY=VALUE".into())
}

/// Splits `text` at the first of `separators`, if a key comes before it.
pub fn split(text: &str, separators: &[char]) -> Option<(String, String)> {
    let (key, value) = text.split_once(separators).filter(|(key, _)| !key.trim().is_empty())?;
    Some((key.trim().into(), value.trim().into()))
}
