//! A trace's timestamps, as its publisher wrote them or as a spreadsheet saved them again.
//!
//! `01/02/2024` and `1,185` mean one thing in America and another in Europe. Each stamp is read both
//! ways, and the column as a whole decides.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use formats::numbers;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// The year 2100 is below this many nanoseconds since 1970.
const MAX_NUMBER: f64 = 5e18;
/// A clock can still count this far ahead.
const MAX_OFFSET: Duration = Duration::from_secs(500_000_000_000_000);

#[derive(Clone, Copy)]
pub struct Stamp {
    american: Option<SignedDuration>,
    european: Option<SignedDuration>,
    /// Whether the text is a plain number, such as `1185.5`.
    is_plain: bool,
    /// The stamp's value if it is a number. The readings then take it as milliseconds, whatever the column's unit.
    pub number: Option<f64>,
}

/// The unit of timestamps that are numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    /// The unit of a time that is large enough to count from 1970.
    pub fn since_1970(number: f64) -> Option<Self> {
        match number {
            1e18.. => Some(Self::Nanoseconds),
            1e15.. => Some(Self::Microseconds),
            1e12.. => Some(Self::Milliseconds),
            1e9.. => Some(Self::Seconds),
            _ => None,
        }
    }

    /// The true length of a `time` in this unit that was read as milliseconds.
    pub fn correct(self, time: Duration) -> Duration {
        match self {
            Self::Seconds => time.saturating_mul(1000),
            Self::Milliseconds => time,
            Self::Microseconds => time / 1000,
            Self::Nanoseconds => time / 1_000_000,
        }
    }
}

impl Stamp {
    /// Reads a date and time, or a number.
    pub fn parse(value: &Value) -> Result<Self> {
        let text = value.as_str().unwrap_or_default().trim();
        let since_epoch = |time: DateTime| Some(TimeZone::UTC.to_timestamp(time).ok()?.as_duration());
        let reading = |european| {
            let number = value.as_f64().or_else(|| numbers::parse(text, european));
            number
                .filter(|number| number.abs() < MAX_NUMBER)
                .and_then(|number| SignedDuration::try_from_secs_f64(number / 1e3).ok())
                .or_else(|| text.parse().ok().map(Timestamp::as_duration))
                .or_else(|| since_epoch(text.parse().ok().or_else(|| local_format(text, european))?))
        };
        let number = value.as_f64().or_else(|| numbers::parse_alone(text));
        let stamp = Self {
            american: reading(false),
            european: reading(true),
            is_plain: text.parse::<f64>().is_ok(),
            number,
        };
        ensure!(
            stamp.american.or(stamp.european).is_some(),
            "cannot read the timestamp {value}; write a number, or 2024-01-31 18:15:46.680"
        );
        Ok(stamp)
    }
}

/// The unit of stamps that are large enough to count from 1970.
pub fn unit_since_1970(stamps: &[Stamp]) -> Option<TimeUnit> {
    TimeUnit::since_1970(stamps.iter().filter_map(|stamp| stamp.number).reduce(f64::min)?)
}

/// Each stamp's time since the earliest.
///
/// Every reader has one rule for the unit of numbers: it is the one that the user has `given`, else the one in which
/// they count from 1970, else the `usual` one of the file's columns.
pub fn offsets(
    stamps: &[Stamp],
    given: Option<TimeUnit>,
    usual: impl FnOnce() -> Result<TimeUnit>,
) -> Result<Vec<Duration>> {
    let numbers = stamps.iter().filter(|stamp| stamp.number.is_some()).count();
    ensure!(
        [0, stamps.len()].contains(&numbers),
        "some timestamps are numbers and some are dates; write them all alike"
    );
    let unit = match given.or(unit_since_1970(stamps)) {
        _ if numbers == 0 => TimeUnit::Milliseconds,
        Some(unit) => unit,
        None => usual()?,
    };
    let under = |reading: fn(&Stamp) -> Option<SignedDuration>| {
        let times: Vec<_> = stamps.iter().map(reading).collect::<Option<_>>()?;
        let earliest = times.iter().copied().min().unwrap_or_default();
        Some(times.into_iter().map(|time| unit.correct((time - earliest).unsigned_abs())).collect::<Vec<_>>())
    };
    let chosen = match (under(|stamp| stamp.american), under(|stamp| stamp.european)) {
        (Some(american), Some(european)) if american != european => {
            match (american.is_sorted(), european.is_sorted()) {
                (true, false) => Some(american),
                (false, true) => Some(european),
                _ => stamps.iter().all(|stamp| stamp.is_plain).then_some(american),
            }
        }
        (american, european) => american.or(european),
    };
    let offsets = chosen.context(
        "cannot tell whether the timestamps put the day or the month first, or what a comma in them means; \
         write them as 2024-01-31 18:15:46.680, or as 1185.5",
    )?;
    ensure!(
        offsets.iter().all(|&offset| offset < MAX_OFFSET),
        "the timestamps are too far apart; write them all alike"
    );
    Ok(offsets)
}

/// Such as `11/16/2023 6:15:46 PM`, `16.11.2023 18:15:46,68` or `16 Nov 2023 18:15`.
fn local_format(text: &str, day_first: bool) -> Option<DateTime> {
    let (date, time) = text.split_at(text[..text.find(':')?].rfind(' ')?);
    let date = date.trim_end_matches(',');
    let named_month = ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"];
    let date = named_month
        .iter()
        .find_map(|format| Date::strptime(format, date).ok())
        .or_else(|| numeric_date(date, day_first))?;
    let time = time.trim().trim_end_matches(" UTC").replace(',', ".");
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
    Some(date.to_datetime(formats.iter().find_map(|format| Time::strptime(format, &time).ok())?))
}

fn numeric_date(text: &str, day_first: bool) -> Option<Date> {
    let parts: Vec<i16> = text.split(['/', '.', '-']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (year, month, day) = match parts[..] {
        [year, month, day] if year > 31 => (year, month, day),
        [day, month, year] if day_first => (year, month, day),
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    Date::new(if year < 100 { year + 2000 } else { year }, month.try_into().ok()?, day.try_into().ok()?).ok()
}
