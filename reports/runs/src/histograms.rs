//! Latency distributions in a form that is small, and that merges exactly.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self as hdr, Serializer as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::Record;

const SIGNIFICANT_DIGITS: u8 = 3;

/// HDR histograms of microseconds, keyed `ttft`, `tpot`, `itl` and `e2el`. Each is stored as base64
/// of HdrHistogram's compressed V2 encoding.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histograms(BTreeMap<String, Histogram<u64>>);

impl Histograms {
    /// The latencies of the completed requests among `records`.
    pub fn of(records: &[Record]) -> Self {
        let all = [
            ("ttft", histogram(records.iter().filter_map(Record::ttft))),
            ("tpot", histogram(records.iter().filter_map(Record::tpot))),
            ("itl", histogram(records.iter().flat_map(Record::itls))),
            ("e2el", histogram(records.iter().filter_map(Record::e2el))),
        ];
        Self(all.into_iter().filter(|(_, values)| !values.is_empty()).map(|(k, v)| (k.into(), v)).collect())
    }

    /// One latency's histogram, if it was measured.
    pub fn get(&self, key: &str) -> Option<&Histogram<u64>> {
        self.0.get(key)
    }
}

pub(crate) fn histogram(latencies: impl Iterator<Item = Duration>) -> Histogram<u64> {
    let mut histogram = Histogram::new(SIGNIFICANT_DIGITS).expect("three digits are allowed");
    for latency in latencies {
        let micros = latency.as_micros().min(1 << 50) as u64;
        histogram.record(micros).expect("the histogram grows to hold any value below 2^62");
    }
    histogram
}

impl Serialize for Histograms {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut encoded = BTreeMap::new();
        for (key, histogram) in &self.0 {
            let mut bytes = Vec::new();
            hdr::V2DeflateSerializer::new().serialize(histogram, &mut bytes).map_err(ser::Error::custom)?;
            encoded.insert(key, BASE64_STANDARD.encode(bytes));
        }
        encoded.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Histograms {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decode = |(key, text): (String, String)| {
            let bytes = BASE64_STANDARD.decode(text).map_err(de::Error::custom)?;
            Ok((key, hdr::Deserializer::new().deserialize(&mut &bytes[..]).map_err(de::Error::custom)?))
        };
        BTreeMap::deserialize(deserializer)?.into_iter().map(decode).collect::<Result<_, _>>().map(Self)
    }
}
