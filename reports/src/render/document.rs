//! What people read, in order, before it is given a markup.

use crate::compare::{Change, Comparison, Diff, Section};
use crate::text::{distinct, number, some_of};

/// More differences than this are cut short; JSON has them all.
const MAX_DIFFERENCES: usize = 40;
const MAX_VALUE_CHARS: usize = 60;

pub enum Block {
    /// The verdict, and the answer in words.
    Answer(String, String),
    Heading(String),
    Paragraph(String),
    Table(Vec<String>, Vec<Vec<String>>),
    List(Vec<String>),
}

pub fn of(diff: &Diff) -> Vec<Block> {
    let all = &diff.comparisons;
    let mut worst_first: Vec<_> = all.iter().collect();
    worst_first.sort_by_key(|one| std::cmp::Reverse(one.verdict()));
    let mut blocks = Vec::new();
    for one in worst_first {
        blocks
            .push(Block::Answer(one.verdict().to_string().to_uppercase(), about(one, all, &one.headline())));
        blocks.extend(one.advice().map(Block::Paragraph));
    }
    for scenario in distinct(all.iter().flat_map(|one| &one.sections).map(|section| &section.scenario)) {
        let columns: Vec<_> = all
            .iter()
            .filter_map(|one| Some((one, one.sections.iter().find(|section| section.scenario == *scenario)?)))
            .collect();
        let simulated =
            if columns.iter().any(|(_, section)| section.simulated) { " [simulated]" } else { "" };
        blocks.push(Block::Heading(format!("Scenario: {scenario}{simulated}")));
        blocks.push(metrics(&columns));
        blocks
            .push(Block::List(distinct(columns.iter().flat_map(|(one, section)| notes(one, section, all)))));
    }
    blocks.extend(all.iter().flat_map(differences));
    let warnings = distinct(all.iter().flat_map(|one| one.warnings.clone()));
    if !warnings.is_empty() {
        blocks.extend([Block::Heading("Warnings".into()), Block::List(warnings)]);
    }
    blocks
}

/// `text`, with the candidate's name if there are several.
fn about(one: &Comparison, all: &[Comparison], text: &str) -> String {
    if all.len() > 1 { format!("{}: {text}", one.names[1]) } else { text.into() }
}

/// A row for each metric, and a group of columns for each candidate.
fn metrics(columns: &[(&Comparison, &Section)]) -> Block {
    let has_intervals =
        |section: &Section| section.changes.iter().any(|change| change.interval_percent.is_some());
    let mut header = vec!["Metric".into(), columns[0].0.names[0].clone()];
    for (one, section) in columns {
        let interval =
            has_intervals(section).then(|| format!("{}% interval", section.evidence.confidence_percent()));
        header.extend(
            [one.names[1].clone(), "Change".into()].into_iter().chain(interval).chain(["Verdict".into()]),
        );
    }
    let changes = || columns.iter().flat_map(|(_, section)| &section.changes);
    let row = |metric: &runs::metrics::Metric| {
        let base =
            changes().find(|change| change.metric == *metric).map(|change| number(change.base, metric.unit));
        let mut row = vec![format!("{} ({})", metric.title, metric.unit), base.unwrap_or_default()];
        for (_, section) in columns {
            let change = section.changes.iter().find(|change| change.metric == *metric);
            let [value, percent, interval, verdict] = change.map(cells).unwrap_or_default();
            row.extend(
                [value, percent]
                    .into_iter()
                    .chain(has_intervals(section).then_some(interval))
                    .chain([verdict]),
            );
        }
        row
    };
    Block::Table(header, distinct(changes().map(|change| &change.metric)).into_iter().map(row).collect())
}

fn cells(change: &Change) -> [String; 4] {
    [
        number(change.candidate, change.metric.unit),
        change.percent().map_or("-".into(), |percent| format!("{percent:+.1}%")),
        change.interval_percent.map_or("-".into(), |[low, high]| format!("{low:+.1}% to {high:+.1}%")),
        if change.gated { change.verdict.to_string() } else { "not gated".into() },
    ]
}

fn notes(one: &Comparison, section: &Section, all: &[Comparison]) -> Vec<String> {
    let why = section.why.iter().map(|why| format!("Why: {}", about(one, all, why)));
    let evidence = format!("Evidence: {}", about(one, all, &section.evidence.to_string()));
    let load = section.load.iter().map(|load| format!("Load: {}", about(one, all, load)));
    let runs = one
        .names
        .iter()
        .zip(&section.runs)
        .map(|(name, ids)| format!("Runs of {name}: {}", some_of(ids, 12)));
    why.chain([evidence]).chain(load).chain(runs).collect()
}

fn differences(one: &Comparison) -> Vec<Block> {
    if one.differences.is_empty() {
        return Vec::new();
    }
    let cell = |value: &Option<String>| match value {
        Some(value) if value.chars().count() > MAX_VALUE_CHARS => {
            value.chars().take(MAX_VALUE_CHARS).chain(['…']).collect()
        }
        _ => value.clone().unwrap_or("-".into()),
    };
    let shown = one.differences.iter().take(MAX_DIFFERENCES);
    let rows =
        shown.map(|found| vec![found.key.clone(), cell(&found.base), cell(&found.candidate)]).collect();
    let header = ["Key".into()].into_iter().chain(one.names.clone()).collect();
    let more = one.differences.len().saturating_sub(MAX_DIFFERENCES);
    let rest = (more > 0).then(|| Block::Paragraph(format!("`--format json` lists {more} more.")));
    [Block::Heading("What else differs".into()), Block::Table(header, rows)].into_iter().chain(rest).collect()
}
