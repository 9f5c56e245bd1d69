//! A sweep's runs as a table for the terminal, and as CSV.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use reports::summary::marks;
use reports::text;
use runs::metrics::{self, Metric};
use runs::{Length, Run};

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

pub fn text(runs: &[Run]) -> String {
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
    let header: Vec<_> =
        ["Rate", "Concurrency", "Output"].into_iter().chain(titles).chain(["Marks"]).collect();
    let notes: BTreeSet<_> = runs.iter().flat_map(reports::summary::notes).collect();
    let notes: String = notes.iter().map(|note| format!("Note: {}\n", text::printable(note))).collect();
    text::table(&header, &runs.iter().map(row).collect::<Vec<_>>()) + &notes
}

/// Writes one row for each run, with every metric.
pub fn write_csv(runs: &[Run], path: &Path) -> Result<()> {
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
    Ok(crate::run::output::replace(path, &csv.into_inner()?)?)
}
