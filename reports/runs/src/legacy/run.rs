//! Fills in the parts of `run.json` that earlier releases did not store.

use serde_json::Value;

use crate::{Purpose, Run, Scenario};

/// Earlier releases said only in a note that a run's lengths were estimates.
const NO_TOKENIZER_NOTE: &str = "no tokenizer was found";
const REFUSED_FIELD_NOTE: &str = "the server refuses";

/// Fills in what an earlier release did not store, and takes out what it should not have. A run of this release stays as it is.
pub fn upgrade(run: &mut Run) {
    if !run.allow_listed {
        run.redact();
    }
    if run.purpose == Purpose::Benchmark {
        run.set_purpose(implied_purpose(run));
    }
    if run.spec.is_some() {
        return;
    }
    if run.scenario.num_prompts.is_none() {
        run.scenario.num_prompts = run.workload.num_prompts;
    }
    if has_note(run, NO_TOKENIZER_NOTE) {
        run.scenario.mark_lengths_as_estimates();
    }
    if run.scenario.api.is_none() {
        add_request_details(run);
    }
}

fn implied_purpose(run: &Run) -> Purpose {
    if run.pair.is_some() {
        Purpose::Comparison
    } else if run.capacity_trial {
        Purpose::CapacityTrial
    } else if run.suite.is_some() {
        Purpose::Night
    } else if run.imported_from.is_some() {
        Purpose::Import
    } else {
        Purpose::Benchmark
    }
}

/// The first release kept the API and the request fields in the workload, and not in the scenario.
fn add_request_details(run: &mut Run) {
    let Some(endpoint) = &run.workload.endpoint else { return };
    if endpoint.ends_with("/chat/completions") {
        run.scenario.api = Some("openai-chat".into());
    } else if endpoint.ends_with("/completions") {
        run.scenario.api = Some("openai".into());
    }
    let parameters = &run.workload.parameters;
    run.scenario.streaming = parameters.get("stream").and_then(Value::as_bool);

    // That release stored the fields that it sent, which may not be those that the user asked for.
    let turned_cache_off =
        parameters.get("cache_prompt") == Some(&false.into()) && run.workload.salt.is_none();
    run.scenario.request_fields = if turned_cache_off || has_note(run, REFUSED_FIELD_NOTE) {
        None
    } else {
        Some(Scenario::request_fields_from(parameters))
    };
}

fn has_note(run: &Run, start: &str) -> bool {
    run.workload.notes.iter().any(|note| note.starts_with(start))
}
