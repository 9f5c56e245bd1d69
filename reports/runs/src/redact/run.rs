//! Applies the allow-list to each part of a run that holds text from a server, a command or a request.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Outcome, Record, Run, Server, Snapshot, Spec, redact};

impl Run {
    /// Leaves only what is fit to be stored.
    pub fn redact(&mut self) {
        self.server.redact();
        if let Some(spec) = &mut self.spec {
            spec.redact();
        }
        redact_fields(&mut self.workload.parameters);
        if let Some(fields) = &mut self.scenario.request_fields {
            redact_fields(fields);
        }
        if let Some(model) = &mut self.scenario.model {
            *model = redact::for_terminal(model);
        }
        if let Some(endpoint) = &mut self.workload.endpoint {
            *endpoint = redact::url(endpoint);
        }
        for (name, value) in &mut self.metadata {
            *value = redact::metadata(name, value);
        }
        for failures in self.analysis.iter_mut().flat_map(|analysis| &mut analysis.failures) {
            failures.example = redact::failure(failures.cause, &failures.example);
        }
        self.allow_listed = true;
    }
}

impl Spec {
    /// Leaves only what is fit to be stored. The other settings are numbers, choices, and the names of files and models.
    pub fn redact(&mut self) {
        for (key, value) in &mut self.settings {
            let redact_text: fn(&str) -> String = match key.as_str() {
                "base_url" | "candidate_url" | "endpoint" | "metrics_url" => redact::url,
                "engine_args" | "base_cmd" | "candidate_cmd" | "server_cmd" | "build_cmd" => redact::command,
                "request_id_prefix" => redact::text,
                "header" => redact_header,
                "extra_body" => redact_extra_body,
                _ => continue,
            };
            let values = match value {
                Value::Array(items) => &mut items[..],
                single => std::slice::from_mut(single),
            };
            for value in values {
                if let Value::String(text) = value {
                    *text = redact_text(text);
                }
            }
        }
    }
}

fn redact_header(header: &str) -> String {
    match header.split_once('=') {
        Some((name, value)) => format!("{name}={}", redact::setting(name, value)),
        None => redact::text(header),
    }
}

fn redact_extra_body(json: &str) -> String {
    match serde_json::from_str(json) {
        Ok(Value::Object(fields)) => {
            let redacted = fields.iter().map(|(name, value)| (name.clone(), redact::json(name, value)));
            Value::Object(redacted.collect()).to_string()
        }
        _ => redact::digest(json),
    }
}

impl Server {
    fn redact(&mut self) {
        if let Some(url) = &mut self.url {
            *url = redact::url(url);
        }
        redact_settings(&mut self.settings);
        redact_settings(&mut self.environment);
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.redact();
        }
    }
}

impl Snapshot {
    /// Leaves only what is fit to be stored. Packages and libraries are named by files on the disk, and stay whole.
    pub fn redact(&mut self) {
        if self.allow_listed {
            return;
        }
        redact_settings(&mut self.flags);
        redact_settings(&mut self.variables);
        for line in &mut self.log {
            *line = redact::log_line(line);
        }
        self.allow_listed = true;
    }
}

impl Record {
    /// Leaves only what is fit to be stored.
    pub fn redact(&mut self) {
        match &mut self.outcome {
            Outcome::Failed { cause, message } => *message = redact::failure(*cause, message),
            Outcome::Completed { finish_reason } if !["length", "stop"].contains(&finish_reason.as_str()) => {
                *finish_reason = redact::setting("finish_reason", finish_reason);
            }
            _ => {}
        }
    }
}

fn redact_settings(settings: &mut BTreeMap<String, String>) {
    let redacted = settings.iter().map(|(name, value)| (redact::name(name), redact::setting(name, value)));
    *settings = redacted.collect();
}

fn redact_fields(fields: &mut BTreeMap<String, Value>) {
    for (name, value) in fields {
        *value = redact::json(name, value);
    }
}
