//! Runs and requests as typed columns. What was not measured is missing, never 0.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use runs::metrics::{LATENCIES, Role, Source};
use runs::sample::ms;
use runs::{Amount, Outcome, Record, Run, Scenario, StoredRun, metrics, with_testbed};

use crate::server_config;

/// Named columns of one length.
pub type Table = Vec<(String, Cells)>;

pub enum Cells {
    Text(Vec<Option<String>>),
    Number(Vec<Option<f64>>),
    Count(Vec<Option<i64>>),
    Flag(Vec<bool>),
    Time(Vec<Timestamp>),
}

impl Cells {
    pub fn len(&self) -> usize {
        match self {
            Self::Text(cells) => cells.len(),
            Self::Number(cells) => cells.len(),
            Self::Count(cells) => cells.len(),
            Self::Flag(cells) => cells.len(),
            Self::Time(cells) => cells.len(),
        }
    }
}

pub fn of_runs(stored: &[&StoredRun], titles: &[String]) -> Table {
    let runs = || stored.iter().map(|one| &one.run);
    let text = |field: &dyn Fn(&Run) -> Option<String>| Cells::Text(runs().map(field).collect());
    let typed = |field: &dyn Fn(&Run) -> Option<String>| numbers_or_text(runs().map(field).collect());
    let amount = |field: fn(&Scenario) -> Option<Amount>| {
        Cells::Number(runs().map(|run| Some(field(&run.scenario)?.0)).collect())
    };
    let fixed = [
        ("run_id", text(&|run| Some(run.id.clone()))),
        ("label", text(&|run| Some(run.label.clone()))),
        ("date", Cells::Time(runs().map(|run| run.started_at).collect())),
        ("scenario", Cells::Text(titles.iter().cloned().map(Some).collect())),
        ("testbed", text(&|run| run.server.testbed.clone())),
        ("kind", text(&|run| Some(run.scenario.kind.to_string()))),
        ("model", text(&|run| run.scenario.model.clone())),
        ("dataset", text(&|run| run.scenario.dataset.clone())),
        ("input_len", typed(&|run| Some(run.scenario.input_len.as_ref()?.to_string()))),
        ("output_len", typed(&|run| Some(run.scenario.output_len.as_ref()?.to_string()))),
        ("request_rate", amount(|scenario| scenario.request_rate)),
        ("max_concurrency", amount(|scenario| scenario.max_concurrency)),
        ("api", text(&|run| run.scenario.api.clone())),
        ("num_prompts", Cells::Count(runs().map(|run| run.scenario.num_prompts?.try_into().ok()).collect())),
        ("tool", text(&|run| Some(run.tool.name.clone()))),
        ("server_version", text(&|run| run.server.version.clone())),
        ("cpu", text(&|run| run.machine.cpu.clone())),
        ("simulated", Cells::Flag(runs().map(|run| run.server.is_simulated()).collect())),
        ("flaw", Cells::Text(stored.iter().map(|one| one.flaw().map(Into::into)).collect())),
    ];
    let names: BTreeSet<_> = runs().flat_map(|run| run.metrics.keys()).map(String::as_str).collect();
    let figures = metrics::in_order(names).into_iter().map(|metric| {
        let cells = Cells::Number(runs().map(|run| run.metric(&metric.name)).collect());
        (metric.name, cells)
    });
    let keys: BTreeSet<_> = runs().flat_map(|run| run.metadata.keys()).collect();
    let metadata =
        keys.into_iter().map(|key| (format!("metadata_{key}"), typed(&|run| run.metadata.get(key).cloned())));
    let origin = [
        ("scenario_name", text(&|run| Some(run.suite.as_ref()?.scenario.clone()))),
        ("night", text(&|run| Some(run.suite.as_ref()?.night.clone()))),
        ("host", text(&|run| run.machine.hostname.clone())),
    ];
    let settings: Vec<_> = runs().map(|run| server_config::settings(&run.server)).collect();
    let keys: BTreeSet<_> = settings.iter().flat_map(|own| own.keys()).collect();
    let settings = keys.into_iter().map(|key| {
        (
            format!("setting_{key}"),
            numbers_or_text(settings.iter().map(|own| own.get(key).cloned()).collect()),
        )
    });
    let named = |(name, cells): (&str, Cells)| (name.into(), cells);
    fixed
        .into_iter()
        .map(named)
        .chain(figures)
        .chain(metadata)
        .chain(origin.map(named))
        .chain(settings)
        .collect()
}

/// Numbers, if every cell is one and would read back as it is written. So `0123456` and `1.10` stay text.
fn numbers_or_text(cells: Vec<Option<String>>) -> Cells {
    let number = |text: &String| {
        text.parse().ok().filter(|number: &f64| number.is_finite() && number.to_string() == *text)
    };
    let numbers: Option<Vec<_>> =
        cells.iter().map(|cell| cell.as_ref().map_or(Some(None), |text| number(text).map(Some))).collect();
    numbers.filter(|numbers| numbers.iter().any(Option::is_some)).map_or(Cells::Text(cells), Cells::Number)
}

pub fn of_requests(run: &Run, title: &str, records: &[Record]) -> Table {
    let same = |text: String| Cells::Text(vec![Some(text); records.len()]);
    let count = |field: fn(&Record) -> Option<i64>| Cells::Count(records.iter().map(field).collect());
    let time = |field: fn(&Record) -> Option<Duration>| {
        Cells::Number(records.iter().map(|record| field(record).map(ms)).collect())
    };
    let outcome = |record: &Record| {
        Some(match &record.outcome {
            Outcome::Completed { .. } => "completed".into(),
            Outcome::Failed { cause, .. } => format!("failed: {cause}"),
            Outcome::Interrupted => "interrupted".into(),
        })
    };
    let columns = [
        ("run_id", same(run.id.clone())),
        ("label", same(run.label.clone())),
        ("scenario", same(with_testbed(title, run.server.testbed.as_deref()))),
        ("simulated", Cells::Flag(vec![run.server.is_simulated(); records.len()])),
        ("index", count(|record| record.index.try_into().ok())),
        ("turn", count(|record| record.turn.try_into().ok())),
        ("outcome", Cells::Text(records.iter().map(outcome).collect())),
        ("input_tokens", count(|record| Some(record.tokens.input.into()))),
        ("output_tokens", count(|record| Some(record.tokens.output.into()))),
        ("cached_tokens", count(|record| record.tokens.cached.map(Into::into))),
        ("intended_ms", time(|record| Some(record.intended))),
        ("sent_ms", time(|record| Some(record.sent))),
    ];
    let latencies =
        LATENCIES.iter().filter(|latency| latency.role != Role::OnRequest).filter_map(|latency| {
            let Source::Request(value) = latency.source else { return None };
            Some((format!("{}_ms", latency.key), time(value)))
        });
    let class = ("class".into(), Cells::Text(records.iter().map(|record| record.class.clone()).collect()));
    columns.into_iter().map(|(name, cells)| (name.into(), cells)).chain(latencies).chain([class]).collect()
}
