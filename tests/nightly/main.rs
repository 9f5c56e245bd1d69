//! Suites, histories, pages, exports and posts as a nightly job uses them.

mod against;
mod alerts;
mod budgets;
mod check;
mod chores;
mod history;
mod incomplete;
mod job;
mod made_to_order;
mod outputs;
mod passes;
mod posting;
mod schemas;
mod sequences;
mod site;
mod stand_in;
mod suite;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use runs::analysis::Analysis;
use runs::metrics::{self, Measured};
use runs::{Histograms, Outcome, Record, Run, SCHEMA, Store, Tokens};
use support::Folder;

/// Noise of about 2% with no trend, the same in every test.
const WOBBLE: [f64; 7] = [1.0, 1.025, 0.98, 1.01, 0.97, 1.02, 0.995];

/// A run on this day of 2025 with forty requests, of which the k-th has a TTFT of `ttft` ms + 10k µs.
fn run(label: &str, day: usize, ttft: f64) -> (Run, Vec<Record>) {
    let record = |index: usize| {
        let (sent, first) = (
            Duration::from_millis(50 * index as u64),
            Duration::from_micros((ttft * 1e3) as u64 + 10 * index as u64),
        );
        let chunks: runs::Chunks = (0..8).map(|token| first + Duration::from_millis(10) * token).collect();
        Record {
            index,
            intended: sent,
            released: sent,
            sent,
            closed: chunks.last().unwrap(),
            chunks,
            tokens: Tokens { input: 10 + index as u32, output: 8, ..Tokens::default() },
            outcome: Outcome::Completed { finish_reason: "length".into() },
            ..Record::default()
        }
    };
    let records: Vec<_> = (0..40).map(record).collect();
    let mut run = Run {
        schema: SCHEMA,
        id: format!("{:08x}", day as u64 * 1_000_000 + (ttft * 1e3) as u64),
        label: label.into(),
        started_at: "2025-01-01T02:00:00Z".parse().unwrap(),
        metrics: metrics::compute(Measured::serving(&records), &[]),
        analysis: Some(Analysis::of(&records)),
        histograms: Histograms::of(&records),
        ..Run::default()
    };
    run.started_at += Duration::from_secs(86_400 * (day as u64 - 1));
    (run, records)
}

fn store(folder: &Folder, (run, records): (Run, Vec<Record>)) {
    Store::new(folder.path().join("runs")).save(&run, &records).unwrap();
}

/// A store with a night on each of `days`, whose label and true TTFT `night` gives.
fn nights(days: usize, night: impl Fn(usize) -> (String, f64)) -> Folder {
    let folder = Folder::new();
    for day in 1..=days {
        let (label, ttft) = night(day);
        store(&folder, run(&label, day, ttft * WOBBLE[day % WOBBLE.len()]));
    }
    folder
}

/// `v1`, `v2` and so on, 20% slower from `v12`.
fn stepped(day: usize) -> (String, f64) {
    (format!("v{day}"), if day >= 12 { 36.0 } else { 30.0 })
}
