//! Asks an embedding or rerank server the fixed probes, so that any two of its runs can be held against each other.

use runs::{PoolingProbes, Record};
use serde_json::Value;

use crate::plan::BodyTemplate;
use crate::protocol::{Fields, POOLING_PROBES};
use crate::server::LiveServer;

/// One passage of real text on each line.
const PASSAGES: &str = include_str!("passages.txt");

/// The server's answers, for the pooling APIs that `records` were sent to.
pub fn ask(server: &LiveServer, template: &BodyTemplate, records: &[Record]) -> PoolingProbes {
    let mut answers = PoolingProbes::new();
    if !records.iter().any(|record| record.pooling && record.completed()) {
        return answers;
    }
    let texts: Vec<_> = PASSAGES.lines().collect();
    let address = &server.http.address;
    for probe in &POOLING_PROBES {
        // A request log may mix the APIs, and its records do not say which pooling API they used.
        let is_of_run = probe.api == template.protocol;
        if !is_of_run && template.protocol.generation.is_none() {
            continue;
        }
        let mut body = Fields::new();
        let url = if is_of_run {
            body.clone_from(&template.fields);
            address.endpoint(probe.api)
        } else {
            body.extend(template.fields.get("model").map(|model| ("model".into(), model.clone())));
            address.in_api(probe.api.path)
        };
        if let Value::Object(fields) = (probe.fields)(&texts) {
            body.extend(fields);
        }
        let reply = server.http.post_json(url, &body);
        if is_of_run || reply.is_some() {
            answers.insert(probe.api.name().into(), (probe.answer)(&reply.unwrap_or_default()));
        }
    }
    answers
}
