//! The runs' histograms as an HdrHistogram interval log, each tagged with the key of its latency.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use runs::StoredRun;
use runs::metrics::DURATION;

use crate::text::printable;

/// Values are microseconds, and the format's readers show an interval's maximum in milliseconds.
const MICROS_A_MILLI: f64 = 1e3;

/// `runs` are oldest first.
pub fn write(runs: &[&StoredRun], titles: &[String], mut out: impl Write) -> Result<()> {
    ensure!(
        runs.iter().any(|stored| stored.run.histograms.keys().next().is_some()),
        "these runs were imported from summaries, and have no histograms; export them as csv or parquet"
    );
    let began = runs[0].run.started_at;
    let origin = SystemTime::UNIX_EPOCH + began.as_duration().unsigned_abs();
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Latencies in microseconds, one interval for each run")
        .with_start_time(origin)
        .with_base_time(origin)
        .with_max_value_divisor(MICROS_A_MILLI)
        .begin_log_with(&mut out, &mut serializer)?;
    for (StoredRun { run, folder, .. }, title) in runs.iter().zip(titles) {
        let simulated = run.server.simulated().mark();
        log.write_comment(&printable(&format!("Run {} of {}: {title}{simulated}", run.id, run.label)))?;
        let start = run.started_at.duration_since(began).unsigned_abs();
        let length = Duration::try_from_secs_f64(run.metric(DURATION).unwrap_or(0.0)).unwrap_or_default();
        for key in run.histograms.keys() {
            let damaged = || format!("a histogram in {} is damaged; restore its run.json", folder.display());
            let histogram = run.histograms.get(key).with_context(damaged)?;
            log.write_histogram(&histogram, start, length, Some(Tag::new(key).with_context(damaged)?))?;
        }
    }
    Ok(out.flush()?)
}
