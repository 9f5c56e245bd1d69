//! Latency distributions in a form that is small, and that merges exactly.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self as hdr, Serializer as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;

const SIGNIFICANT_DIGITS: u8 = 3;

/// HDR histograms of microseconds, keyed `ttft`, `tpot`, `itl` and `e2el`. Each is held as it is
/// stored, as base64 of HdrHistogram's compressed V2 encoding: decoded, a year of runs takes gigabytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Histograms(BTreeMap<String, String>);

impl Histograms {
    /// The latencies of the completed requests among `records`.
    pub fn of(records: &[Record]) -> Self {
        let all = [
            ("ttft", histogram(records.iter().filter_map(Record::ttft))),
            ("tpot", histogram(records.iter().filter_map(Record::tpot))),
            ("itl", histogram(records.iter().flat_map(Record::itls))),
            ("e2el", histogram(records.iter().filter_map(Record::e2el))),
        ];
        let measured = all.into_iter().filter(|(_, values)| !values.is_empty());
        Self(measured.map(|(key, values)| (key.into(), encoded(&values))).collect())
    }

    /// The latencies that were measured.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// One latency's histogram, if it was measured and is not damaged.
    pub fn get(&self, key: &str) -> Option<Histogram<u64>> {
        let bytes = BASE64_STANDARD.decode(self.0.get(key)?).ok()?;
        hdr::Deserializer::new().deserialize(&mut &bytes[..]).ok()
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

fn encoded(histogram: &Histogram<u64>) -> String {
    let mut bytes = Vec::new();
    hdr::V2DeflateSerializer::new().serialize(histogram, &mut bytes).expect("its counts are below 2^63");
    BASE64_STANDARD.encode(bytes)
}
