//! Gives an imported run an id that follows from its content, so that one result is never counted twice.

use std::collections::BTreeMap;

use jiff::Timestamp;
use runs::metrics::*;
use runs::{Run, Scenario, legacy, short_hash};
use serde_json::json;

/// The figures that enter an id. Never add to these lists: a new metric must not change old ids.
const ID_TOTALS: [Total; 15] = [
    COMPLETED,
    FAILED,
    FAILURE_RATE,
    EMPTY_REPLIES,
    DURATION,
    INPUT_TOKENS,
    CACHED_TOKENS,
    OUTPUT_TOKENS,
    REQUEST_THROUGHPUT,
    GOODPUT,
    SLO_ATTAINMENT,
    OUTPUT_THROUGHPUT,
    TOTAL_THROUGHPUT,
    PEAK_CONCURRENCY,
    AVG_LATENCY,
];
const ID_LATENCIES: [Latency; 12] = [
    BATCH,
    TTFT,
    TTFAT,
    TPOT,
    ITL,
    E2EL,
    INTENDED_TTFT,
    INTENDED_E2EL,
    TTFT_PER_TOKEN,
    CONNECT,
    SEND_LAG,
    CLIENT_LAG,
];

/// The ids under which one result may have been stored.
#[derive(Clone)]
pub struct Identity {
    id: String,
    /// The 32-bit id that the first release gave it.
    legacy_id: String,
}

impl Identity {
    /// `date` is the one that the result itself states.
    pub fn new(run: &Run, date: Option<Timestamp>) -> Self {
        let is_listed = |name: &str| match Metric::named(name).and_then(|metric| metric.of_latency) {
            Some((latency, _)) => ID_LATENCIES.contains(&latency),
            None => ID_TOTALS.iter().any(|total| total.as_ref() == name),
        };
        let figures: BTreeMap<_, _> = run.metrics.iter().filter(|(name, _)| is_listed(name)).collect();
        let Scenario {
            kind,
            model,
            dataset,
            input_len,
            output_len,
            request_rate,
            burstiness,
            max_concurrency,
            ..
        } = &run.scenario;
        let (label, testbed) = (&run.label, &run.server.testbed);
        let scenario =
            json!([kind, model, dataset, input_len, output_len, request_rate, burstiness, max_concurrency]);
        let mut legacy_id = legacy::run_id(&format_args!(
            "(Scenario {{ kind: {kind:?}, model: {model:?}, dataset: {dataset:?}, input_len: {input_len:?}, \
             output_len: {output_len:?}, request_rate: {request_rate:?}, burstiness: {burstiness:?}, \
             max_concurrency: {max_concurrency:?} }}, {figures:?}, {date:?})"
        ));
        if !label.is_empty() {
            legacy_id = legacy::run_id(&(legacy_id, label, testbed));
        }
        Self { id: short_hash(json!([scenario, figures, date, label, testbed]).to_string()), legacy_id }
    }

    /// The identity of the same result when it is stored with `--label` and `--date`.
    pub fn labelled(&self, label: &str, date: Option<Timestamp>) -> Self {
        Self {
            id: short_hash(json!([self.id, label, date]).to_string()),
            legacy_id: legacy::run_id(&(&self.legacy_id, label, date)),
        }
    }

    /// Gives `run` its id, and returns the run that already holds the same result, if `find` has one.
    /// An id that belongs to another result is hashed again until it is free.
    pub fn assign<'a>(&self, run: &mut Run, find: impl Fn(&str) -> Option<&'a Run>) -> Option<&'a Run> {
        let ids = std::iter::successors(Some(self.id.clone()), |id| Some(short_hash(id)));
        let legacy = find(&self.legacy_id).map(|_| self.legacy_id.clone());
        let mut candidates = legacy.into_iter().chain(ids);
        run.id = candidates.find(|id| find(id).is_none_or(|other| is_same_result(run, other)))?;
        find(&run.id)
    }
}

fn is_same_result(run: &Run, other: &Run) -> bool {
    let agrees = |name: &String| other.metric(name).is_none_or(|value| run.metric(name) == Some(value));
    other.purpose == runs::Purpose::Import
        && run.scenario.is_same_work(&other.scenario)
        && run.metrics.keys().all(agrees)
}
