//! The titles that printed summaries and tables give their figures.

use formats::pattern;
use regex::Captures;
use runs::metrics::{Metric, TOTALS};

/// A title and perhaps its unit. Some are here only so that their endings are not taken for others.
macro_rules! title {
    () => {
        concat!(
            r"(?i)\b(?P<title>(?:successful|failed) requests|benchmark duration|total (?:input|generated) tokens",
            r"|request (?:throughput|goodput)|(?:peak output|output|total) token throughput|peak concurrent requests",
            r"|avg latency|(?:mean|median|std|p[\d.]+) (?:ttft|tpot|itl|e2el|e2e latency|batch latency))",
            r"\s*(?:[(（](?P<unit>[^()（）]*)[)）])?"
        )
    };
}
pub(super) use title;

/// What a title names.
pub struct Column {
    pub metric: String,
    /// Turns a printed value into the metric's unit.
    pub factor: f64,
}

impl Column {
    /// From a match of [`title!`].
    pub fn of(found: &Captures) -> Option<Self> {
        let title = found["title"].to_lowercase();
        let key = title.replace("e2e latency", "e2el").replace("batch latency", "batch").replace(' ', "_");
        let total =
            TOTALS.iter().map(|total| total.metric()).find(|total| total.title.to_lowercase() == title);
        let metric = total.or_else(|| Metric::named(&format!("{key}_ms")))?;
        let unit =
            found.name("unit").or(found.name("unit_after")).map(|unit| unit.as_str().trim().to_lowercase());
        let factor = match (unit.as_deref(), metric.unit) {
            (Some("s" | "sec" | "seconds"), "ms") => 1e3,
            (Some("ms"), "s") => 1e-3,
            (None | Some("ms"), "ms") | (None | Some("s" | "sec" | "seconds"), "s") | (None, _) => 1.0,
            (Some(unit), "req/s" | "tok/s") if unit.ends_with("/s") => 1.0,
            // Such as SGLang's "(retokenized)".
            _ => return None,
        };
        Some(Self { metric: metric.name, factor })
    }

    /// From a table's heading, which is a title or a JSON key.
    pub fn heading(cell: &str) -> Option<Self> {
        let by_key =
            Metric::named(&cell.to_lowercase()).map(|metric| Self { metric: metric.name, factor: 1.0 });
        by_key.or_else(|| {
            Self::of(&pattern!(concat!("^", title!(), r"\s*:?$")).captures(&cell.replace('_', " "))?)
        })
    }
}
