//! The harnesses for `fuzz/`: any bytes go in as result files or as a profile, and a broken promise is a panic.

use std::path::Path;

use runs::metrics::Metric;
use runs::{Record, Run, RunData};

use crate::import;
use crate::profiles::{self, ProfileDiff, Unit};
use crate::summary::Summary;

/// AIPerf's requests are found by the name of its export.
const NAMES: [&str; 3] = ["export_aiperf.json", "export.jsonl", "server.log"];
/// ASCII's file separator.
const SEPARATOR: char = '\x1c';

/// Imports `input` as up to three files in the empty `folder`, and tells whether they hold a run.
pub fn importers(input: &[u8], folder: &Path) -> bool {
    let files = match str::from_utf8(input) {
        Ok(text) => text.splitn(NAMES.len(), SEPARATOR).map(str::as_bytes).collect(),
        Err(_) => vec![input],
    };
    NAMES.iter().zip(files).for_each(|(name, content)| std::fs::write(folder.join(name), content).unwrap());
    let Ok(imported) = import::read(&[folder.into()]) else { return false };
    assert!(!imported.runs.is_empty());
    for RunData { run, records } in &imported.runs {
        check_run(run);
        records.iter().for_each(check_record);
    }
    true
}

/// Reads `input` as a trace or as folded stacks, compares it with its double, and tells whether it holds any time.
pub fn profiles(input: &[u8]) -> bool {
    let Ok(read) = profiles::read(input) else { return false };
    assert!(read.iter().flat_map(|one| one.stacks.values()).all(|time| time.is_finite() && *time > 0.0));
    let doubled = profiles::summed(read.clone(), 2.0);
    let diffs = ProfileDiff::all(
        &[[read.clone(), read].concat(), [doubled.clone(), doubled].concat()],
        Unit::Ms,
        runs::Simulated::No,
    );
    for diff in diffs.iter().filter(|diff| diff.has_flame_graph()) {
        assert!(diff.functions.iter().all(|one| one.change >= 0.0));
        assert!(!diff.still_flame_graph().unwrap().contains("<script"));
    }
    diffs.iter().any(ProfileDiff::has_flame_graph)
}

fn check_run(run: &Run) {
    for (name, value) in &run.metrics {
        let (metric, value) = (Metric::named(name).unwrap(), value.unwrap());
        assert!(metric.name == *name && value.is_finite() && value >= 0.0, "{name} is {value}");
        assert!(value > 0.0 || metric.of_latency.is_none(), "{name} is 0, which means unmeasured");
    }
    // JSON has no NaN or infinity, so this finds them in any field.
    let stored = serde_json::to_string(run).unwrap();
    assert_eq!(&serde_json::from_str::<Run>(&stored).unwrap(), run, "the store would change it");
    assert!(Summary { run, percentiles: &[99.0] }.to_string().contains("Benchmark Result"));
}

fn check_record(record: &Record) {
    assert!(
        record.chunks.iter().is_sorted() && record.chunks.last().is_none_or(|last| last <= record.closed)
    );
    let stored: Record = serde_json::from_str(&serde_json::to_string(record).unwrap()).unwrap();
    assert!(stored.ended().abs_diff(record.ended()).as_micros() <= 2, "the store would change it");
}
