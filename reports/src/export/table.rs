//! Runs and requests as polars frames. What was not measured is null, never 0.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use polars_core::prelude::{Column, DataFrame};
use runs::metrics::{LATENCIES, Role, Source};
use runs::sample::{median, ms};
use runs::{Amount, Outcome, Record, Run, StoredRun, metrics, with_testbed};

use crate::server_config;

/// This column holds microseconds since 1970, since polars is built without its type for times.
pub const DATE: &str = "date";

/// Makes columns that have one cell for each of its rows.
struct Rows<'a, T>(&'a [T]);

impl<T> Rows<'_, T> {
    fn text(&self, name: &str, cell: impl Fn(&T) -> Option<String>) -> Column {
        Column::new(name.into(), self.0.iter().map(cell).collect::<Vec<_>>())
    }

    fn number(&self, name: &str, cell: impl Fn(&T) -> Option<f64>) -> Column {
        Column::new(name.into(), self.0.iter().map(cell).collect::<Vec<_>>())
    }

    fn integer(&self, name: &str, cell: impl Fn(&T) -> Option<i64>) -> Column {
        Column::new(name.into(), self.0.iter().map(cell).collect::<Vec<_>>())
    }

    fn flag(&self, name: &str, cell: impl Fn(&T) -> bool) -> Column {
        Column::new(name.into(), self.0.iter().map(cell).collect::<Vec<_>>())
    }

    /// Numbers, if every cell is one and would read back as it is written. So `0123456` and `1.10` stay text.
    fn number_or_text(&self, name: &str, cell: impl Fn(&T) -> Option<String>) -> Column {
        let texts: Vec<_> = self.0.iter().filter_map(&cell).collect();
        if !texts.is_empty() && texts.iter().all(|text| exact_number(text).is_some()) {
            self.number(name, |row| exact_number(&cell(row)?))
        } else {
            self.text(name, cell)
        }
    }
}

fn exact_number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && number.to_string() == text)
}

/// One row for each run. `titles` are those of their scenarios.
pub fn runs_frame(stored: &[&StoredRun], titles: &[String]) -> Result<DataFrame> {
    let all_runs: Vec<&Run> = stored.iter().map(|stored| &stored.run).collect();
    let runs = Rows(&all_runs);
    let amount = |amount: Option<Amount>| amount.map(|amount| amount.0);
    let mut columns = vec![
        runs.text("run_id", |run| Some(run.id.clone())),
        runs.text("label", |run| Some(run.label.clone())),
        runs.integer(DATE, |run| Some(run.started_at.as_microsecond())),
        Rows(titles).text("scenario", |title| Some(title.clone())),
        runs.text("testbed", |run| run.server.testbed.clone()),
        runs.text("kind", |run| Some(run.scenario.kind.to_string())),
        runs.text("model", |run| run.scenario.model.clone()),
        runs.text("dataset", |run| run.scenario.dataset.clone()),
        runs.number_or_text("input_len", |run| Some(run.scenario.input_len.as_ref()?.to_string())),
        runs.number_or_text("output_len", |run| Some(run.scenario.output_len.as_ref()?.to_string())),
        runs.number("request_rate", |run| amount(run.scenario.request_rate)),
        runs.number("max_concurrency", |run| amount(run.scenario.max_concurrency)),
        runs.text("api", |run| run.scenario.api.clone()),
        runs.integer("num_prompts", |run| run.scenario.num_prompts?.try_into().ok()),
        runs.text("tool", |run| Some(run.tool.name.clone())),
        runs.text("server_version", |run| run.server.version.clone()),
        runs.text("cpu", |run| run.machine.cpu.clone()),
        runs.flag("simulated", |run| run.server.is_simulated()),
        Rows(stored).text("flaw", |stored| stored.flaw().map(String::from)),
    ];

    let metric_names: BTreeSet<_> =
        all_runs.iter().flat_map(|run| run.metrics.keys()).map(String::as_str).collect();
    for metric in metrics::in_order(metric_names) {
        columns.push(runs.number(&metric.name, |run| run.metric(&metric)));
    }
    for key in all_runs.iter().flat_map(|run| run.metadata.keys()).collect::<BTreeSet<_>>() {
        columns.push(runs.number_or_text(&format!("metadata_{key}"), |run| run.metadata.get(key).cloned()));
    }
    columns.push(runs.text("scenario_name", |run| Some(run.suite.as_ref()?.scenario.clone())));
    columns.push(runs.text("night", |run| Some(run.suite.as_ref()?.night.clone())));
    columns.push(runs.text("host", |run| run.machine.hostname.clone()));
    columns.extend([
        runs.text("pair_series", |run| Some(run.pair.as_ref()?.series.clone())),
        runs.integer("pair_number", |run| run.pair.as_ref()?.number.try_into().ok()),
        runs.number("slo_ttft_ms", |run| run.workload.slos?.ttft_ms),
        runs.number("slo_tpot_ms", |run| run.workload.slos?.tpot_ms),
        runs.number("slo_e2el_ms", |run| run.workload.slos?.e2el_ms),
        runs.flag("overloaded", |run| run.is_overloaded()),
        runs.flag("busy_host", |run| run.contended_host().is_some()),
        runs.flag("client_bottleneck", |run| run.client_bottleneck().is_some()),
    ]);

    let settings: Vec<_> = all_runs.iter().map(|run| server_config::settings(&run.server)).collect();
    for key in settings.iter().flat_map(|settings| settings.keys()).collect::<BTreeSet<_>>() {
        columns.push(
            Rows(&settings).number_or_text(&format!("setting_{key}"), |settings| settings.get(key).cloned()),
        );
    }
    Ok(DataFrame::new(columns)?)
}

/// One row for each request of a run.
pub fn requests_frame(run: &Run, title: &str, records: &[Record]) -> Result<DataFrame> {
    let requests = Rows(records);
    let scenario = with_testbed(title, run.server.testbed.as_deref());
    let is_simulated = run.server.is_simulated();
    let time = |name: &str, time: fn(&Record) -> Option<Duration>| {
        requests.number(name, |record| time(record).map(ms))
    };
    let mut columns = vec![
        requests.text("run_id", |_| Some(run.id.clone())),
        requests.text("label", |_| Some(run.label.clone())),
        requests.text("scenario", |_| Some(scenario.clone())),
        requests.flag("simulated", |_| is_simulated),
        requests.integer("index", |record| record.index.try_into().ok()),
        requests.integer("turn", |record| record.turn.try_into().ok()),
        requests.text("outcome", |record| Some(outcome_in_words(&record.outcome))),
        requests.integer("input_tokens", |record| Some(record.tokens.input.into())),
        requests.integer("output_tokens", |record| Some(record.tokens.output.into())),
        requests.integer("cached_tokens", |record| record.tokens.cached.map(Into::into)),
        time("intended_ms", |record| Some(record.intended)),
        time("sent_ms", |record| Some(record.sent)),
    ];
    for latency in LATENCIES.iter().filter(|latency| latency.role != Role::OnRequest) {
        if let Source::Request(value) = latency.source {
            columns.push(time(&format!("{}_ms", latency.key), value));
        }
    }
    columns.push(requests.text("class", |record| record.class.clone()));
    columns.extend([
        requests.integer(DATE, |record| Some(run.started_at.checked_add(record.sent).ok()?.as_microsecond())),
        requests.number("median_itl_ms", |record| median(record.itls().map(ms))),
        time("max_itl_ms", |record| record.itls().max()),
        requests.integer("http_status", http_status),
        requests.integer("source_row", |record| record.source_row.map(Into::into)),
    ]);
    Ok(DataFrame::new(columns)?)
}

/// The status of a request that the server refused, which its stored message begins with.
fn http_status(record: &Record) -> Option<i64> {
    let (_, message) = record.failure()?;
    message.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
}

fn outcome_in_words(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Completed { .. } => "completed".into(),
        Outcome::Failed { cause, .. } => format!("failed: {cause}"),
        Outcome::Interrupted => "interrupted".into(),
    }
}
