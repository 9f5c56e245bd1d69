//! Takes out of a run what its owner would not send to strangers. Keys were redacted before it was stored.

use std::borrow::Cow;

use formats::pattern;
use runs::{Outcome, RunData};
use serde_json::Value;

/// What stands in place of private text.
pub const PRIVATE: &str = "<private>";

/// Removes text that a request carried or that an error may quote, the user's notes, and the machines' names.
pub fn remove_from(RunData { run, records }: &mut RunData) {
    let fields = run.workload.parameters.values_mut();
    fields
        .chain(run.scenario.request_fields.iter_mut().flat_map(|fields| fields.values_mut()))
        .for_each(hide_text);
    for record in records {
        if let Outcome::Failed { message, .. } = &mut record.outcome {
            *message = PRIVATE.into();
        }
    }
    for failures in run.analysis.iter_mut().flat_map(|analysis| &mut analysis.failures) {
        failures.example = PRIVATE.into();
    }
    if let Some((kind, _)) = run.scenario.dataset.as_ref().and_then(|name| name.split_once(':')) {
        run.scenario.dataset = Some(format!("{kind}:{PRIVATE}"));
    }
    run.metadata.retain(|key, _| key == "commit");
    // Hashes still show whether two runs had one client, and whether they had one server.
    for name in [&mut run.machine.hostname, &mut run.server.url].into_iter().flatten() {
        *name = runs::short_hash(format!("{}{name}", std::process::id()));
    }
    // A server may be started with a system prompt or a template, which its settings then repeat.
    let holds_prompt = pattern!(r"(?i)(system|prefix|suffix|generation)[_-]prompt|(^|[.-])prompt$|template$");
    let flags = run.server.snapshot.iter_mut().flat_map(|own| own.flags.iter_mut().chain(&mut own.variables));
    let mut prompts = Vec::new();
    for (_, value) in flags.chain(&mut run.server.settings).filter(|(key, _)| holds_prompt.is_match(key)) {
        prompts.extend(value.contains(' ').then(|| std::mem::replace(value, PRIVATE.into())));
    }
    let logs = run.server.snapshot.iter_mut().flat_map(|own| &mut own.log);
    for text in logs.chain(run.server.environment.values_mut()) {
        prompts.iter().for_each(|prompt| *text = text.replace(prompt, PRIVATE));
    }
}

fn hide_text(value: &mut Value) {
    match value {
        Value::String(text) => *text = PRIVATE.into(),
        Value::Array(items) => items.iter_mut().for_each(hide_text),
        Value::Object(fields) => fields.values_mut().for_each(hide_text),
        _ => {}
    }
}

/// `text` with `~` for each home folder, whose path names its owner.
pub fn without_homes(text: &str) -> Cow<'_, str> {
    pattern!(r"(^|[^\w./-])/(?:home|Users)/[\w.-]+").replace_all(text, "$1~")
}
