//! One of several clients that share a piece of work.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// More clients than any cluster would give to one benchmark.
const MAX_SHARDS: usize = 100_000;

/// Takes every `count`th item, from the one at `index` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Unchecked")]
pub struct Shard {
    index: usize,
    count: usize,
}

#[derive(Deserialize, JsonSchema)]
struct Unchecked {
    /// Which shard, from 0.
    index: usize,
    /// Of how many.
    count: usize,
}

impl Shard {
    /// The only shard, which takes everything.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Shard `index` of `count`, if there is such a one.
    pub fn new(index: usize, count: usize) -> Result<Self, String> {
        if !(1..=MAX_SHARDS).contains(&count) {
            return Err(format!("there can be 1 to {MAX_SHARDS} shards, not {count}"));
        }
        if index >= count {
            return Err(format!("shards count from 0, so the last of {count} is {}/{count}", count - 1));
        }
        Ok(Self { index, count })
    }

    /// Which shard it is, from 0.
    pub fn index(self) -> usize {
        self.index
    }

    /// How many shards there are.
    pub fn count(self) -> usize {
        self.count
    }

    /// All the shards that it is one of.
    pub fn all(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |index| Self { index, ..self })
    }

    /// Its own among `items`.
    pub fn pick<I: IntoIterator>(self, items: I) -> impl Iterator<Item = I::Item> {
        items.into_iter().skip(self.index).step_by(self.count)
    }

    /// How many of `total` items are its own.
    pub fn share(self, total: usize) -> usize {
        total.saturating_sub(self.index).div_ceil(self.count)
    }
}

impl TryFrom<Unchecked> for Shard {
    type Error = String;

    fn try_from(Unchecked { index, count }: Unchecked) -> Result<Self, String> {
        Self::new(index, count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let (index, count) = numbers.ok_or("write I/N, such as 0/4 for the first of four, or auto")?;
        Self::new(index, count)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// Parses `--start-at`, the time at which all shards start: a time with its zone, or seconds since 1970.
pub fn parse_start_time(text: &str) -> Result<Timestamp, String> {
    let since_1970 = || {
        let micros = text.trim().parse::<f64>().ok().filter(|seconds| *seconds >= 1e9)? * 1e6;
        Timestamp::from_microsecond(micros.round() as i64).ok()
    };
    let time = text.trim().parse().ok().or_else(since_1970);
    let time =
        time.ok_or("give a time with its zone, such as 2026-03-01T12:00:00Z, or $(($(date +%s) + 60))")?;
    let is_near = time.duration_since(Timestamp::now()) < SignedDuration::from_hours(7 * 24);
    is_near.then_some(time).ok_or_else(|| format!("{time} is over a week away; give a nearer time"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_take_every_item_once() {
        for total in 0..12 {
            let shards = || Shard::new(0, 5).unwrap().all();
            let mut taken: Vec<_> = shards().flat_map(|shard| shard.pick(0..total)).collect();
            taken.sort();
            assert_eq!(taken, (0..total).collect::<Vec<_>>());
            assert!(shards().all(|shard| shard.share(total) == shard.pick(0..total).count()));
        }
    }

    #[test]
    fn a_shard_that_cannot_be_is_refused_from_a_flag_and_from_a_file() {
        assert_eq!("2/2".parse::<Shard>().unwrap_err(), "shards count from 0, so the last of 2 is 1/2");
        assert!(["0/0", "-1/2", "1", "0/99999999999"].iter().all(|text| text.parse::<Shard>().is_err()));
        assert!(serde_json::from_str::<Shard>(r#"{"index": 0, "count": 0}"#).is_err());
    }
}
