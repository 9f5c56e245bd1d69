//! `loadgen` as a user runs it: against a scripted server, and against the engine's `sim` device.

mod ab;
mod agents;
mod apis;
mod audit;
mod bad_input;
mod bisect;
mod built_in;
mod bundle;
mod classes;
mod client_faults;
mod commands;
mod containers;
mod durability;
mod emulation;
mod explain;
mod failures;
mod features;
mod formats;
mod hangs;
mod hooks;
mod hunt;
mod mock;
mod operators;
mod other_servers;
mod pooling;
mod privacy;
mod ranks;
mod replay;
mod replies;
mod resident;
mod safety;
mod servers;
mod shards;
#[path = "../support/mod.rs"]
mod support;
mod usage;
mod workloads;

use support::{Folder, Ran, assert_says, wait_until};

/// A small load, whose comparison is printed as JSON. The gate is the default one.
const SMALL_COMPARISON: &str = "--input-len 16 --output-len 1 --num-prompts 5 --format json";

/// The command of a simulated server whose TTFT is `delay` ms. At 400 or more, a busy machine's jitter is far
/// below the default threshold.
fn server(delay: &str) -> String {
    format!("engine serve --device sim --port {{port}} --sim-step-ms 0.1 --sim-request-ms {delay}")
}

#[track_caller]
fn assert_metric(run: &runs::Run, name: &str, range: std::ops::RangeInclusive<f64>) {
    let value = run.metric(name);
    assert!(value.is_some_and(|value| range.contains(&value)), "{name} is {value:?}, not {range:?}");
}
