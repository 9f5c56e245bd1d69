//! Parsers for flag values. Each error says what to write instead.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Map, Value};

type Parsed<T> = Result<T, String>;

/// Far above any model's context.
const MAX_TOKENS: u32 = 1 << 24;
const MAX_REQUESTS: u32 = 100_000_000;

fn whole(text: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
    let number = text.trim().parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
}

fn number(text: &str, is_valid: impl Fn(f64) -> bool, advice: &str) -> Parsed<f64> {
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
    whole(text, 1..=MAX_REQUESTS).map(|count| count as usize)
}

pub fn count_or_zero(text: &str) -> Parsed<usize> {
    whole(text, 0..=MAX_REQUESTS).map(|count| count as usize)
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

pub fn range_ratio(text: &str) -> Parsed<f64> {
    let advice = "give a number from 0 to below 1; 0 makes all lengths equal, as 1 did in old vLLM";
    number(text, |number| (0.0..1.0).contains(&number), advice)
}

pub fn seconds(text: &str) -> Parsed<Duration> {
    number(text, |number| (0.0..=1e9).contains(&number), "give a number of seconds")
        .map(Duration::from_secs_f64)
}

pub fn timeout(text: &str) -> Parsed<Duration> {
    positive(text).and_then(|_| seconds(text))
}

/// `KEY=VALUE`.
pub fn pair(text: &str) -> Parsed<(String, String)> {
    split(text, &['=']).ok_or_else(|| "write it as KEY=VALUE".into())
}

/// `KEY=VALUE`, or `Key: value` as for curl. Unlike clap's own error, this one does not repeat a key.
pub fn header(text: &str) -> anyhow::Result<(String, String)> {
    split(text, &['=', ':']).ok_or_else(|| anyhow::anyhow!("a --header has no name; write it as NAME=VALUE"))
}

fn split(text: &str, separators: &[char]) -> Option<(String, String)> {
    let (key, value) = text.split_once(separators).filter(|(key, _)| !key.trim().is_empty())?;
    Some((key.trim().into(), value.trim().into()))
}

pub fn id_prefix(text: &str) -> Parsed<String> {
    let fits_a_header = text.bytes().all(|byte| byte.is_ascii_graphic());
    fits_a_header.then(|| text.into()).ok_or_else(|| "use ASCII, with no spaces".into())
}

pub fn json_object(text: &str) -> Parsed<Map<String, Value>> {
    serde_json::from_str(text)
        .map_err(|error| format!("{error}; give a JSON object, such as '{{\"top_k\": 20}}'"))
}
