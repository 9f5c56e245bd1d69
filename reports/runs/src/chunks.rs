//! The times of a reply's chunks, packed, since a long run has hundreds of millions.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Times in whole microseconds, which JSON holds as a list.
///
/// A stream is steady, so each gap is kept as its difference from the gap before: one or two bytes.
#[derive(Clone, Default, PartialEq)]
pub struct Chunks {
    /// Zigzag numbers, seven bits to a byte, the lowest first.
    bytes: Box<[u8]>,
    len: usize,
    last: u64,
}

/// Set in each byte of a number but its last.
const MORE: u8 = 0x80;

impl Chunks {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first time.
    pub fn first(&self) -> Option<Duration> {
        self.iter().next()
    }

    /// The last time.
    pub fn last(&self) -> Option<Duration> {
        (!self.is_empty()).then(|| Duration::from_micros(self.last))
    }

    /// Every time, in order.
    pub fn iter(&self) -> impl Iterator<Item = Duration> + '_ {
        self.micros().map(Duration::from_micros)
    }

    /// Each time but the first, with the gap that it ended.
    pub fn gaps(&self) -> impl Iterator<Item = (Duration, Duration)> + '_ {
        let mut times = self.micros();
        let mut before = times.next().unwrap_or(0);
        times.map(move |time| {
            let gap = time.saturating_sub(std::mem::replace(&mut before, time));
            (Duration::from_micros(time), Duration::from_micros(gap))
        })
    }

    fn from_micros(times: impl Iterator<Item = u64>) -> Self {
        let (mut bytes, mut len, mut last, mut last_gap) =
            (Vec::with_capacity(2 * times.size_hint().0), 0, 0, 0);
        for time in times {
            let gap = time.wrapping_sub(last) as i64;
            let change = gap.wrapping_sub(last_gap);
            let mut zigzag = ((change << 1) ^ (change >> 63)) as u64;
            while zigzag >= MORE.into() {
                bytes.push(zigzag as u8 | MORE);
                zigzag >>= 7;
            }
            bytes.push(zigzag as u8);
            (len, last, last_gap) = (len + 1, time, gap);
        }
        // A copy, since an allocator may shrink a block without taking any of it back.
        Self { bytes: bytes.as_slice().into(), len, last }
    }

    fn micros(&self) -> impl Iterator<Item = u64> + '_ {
        let (mut bytes, mut time, mut gap) = (self.bytes.iter(), 0_u64, 0_u64);
        std::iter::from_fn(move || {
            let mut zigzag = 0;
            for shift in (0..).step_by(7) {
                let byte = bytes.next()?;
                zigzag |= u64::from(byte & !MORE) << shift;
                if byte & MORE == 0 {
                    break;
                }
            }
            gap = gap.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
            time = time.wrapping_add(gap);
            Some(time)
        })
    }
}

/// Rounds each time to the nearest microsecond.
impl FromIterator<Duration> for Chunks {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let micros = |time: Duration| {
            time.as_secs()
                .saturating_mul(1_000_000)
                .saturating_add(u64::from((time.subsec_nanos() + 500) / 1000))
        };
        Self::from_micros(times.into_iter().map(micros))
    }
}

impl fmt::Debug for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Chunks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.micros())
    }
}

impl<'de> Deserialize<'de> for Chunks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from_micros(Vec::deserialize(deserializer)?.into_iter()))
    }
}

impl JsonSchema for Chunks {
    fn schema_name() -> Cow<'static, str> {
        "Chunks".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<u64>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_times_come_back_as_they_went_in() {
        for times in [vec![], vec![0], vec![63, 64, 64, 9000, 5], vec![u64::MAX, 0, 1 << 63, u64::MAX]] {
            let times: Vec<_> = times.into_iter().map(Duration::from_micros).collect();
            let chunks: Chunks = times.iter().copied().collect();
            assert_eq!(chunks.iter().collect::<Vec<_>>(), times);
            assert_eq!(
                (chunks.len(), chunks.first(), chunks.last()),
                (times.len(), times.first().copied(), times.last().copied())
            );
        }
    }

    #[test]
    fn a_stream_with_a_millisecond_of_jitter_takes_two_bytes_a_chunk() {
        let chunks = Chunks::from_micros((1..=1000).map(|token| 30_000 * token + token * 7919 % 1000));
        assert!(chunks.bytes.len() <= 2 * 1000 + 2, "{} bytes", chunks.bytes.len());
    }
}
