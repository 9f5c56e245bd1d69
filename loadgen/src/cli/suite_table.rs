//! The table that closes a suite run.

use reports::summary::marks;
use reports::text;
use runs::metrics::{CAPACITY, CONCURRENCY_CAPACITY};
use runs::sample::median;

use crate::suite::Job;
use crate::suite::night::{Outcome, Status};

/// Each figure's name, title and unit.
const SHOWN: [(&str, &str, &str); 3] = [
    ("median_ttft_ms", "Median TTFT ms", "ms"),
    ("median_tpot_ms", "Median TPOT ms", "ms"),
    ("output_throughput", "Out tok/s", "tok/s"),
];

pub fn render(jobs: &[Job], outcomes: &[Outcome]) -> String {
    let mut header = vec!["Scenario", "Server", "Result", "Runs"];
    header.extend(SHOWN.map(|(_, title, _)| title));
    header.push("Marks");
    let rows: Vec<_> = jobs.iter().zip(outcomes).map(|(job, outcome)| row(job, outcome)).collect();
    text::table(&header, &rows)
}

fn row(job: &Job, Outcome { runs, status }: &Outcome) -> Vec<String> {
    let result = match status {
        Status::Ok => "ok",
        Status::NotTried => "not tried",
        Status::Failed => "FAILED",
    };
    let mut row = vec![job.name().into(), job.server_name.clone(), result.into(), runs.len().to_string()];
    // A sweep's runs differ in their load, so its row has no figures.
    let repeats = if job.sweep.is_some() { &[][..] } else { runs };
    for (name, _, unit) in SHOWN {
        let typical = median(repeats.iter().filter_map(|run| run.metric(name)));
        row.push(typical.map_or("-".into(), |value| text::number(value, unit)));
    }
    let mut remarks = Vec::new();
    if let Some(last) = runs.last() {
        for total in [CAPACITY, CONCURRENCY_CAPACITY] {
            if let Some(capacity) = last.metric(total) {
                remarks.push(format!("capacity {capacity} {}", total.metric().unit));
            }
        }
        remarks.push(marks(last));
    }
    remarks.retain(|remark| !remark.is_empty());
    row.push(remarks.join(", "));
    row
}
