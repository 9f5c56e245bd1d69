//! A trace's timestamps, as its publisher wrote them or as a spreadsheet saved them again.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::files::numbers;

/// A timestamp under each of two readings, which differ for a date such as 01/02/2024.
#[derive(Clone, Copy)]
pub struct Stamp {
    month_first: Option<SignedDuration>,
    day_first: Option<SignedDuration>,
}

impl Stamp {
    /// Reads a date and time, or a number of units that are `unit` seconds long.
    pub fn parse(text: &str, unit: f64) -> Result<Self> {
        let text = text.trim();
        let since_epoch = |time: DateTime| Some(TimeZone::UTC.to_timestamp(time).ok()?.as_duration());
        let plain = numbers::decimal(text)
            .and_then(|number| SignedDuration::try_from_secs_f64(number * unit).ok())
            .filter(|time| Timestamp::from_duration(*time).is_ok())
            .or_else(|| text.parse().ok().map(Timestamp::as_duration))
            .or_else(|| since_epoch(text.parse().ok()?));
        let reading = |day_first| plain.or_else(|| since_epoch(local_format(text, day_first)?));
        match (reading(false), reading(true)) {
            (None, None) => {
                bail!("cannot read the timestamp {text:?}; write a number, or 2024-01-31 18:15:46.680")
            }
            (month_first, day_first) => Ok(Self { month_first, day_first }),
        }
    }
}

/// Each stamp's time since the earliest.
pub fn offsets(stamps: &[Stamp]) -> Result<Vec<Duration>> {
    let under = |reading: fn(&Stamp) -> Option<SignedDuration>| {
        let times: Vec<_> = stamps.iter().map(reading).collect::<Option<_>>()?;
        let earliest = times.iter().copied().min().unwrap_or_default();
        Some(times.into_iter().map(|time| (time - earliest).unsigned_abs()).collect::<Vec<_>>())
    };
    let readings = match (under(|stamp| stamp.month_first), under(|stamp| stamp.day_first)) {
        (Some(one), Some(other)) => (one == other).then_some(one),
        (one, other) => one.or(other),
    };
    readings.context("cannot tell whether the dates put the day or the month first; write them as 2024-01-31")
}

/// Such as `11/16/2023 6:15:46 PM`, `16.11.2023 18:15:46,68` or `2023/11/16 18:15`.
fn local_format(text: &str, day_first: bool) -> Option<DateTime> {
    let (date, time) = text.split_once(' ')?;
    let parts: Vec<i16> = date
        .trim_end_matches(',')
        .split(['/', '.', '-'])
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let (year, month, day) = match parts[..] {
        [year, month, day] if year > 31 => (year, month, day),
        [day, month, year] if day_first => (year, month, day),
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    let year = if year < 100 { year + 2000 } else { year };
    let time = time.trim().trim_end_matches(" UTC").replace(',', ".");
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
    let time = formats.iter().find_map(|format| Time::strptime(format, &time).ok())?;
    Some(Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?.to_datetime(time))
}
