//! A run while it is being read, and the rules that every imported run obeys.

use std::collections::BTreeMap;

use jiff::Timestamp;
use runs::analysis::Analysis;
use runs::metrics::{self, Measured, Metric};
use runs::{Histograms, Kind, Record, Run, SCHEMA, Server, redact};
use sha2::{Digest, Sha256};

use super::server_log;
use crate::compare::Observation;

#[derive(Clone, Default)]
pub struct Draft {
    pub run: Run,
    pub records: Vec<Record>,
    /// When the result says that it was made.
    pub date: Option<Timestamp>,
    /// When its file was last changed.
    pub file_date: Option<Timestamp>,
    /// The names of figures in its file that no metric fits.
    pub unread: Vec<String>,
}

/// Eight hexadecimal digits that follow from `text`.
pub fn short_hash(text: &str) -> String {
    Sha256::digest(text)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Draft {
    pub fn new(tool: &str, kind: Kind) -> Self {
        let mut draft = Self::default();
        draft.run.tool.name = tool.into();
        draft.run.scenario.kind = kind;
        draft
    }

    /// Takes a figure that the metric table knows. Tools write 0.0 for a latency that they never saw.
    pub fn set(&mut self, name: &str, value: Option<f64>) {
        let Some(metric) = Metric::named(name) else { return };
        let is_latency = metric.of_latency.is_some() || name == "avg_latency";
        if let Some(value) =
            value.filter(|&value| value.is_finite() && (value > 0.0 || (value == 0.0 && !is_latency)))
        {
            self.run.metrics.insert(metric.name, Some(value));
        }
    }

    /// Takes a figure unless the tool gave its own.
    fn derive(&mut self, name: &str, value: Option<f64>) {
        if self.run.metric(name).is_none() {
            self.set(name, value);
        }
    }

    pub fn note(&mut self, note: &str) {
        self.run.workload.notes.push(note.into());
    }

    /// `server` is what other files say of the server.
    pub fn finish(mut self, server: &Server) -> Observation {
        server_log::fill(&mut self.run.server, server);
        let run = &mut self.run;
        run.scenario.model = run.scenario.model.take().or_else(|| run.server.settings.get("model").cloned());
        self.derive_totals();
        self.read_records();
        self.redact();
        let Self { mut run, records, date, file_date, .. } = self;
        run.schema = SCHEMA;
        run.id = short_hash(&format!("{:?}", (&run.scenario, &run.metrics, date)));
        if !run.label.is_empty() {
            run.id = short_hash(&format!("{:?}", (&run.id, &run.label, &run.server.testbed)));
        }
        run.started_at = date.or(file_date).unwrap_or_default();
        let source = format!("imported from {}", run.imported_from.as_deref().unwrap_or("a file"));
        run.workload.description =
            run.scenario.dataset.iter().chain([&source]).cloned().collect::<Vec<_>>().join(", ");
        Observation { run, records }
    }

    fn derive_totals(&mut self) {
        let [completed, duration, input, output] =
            ["completed", "duration", "total_input_tokens", "total_output_tokens"]
                .map(|name| self.run.metric(name));
        let planned = self.run.workload.num_prompts.map(|planned| planned as f64);
        self.derive("failed", planned.zip(completed).map(|(planned, completed)| planned - completed));
        let shares = self.run.metric("failed").zip(completed);
        self.derive("failure_rate", shares.map(|(failed, completed)| 100.0 * failed / (failed + completed)));
        let all_tokens = input.zip(output).map(|(input, output)| input + output);
        for (name, amount) in [
            ("request_throughput", completed),
            ("output_throughput", output),
            ("total_token_throughput", all_tokens),
        ] {
            let exact = amount.zip(duration).map(|(amount, duration)| amount / duration);
            // Printed to two decimals, a slow rate moves by more than the threshold through rounding alone.
            let rounded = self.run.metric(name).zip(exact).is_some_and(|(given, exact)| {
                given < 0.5 && (given * 100.0 - (exact * 100.0).round()).abs() < 1e-9
            });
            if rounded { self.set(name, exact) } else { self.derive(name, exact) }
        }
        if completed == Some(0.0) {
            self.run.metrics.retain(|name, _| !name.ends_with("_ms"));
        }
    }

    /// Adds what the records show and the tool did not print.
    fn read_records(&mut self) {
        let kind = self.run.scenario.kind;
        let has_every_gap = self.records.iter().all(|record| record.chunk_tokens.is_none());
        let keys: &[&str] = match kind {
            Kind::Latency => &["batch"],
            _ if has_every_gap => &["ttft", "tpot", "itl", "e2el"],
            _ => &["ttft", "tpot", "e2el"],
        };
        for (name, value) in metrics::compute(Measured { kind, ..Measured::serving(&self.records) }, &[]) {
            if Metric::named(&name)
                .and_then(|metric| metric.of_latency)
                .is_some_and(|of| keys.contains(&of.0))
            {
                self.derive(&name, value);
            }
        }
        if keys.contains(&"itl") {
            self.run.histograms = Histograms::of(&self.records);
        }
        let has_send_times = self.records.iter().any(|record| !record.sent.is_zero());
        self.run.analysis = (has_send_times && kind != Kind::Latency).then(|| Analysis::of(&self.records));
    }

    fn redact(&mut self) {
        let run = &mut self.run;
        let maps: [&mut BTreeMap<_, String>; 3] =
            [&mut run.server.settings, &mut run.server.environment, &mut run.metadata];
        for (name, value) in maps.into_iter().flatten() {
            *value = redact::setting(name, value);
        }
        for text in [&mut run.server.url, &mut run.scenario.model].into_iter().flatten() {
            *text = redact::text(text);
        }
    }
}
