//! Runs made to order.
#![allow(dead_code, reason = "each test file uses a part")]

use std::sync::atomic::{AtomicUsize, Ordering};

use runs::{Pair, Run, RunData};
use serde_json::Value;
use servemark_reports::compare::{Diff, Options, Side};
use servemark_reports::render::Format;

/// A summary with these metrics, made on a server of its own.
pub fn run(metrics: &[(&str, f64)]) -> RunData {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let mut run = Run { id: format!("{:08x}", MADE.fetch_add(1, Ordering::Relaxed)), ..Run::default() };
    run.server.start_id = Some(run.id.clone());
    run.metrics = metrics.iter().map(|&(name, value)| (name.into(), Some(value))).collect();
    RunData { run, records: Vec::new() }
}

pub fn side(name: &str, runs: impl IntoIterator<Item = RunData>) -> Side {
    Side { name: name.into(), runs: runs.into_iter().collect(), ..Side::default() }
}

pub fn in_pair(mut data: RunData, number: usize, looks: usize) -> RunData {
    data.run.pair = Some(Pair { series: "series".into(), number, looks });
    data
}

/// One run for each of `values`.
pub fn repeats(name: &str, metric: &str, values: &[f64]) -> Side {
    side(name, values.iter().map(|&value| run(&[(metric, value)])))
}

/// The comparison as its JSON.
pub fn diff(base: &Side, candidate: &Side) -> Value {
    diff_with(base, candidate, &Options::default())
}

pub fn diff_with(base: &Side, candidate: &Side, options: &Options) -> Value {
    json(&Diff::of(base, std::slice::from_ref(candidate), options).unwrap())
}

pub fn json(diff: &Diff) -> Value {
    serde_json::from_str(&Format::Json.render(diff).unwrap()).unwrap()
}

pub fn metric<'a>(diff: &'a Value, name: &str) -> &'a Value {
    diff["metrics"].as_array().unwrap().iter().find(|metric| metric["name"] == name).expect(name)
}

pub fn changed(mut side: Side, change: impl Fn(&mut Run)) -> Side {
    side.runs.iter_mut().for_each(|data| change(&mut data.run));
    side
}

#[track_caller]
pub fn assert_says(text: &Value, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in {text:#}");
}
