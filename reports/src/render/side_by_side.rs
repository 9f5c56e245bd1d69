//! Sides beside each other with no verdict, for people and for spreadsheets.

use super::blocks::{Block, Detail};
use crate::charts;
use crate::compare::side_by_side::{Row, SideBySide};
use crate::text::number;

pub fn blocks(all: &SideBySide, detail: Detail) -> Vec<Block> {
    let mut blocks =
        Vec::from_iter(detail.charts(|| charts::frontiers(all.runs.iter().map(|(name, run)| (name, run)))));
    for table in &all.scenarios {
        let header = ["Metric".into()].into_iter().chain(table.columns.clone()).collect();
        let runs = ["Runs".into()].into_iter().chain(table.runs.iter().map(usize::to_string)).collect();
        let simulated = table.simulated.mark();
        blocks.push(Block::Heading(format!("Scenario: {}{simulated}", table.scenario)));
        blocks.push(Block::Table(header, table.metrics.iter().map(cells).chain([runs]).collect()));
    }
    let note = "Each figure is a median over runs, with its ratio to the first column's. No difference was tested for noise.";
    blocks.push(Block::List([note.into()].into_iter().chain(all.warnings.clone()).collect()));
    blocks
}

fn cells(Row { title, unit, values, .. }: &Row) -> Vec<String> {
    let cell = |(place, value): (usize, &Option<f64>)| match (
        value,
        values[0].filter(|&first| place > 0 && first > 0.0),
    ) {
        (Some(value), Some(first)) => format!("{} ({:.2}×)", number(*value, unit), value / first),
        (Some(value), None) => number(*value, unit),
        (None, _) => "-".into(),
    };
    let heading = if unit.is_empty() { title.clone() } else { format!("{title} ({unit})") };
    [heading].into_iter().chain(values.iter().enumerate().map(cell)).collect()
}

/// A header, and a row for each figure.
pub fn rows(all: &SideBySide) -> impl Iterator<Item = Vec<String>> {
    let mut rows = vec![["scenario", "side", "metric", "value", "simulated"].map(String::from).into()];
    for table in &all.scenarios {
        for row in &table.metrics {
            let measured =
                table.columns.iter().zip(&row.values).filter_map(|(column, value)| Some((column, (*value)?)));
            rows.extend(measured.map(|(column, value)| {
                vec![
                    table.scenario.clone(),
                    column.clone(),
                    row.name.clone(),
                    value.to_string(),
                    bool::from(table.simulated).to_string(),
                ]
            }));
        }
    }
    rows.into_iter()
}
