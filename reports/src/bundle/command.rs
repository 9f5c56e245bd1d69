//! The one command that repeats a comparison, for somebody who has none of the user's files.

use runs::metrics::{COMPLETED, INPUT_TOKENS, OUTPUT_TOKENS, Total};
use runs::{Run, Spec, redact};
use serde_json::{Map, Value};

use crate::compare::SideId::Candidate;
use crate::compare::repeat;

/// The settings that only the user's own server needs.
const PRIVATE_SETTINGS: [&str; 5] = ["header", "ca_cert", "request_id_prefix", "price_per_hour", "metadata"];
/// The settings that name the user's own data, or say how to read it.
const DATA_SETTINGS: [&str; 11] = [
    "dataset_name",
    "dataset_path",
    "mix",
    "encoding",
    "decimal_mark",
    "time_unit",
    "time_scale",
    "self_timed",
    "multi_turn",
    "disable_shuffle",
    "sample_like",
];

/// The command, and sentences on where it differs from what was measured.
pub fn that_repeats(runs: [&Run; 2]) -> (String, String) {
    let candidate = runs[Candidate];
    let mut spec = repeat::comparison(runs);
    let mut caveats = String::new();
    spec.remove(&PRIVATE_SETTINGS);
    if reads_a_file(&spec) {
        use_random_prompts(&mut spec, candidate);
        caveats += "The measured prompts are not included. The command sends random text of their mean lengths, \
                    which may not show the regression.\n";
    } else if candidate.spec.is_none() {
        caveats += "The runs do not hold all their settings, so the command may send other requests than they did.\n";
    }
    if remove_text_fields(&mut spec) {
        caveats += "The requests had fields with text in them, which the command leaves out.\n";
    }
    let line = spec.command_line("explain");
    if redact::hides(&line) {
        caveats += "Parts of the command were not stored, since they could be secrets. Fill them in first.\n";
    }
    (line, caveats)
}

fn reads_a_file(spec: &Spec) -> bool {
    let class_reads_a_file = |class: &Value| {
        let settings = json_object(class).unwrap_or_default();
        settings.keys().any(|key| ["dataset_path", "dataset-path", "dataset"].contains(&key.as_str()))
    };
    let mut classes = spec.settings.get("mix").and_then(Value::as_array).into_iter().flatten();
    spec.settings.contains_key("dataset_path") || classes.any(class_reads_a_file)
}

fn use_random_prompts(spec: &mut Spec, run: &Run) {
    spec.remove(&DATA_SETTINGS);
    spec.settings.retain(|key, _| !key.starts_with("hf_") && !key.starts_with("timed_trace_"));
    // A file may have decided the count, the rate and the API, so these come from the scenario.
    let scenario = Spec::approximating(&run.scenario, None);
    for key in ["backend", "streaming", "num_prompts", "request_rate"] {
        let is_decided_by_duration = key == "num_prompts" && spec.settings.contains_key("duration");
        if let Some(value) = scenario.settings.get(key)
            && !is_decided_by_duration
        {
            spec.set(key, value.clone());
        }
    }
    spec.set("dataset_name", "random");
    for (key, total) in [("random_input_len", INPUT_TOKENS), ("output_len", OUTPUT_TOKENS)] {
        if let Some(tokens) = mean_length(run, total) {
            spec.set(key, tokens);
        }
    }
}

/// Takes the fields whose text was not stored out of `--extra-body`, and returns whether there were any.
fn remove_text_fields(spec: &mut Spec) -> bool {
    let Some(mut fields) = spec.settings.get("extra_body").and_then(json_object) else { return false };
    let count = fields.len();
    fields.retain(|_, value| !redact::hides(&value.to_string()));
    let has_removed = fields.len() < count;
    if fields.is_empty() {
        spec.remove(&["extra_body"]);
    } else {
        spec.set("extra_body", Value::Object(fields).to_string());
    }
    has_removed
}

/// A setting holds a JSON object as its text.
fn json_object(setting: &Value) -> Option<Map<String, Value>> {
    serde_json::from_str(setting.as_str()?).ok()
}

fn mean_length(run: &Run, total: Total) -> Option<u64> {
    let completed = run.metric(COMPLETED).filter(|&count| count > 0.0)?;
    Some((run.metric(total)? / completed).round().max(1.0) as u64)
}
