//! A sweep's runs in each format.

use std::collections::BTreeSet;

use anyhow::Result;
use reports::render::Format;
use reports::summary::marks;
use reports::text;
use runs::metrics::{self, Metric};
use runs::{Length, Run};
use serde_json::json;

use crate::search::sweep::{Conclusion, Ending};

const SHOWN: [(&str, &str); 9] = [
    ("completed", "Done"),
    ("failed", "Failed"),
    ("request_throughput", "Req/s"),
    ("output_throughput", "Out tok/s"),
    ("median_ttft_ms", "Median TTFT ms"),
    ("p99_ttft_ms", "P99 TTFT"),
    ("median_tpot_ms", "Median TPOT ms"),
    ("p99_tpot_ms", "P99 TPOT"),
    ("slo_attainment", "In SLOs %"),
];

/// The rate, the cap and the output length.
fn axes(run: &Run) -> [String; 3] {
    let scenario = &run.scenario;
    let amounts = [scenario.request_rate, scenario.max_concurrency]
        .map(|amount| amount.map(|amount| amount.to_string()));
    let [rate, cap] = amounts.map(Option::unwrap_or_default);
    [rate, cap, scenario.output_len.as_ref().map(Length::to_string).unwrap_or_default()]
}

pub fn render(runs: &[Run], conclusion: Option<&Conclusion>, format: Format) -> Result<String> {
    let notes: BTreeSet<_> = runs.iter().flat_map(reports::summary::notes).collect();
    let text = conclusion.map(|conclusion| conclusion.text.clone()).filter(|text| !text.is_empty());
    let capacity = match conclusion.map(|conclusion| &conclusion.ending) {
        Some(Ending::Capacity(answer)) => Some(&answer.metrics),
        _ => None,
    };
    match format {
        Format::Csv => Ok(String::from_utf8(csv(runs)?)?),
        Format::Json => {
            let point = |run: &Run| json!({"run_id": run.id, "scenario": run.scenario, "marks": marks(run), "metrics": run.metrics});
            let answer = json!({
                "points": runs.iter().map(point).collect::<Vec<_>>(),
                "conclusion": text,
                "capacity": capacity,
                "simulated": runs.iter().any(|run| run.server.is_simulated()),
                "warnings": notes,
            });
            Ok(format!("{answer:#}\n"))
        }
        _ => format.sweep(
            runs,
            table(runs),
            notes.iter().map(|note| format!("Note: {note}")).chain(text).collect(),
        ),
    }
}

/// The header and the rows that people read.
fn table(runs: &[Run]) -> (Vec<String>, Vec<Vec<String>>) {
    let shown: Vec<_> =
        SHOWN.iter().filter(|(name, _)| runs.iter().any(|run| run.metric(name).is_some())).collect();
    let row = |run: &Run| {
        let figure = |&&(name, _): &&(&str, &str)| {
            let unit = Metric::named(name).map_or("", |metric| metric.unit);
            run.metric(name).map_or("-".into(), |value| text::number(value, unit))
        };
        axes(run).into_iter().chain(shown.iter().map(figure)).chain([marks(run)]).collect()
    };
    let titles = shown.iter().map(|(_, title)| *title);
    let header = ["Rate", "Concurrency", "Output"].into_iter().chain(titles).chain(["Marks"]);
    (header.map(String::from).collect(), runs.iter().map(row).collect())
}

/// One row for each run, with every metric.
pub fn csv(runs: &[Run]) -> Result<Vec<u8>> {
    let metrics = metrics::in_order(runs.iter().flat_map(|run| run.metrics.keys()).map(String::as_str));
    let mut csv = csv::Writer::from_writer(Vec::new());
    let names = metrics.iter().map(|metric| metric.name.as_str());
    csv.write_record(
        ["request_rate", "max_concurrency", "output_len", "run_id", "marks"].into_iter().chain(names),
    )?;
    for run in runs {
        let figures = metrics
            .iter()
            .map(|metric| run.metric(&metric.name).map_or(String::new(), |value| value.to_string()));
        csv.write_record(axes(run).into_iter().chain([run.id.clone(), marks(run)]).chain(figures))?;
    }
    Ok(csv.into_inner()?)
}
