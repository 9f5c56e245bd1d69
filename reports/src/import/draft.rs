//! A run while it is being read, and the rules that every imported run obeys.

use jiff::Timestamp;
use runs::analysis::Analysis;
use runs::metrics::{self, *};
use runs::{Histograms, Kind, Record, Run, RunData, SCHEMA, Server};

use super::server_log;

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
    /// What the user should know about how its file was read.
    pub warnings: Vec<String>,
}

impl Draft {
    pub fn new(tool: &str, kind: Kind) -> Self {
        let mut draft = Self::default();
        draft.run.tool.name = tool.into();
        draft.run.scenario.kind = kind;
        draft
    }

    /// Takes a figure that the metric table knows. Tools write 0.0 for a latency that they never saw.
    pub fn set(&mut self, name: impl AsRef<str>, value: Option<f64>) {
        let Some(metric) = Metric::named(name.as_ref()) else { return };
        let is_latency = metric.of_latency.is_some() || metric == AVG_LATENCY.metric();
        if let Some(value) =
            value.filter(|&value| value.is_finite() && (value > 0.0 || (value == 0.0 && !is_latency)))
        {
            self.run.metrics.insert(metric.name, Some(value));
        }
    }

    /// Takes a figure unless the tool gave its own.
    fn derive(&mut self, name: impl AsRef<str>, value: Option<f64>) {
        if self.run.metric(&name).is_none() {
            self.set(name, value);
        }
    }

    pub fn note(&mut self, note: &str) {
        self.run.workload.notes.push(note.into());
    }

    /// `server` is what other files say of the server.
    pub fn finish(mut self, server: &Server) -> RunData {
        server_log::fill(&mut self.run.server, server);
        // SGLang's result holds some of the settings, and its log holds the others.
        if self.run.tool.name == "sglang" && server.name.as_deref() == Some("sglang") {
            for (name, value) in &server.settings {
                self.run.server.settings.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        let run = &mut self.run;
        if run.scenario.model.is_none() {
            // SGLang calls the model `model_path`.
            let settings = &run.server.settings;
            run.scenario.model = settings.get("model").or(settings.get("model_path")).cloned();
        }
        self.derive_totals();
        self.read_records();
        self.run.redact();
        let Self { mut run, records, date, file_date, .. } = self;
        run.schema = SCHEMA;
        run.set_purpose(runs::Purpose::Import);
        // A result that an earlier release saved as vLLM's JSON holds that release's workload.
        runs::legacy::upgrade(&mut run);
        run.started_at = date.or(file_date).unwrap_or_default();
        let source = format!("imported from {}", run.imported_from.as_deref().unwrap_or("a file"));
        run.workload.description =
            run.scenario.dataset.iter().chain([&source]).cloned().collect::<Vec<_>>().join(", ");
        RunData { run, records }
    }

    fn derive_totals(&mut self) {
        let [completed, duration, input, output] =
            [COMPLETED, DURATION, INPUT_TOKENS, OUTPUT_TOKENS].map(|name| self.run.metric(name));
        let planned = self.run.workload.num_prompts.map(|planned| planned as f64);
        self.derive(FAILED, planned.zip(completed).map(|(planned, completed)| planned - completed));
        let shares = self.run.metric(FAILED).zip(completed);
        self.derive(FAILURE_RATE, shares.map(|(failed, completed)| 100.0 * failed / (failed + completed)));
        let all_tokens = input.zip(output).map(|(input, output)| input + output);
        for (name, amount) in
            [(REQUEST_THROUGHPUT, completed), (OUTPUT_THROUGHPUT, output), (TOTAL_THROUGHPUT, all_tokens)]
        {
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
        let latencies: &[_] = match kind {
            Kind::Latency => &[BATCH],
            _ if has_every_gap => &[TTFT, TPOT, ITL, E2EL],
            _ => &[TTFT, TPOT, E2EL],
        };
        for (name, value) in metrics::compute(Measured { kind, ..Measured::serving(&self.records) }, &[]) {
            if Metric::named(&name)
                .and_then(|metric| metric.of_latency)
                .is_some_and(|of| latencies.contains(&of.0))
            {
                self.derive(&name, value);
            }
        }
        if latencies.contains(&ITL) {
            self.run.histograms = Histograms::of(&self.records);
        }
        let has_send_times = self.records.iter().any(|record| !record.sent.is_zero());
        self.run.analysis = (has_send_times && kind != Kind::Latency).then(|| Analysis::of(&self.records));
    }
}
