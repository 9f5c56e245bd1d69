//! Latency distributions in a form that is small, and that merges exactly.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self as hdr, Serializer as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metrics::{self, LATENCIES, Measured, Role};
use crate::{Record, Tally};

/// An HDR histogram of microseconds for each compared latency, under its key, such as `ttft`. Each is
/// base64 of HdrHistogram's compressed V2 encoding, also in memory: decoded, a year of runs takes gigabytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Histograms(BTreeMap<String, String>);

impl Histograms {
    /// The latencies of the completed requests among `records`.
    pub fn of(records: &[Record]) -> Self {
        Self::from_tally(&metrics::tally(records, None), Measured::serving(records))
    }

    pub(crate) fn from_tally(tally: &Tally, measured: Measured) -> Self {
        let kept =
            LATENCIES.iter().filter(|latency| latency.role != Role::OnRequest && latency.only.is_none());
        let all = kept.map(|latency| (latency.key, latency.distribution(tally, measured).to_histogram()));
        let measured = all.filter(|(_, values)| !values.is_empty());
        Self(measured.map(|(key, values)| (key.into(), encoded(&values))).collect())
    }

    /// The keys of the latencies that were measured.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// One latency's histogram, if it was measured and is not damaged.
    pub fn get(&self, key: &str) -> Option<Histogram<u64>> {
        let bytes = BASE64_STANDARD.decode(self.0.get(key)?).ok()?;
        hdr::Deserializer::new().deserialize(&mut &bytes[..]).ok()
    }
}

fn encoded(histogram: &Histogram<u64>) -> String {
    let mut bytes = Vec::new();
    hdr::V2DeflateSerializer::new().serialize(histogram, &mut bytes).expect("its counts are below 2^63");
    BASE64_STANDARD.encode(bytes)
}
