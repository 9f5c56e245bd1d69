//! Figures of sides that are meant to differ, such as two GPUs or two precisions. Nothing is judged.

use runs::sample::median;
use runs::{Run, Scenario, Simulated};
use serde::Serialize;

use crate::compare::Side;
use crate::gate;
use crate::text::{distinct, distinct_by};

#[derive(Serialize)]
pub struct SideBySide {
    pub scenarios: Vec<Table>,
    pub warnings: Vec<String>,
    /// Every run, with the title of its column.
    #[serde(skip)]
    pub runs: Vec<(String, Run)>,
}

/// One load, with a column for each side, server and model that took it.
#[derive(Serialize)]
pub struct Table {
    pub scenario: String,
    pub simulated: Simulated,
    pub columns: Vec<String>,
    /// How many runs each column's medians are of.
    pub runs: Vec<usize>,
    pub metrics: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub title: String,
    pub unit: &'static str,
    pub values: Vec<Option<f64>>,
}

impl SideBySide {
    pub fn of(sides: &[Side]) -> Self {
        let runs: Vec<_> = sides.iter().flat_map(columns).collect();
        let loads: Vec<_> =
            runs.iter().map(|(_, run)| Scenario { model: None, ..run.scenario.clone() }).collect();
        let items: Vec<_> = loads.iter().map(|load| (load, ())).collect();
        let titles = Scenario::titles(&items);
        let table = |group: runs::ScenarioGroup| {
            Table::of(
                &titles[group.members[0]],
                &group.members.iter().map(|&member| &runs[member]).collect::<Vec<_>>(),
            )
        };
        let warnings = sides.iter().flat_map(|side| side.warnings.iter().chain(&side.unreadable).cloned());
        Self {
            scenarios: Scenario::group(&items).into_iter().map(table).collect(),
            warnings: distinct(warnings),
            runs: runs.iter().map(|(column, run)| (column.clone(), (*run).clone())).collect(),
        }
    }
}

/// Each run of `side` with the title of its column, which names its server and its model where the side has several.
fn columns(side: &Side) -> Vec<(String, &Run)> {
    let runs =
        || side.runs.iter().map(|data| &data.run).filter(|run| run.purpose != runs::Purpose::CapacityTrial);
    let fields: [fn(&Run) -> &Option<String>; 2] = [|run| &run.server.testbed, |run| &run.scenario.model];
    let varying: Vec<_> = fields.into_iter().filter(|field| distinct(runs().map(field)).len() > 1).collect();
    let title = |run| {
        varying
            .iter()
            .filter_map(|field| field(run).as_ref())
            .fold(side.name.clone(), |title, part| format!("{title}:{part}"))
    };
    runs().map(|run| (title(run), run)).collect()
}

impl Table {
    fn of(title: &str, members: &[&(String, &Run)]) -> Self {
        let columns = distinct(members.iter().map(|(column, _)| column.clone()));
        let of_column = |column: &String| {
            members.iter().filter(|(own, _)| own == column).map(|(_, run)| *run).collect::<Vec<_>>()
        };
        let by_column: Vec<_> = columns.iter().map(of_column).collect();
        let metrics = by_column.iter().flat_map(|runs| gate::default_metrics(runs)).map(|(metric, _)| metric);
        let row = |metric: runs::metrics::Metric| {
            let values: Vec<_> = by_column
                .iter()
                .map(|runs| median(runs.iter().filter_map(|run| run.metric(&metric))))
                .collect();
            values.iter().any(Option::is_some).then_some(Row {
                name: metric.name,
                title: metric.title,
                unit: metric.unit,
                values,
            })
        };
        Self {
            scenario: title.into(),
            simulated: Simulated::of(members.iter().map(|(_, run)| *run)),
            runs: by_column.iter().map(Vec::len).collect(),
            metrics: distinct_by(metrics, |metric| metric.name.clone()).into_iter().filter_map(row).collect(),
            columns,
        }
    }
}
