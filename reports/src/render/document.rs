//! A comparison as people read it.

use runs::{Growth, GrowthKind};

use super::blocks::{Block, Detail};
use super::{causes, profiles};
use crate::charts::{self, Chart};
use crate::compare::SideId::{self, Base, Candidate};
use crate::compare::{Change, Comparison, Diff, Difference, Section, Verdict};
use crate::text::{distinct, distinct_by, number, shortened, some_of};

/// More differences than this are cut short; JSON has them all.
const MAX_DIFFERENCES: usize = 20;
const MAX_NAME_CHARS: usize = 24;
const MAX_VALUE_CHARS: usize = 60;

pub fn blocks(diff: &Diff, detail: Detail) -> Vec<Block> {
    let all = &diff.comparisons;
    let mut worst_first: Vec<_> = all.iter().collect();
    worst_first.sort_by_key(|comparison| std::cmp::Reverse(comparison.verdict()));
    let mut blocks = Vec::new();
    for comparison in worst_first {
        blocks.push(Block::Answer(
            comparison.verdict().to_string().to_uppercase(),
            about(comparison, all, &comparison.headline()),
        ));
        blocks.extend(comparison.advice().map(Block::Paragraph));
        blocks.extend(causes::blocks(comparison));
    }
    blocks.extend(figures(diff, detail));
    blocks
}

/// The comparison without its answer and its advice, for a page on which something else gives the verdict.
pub fn figures(diff: &Diff, detail: Detail) -> Vec<Block> {
    let all = &diff.comparisons;
    let mut blocks = Vec::new();
    blocks.extend(detail.charts(|| all.iter().flat_map(sweeps).collect()));
    blocks.extend(scenarios(all, detail));
    let profiled =
        all.iter().flat_map(|comparison| &comparison.sections).flat_map(|section| &section.profiles);
    blocks.extend(profiled.flat_map(|diff| profiles::section(diff, detail)));
    blocks.extend(all.iter().flat_map(|comparison| differences(comparison, all.len())));
    let warnings = distinct(all.iter().flat_map(|comparison| comparison.warnings.clone()));
    if !warnings.is_empty() {
        blocks.extend([Block::Heading("Warnings".into()), Block::List(warnings)]);
    }
    blocks
}

/// Each scenario's table and notes. What holds for all of a sweep is said once, below them.
fn scenarios(all: &[Comparison], detail: Detail) -> Vec<Block> {
    let sections = || {
        all.iter().flat_map(|comparison| comparison.sections.iter().map(move |section| (comparison, section)))
    };
    let scenarios = distinct(sections().map(|(_, section)| &section.title));
    let noted: Vec<_> = sections().map(|(comparison, section)| notes(comparison, section, all)).collect();
    let mut shared = distinct(noted.concat());
    shared.retain(|note| scenarios.len() > 1 && noted.iter().all(|notes| notes.contains(note)));
    let mut blocks = Vec::new();
    for scenario in scenarios {
        let columns: Vec<_> = sections().filter(|(_, section)| section.title == *scenario).collect();
        let simulated = columns.iter().map(|(_, section)| section.simulated).max().unwrap_or_default().mark();
        let own = columns.iter().flat_map(|(comparison, section)| notes(comparison, section, all));
        blocks.push(Block::Heading(format!("Scenario: {}{simulated}", columns[0].1.heading())));
        blocks.extend(
            columns
                .iter()
                .filter_map(|(comparison, section)| detail.charts(|| illustrations(comparison, section))),
        );
        // More candidates than two would not fit a screen, and a table has one base.
        let has_one_base =
            columns.iter().all(|(comparison, _)| comparison.names[Base] == columns[0].0.names[Base]);
        let side_by_side = if has_one_base && columns.len() <= 2 { 2 } else { 1 };
        blocks.extend(columns.chunks(side_by_side).map(|columns| metrics(columns, all.len())));
        blocks.push(Block::List(distinct(own.filter(|note| !shared.contains(note)))));
    }
    if !shared.is_empty() {
        blocks.extend([Block::Heading("In every scenario".into()), Block::List(shared)]);
    }
    blocks
}

fn sweeps(comparison: &Comparison) -> Vec<Chart> {
    let side = |side: SideId| {
        (&comparison.names[side], comparison.sections.iter().map(|section| &section.curves[side]).collect())
    };
    charts::sweeps(&SideId::BOTH.map(side))
}

/// Both sides' curves, the changes, and the history of the metric that moved most.
fn illustrations(comparison: &Comparison, section: &Section) -> Vec<Chart> {
    let mut all =
        charts::of_scenario(&SideId::BOTH.map(|side| (&comparison.names[side], &section.curves[side])));
    all.splice(0..0, charts::changes(section));
    let worst = section.changes.iter().filter(|change| change.gated && !change.metric.is_counted());
    let worst = worst
        .max_by(|a, b| (a.verdict.is_alarm().cmp(&b.verdict.is_alarm())).then(a.loss().total_cmp(&b.loss())));
    if let Some((track, worst)) = section.track.as_ref().filter(|track| track.nights.len() > 2).zip(worst) {
        let series = track.series.iter().find(|series| series.metric == worst.metric);
        let chart = series.map(|series| charts::history(track, series, &[], &|_| None));
        all.extend(chart.map(|chart| Chart { title: format!("History: {}", chart.title), ..chart }));
    }
    all
}

/// `text`, with the candidate's name if there are several.
fn about(comparison: &Comparison, all: &[Comparison], text: &str) -> String {
    if all.len() > 1 { format!("{}: {text}", comparison.names[Candidate]) } else { text.into() }
}

/// Long paths would push a table off the screen, and two sides are plain without them.
fn column_names(comparison: &Comparison, candidates: usize) -> [String; 2] {
    let too_long =
        candidates == 1 && comparison.names.iter().any(|name| name.chars().count() > MAX_NAME_CHARS);
    if too_long { ["base".into(), "candidate".into()] } else { comparison.names.clone() }
}

/// A row for each metric, and a group of columns for each candidate.
fn metrics(columns: &[(&Comparison, &Section)], candidates: usize) -> Block {
    let has_intervals =
        |section: &Section| section.changes.iter().any(|change| change.interval_percent.is_some());
    let mut header = vec!["Metric".into(), column_names(columns[0].0, candidates)[Base].clone()];
    for (comparison, section) in columns {
        let interval = has_intervals(section).then(|| section.evidence.interval_title());
        header.extend(
            [column_names(comparison, candidates)[Candidate].clone(), "Change".into()]
                .into_iter()
                .chain(interval)
                .chain(["Verdict".into()]),
        );
    }
    let changes = || columns.iter().flat_map(|(_, section)| &section.changes);
    let row = |metric: &runs::metrics::Metric| {
        let base =
            changes().find(|change| change.metric == *metric).map(|change| number(change.base, metric.unit));
        let unit = if metric.unit.is_empty() { String::new() } else { format!(" ({})", metric.unit) };
        let mut row = vec![metric.title.clone() + &unit, base.unwrap_or_default()];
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
    let metrics = distinct_by(changes().map(|change| &change.metric), |&metric| &metric.name);
    Block::Table(header, metrics.into_iter().map(row).collect())
}

fn cells(change: &Change) -> [String; 4] {
    [
        number(change.candidate, change.metric.unit),
        change.percent().map_or("-".into(), |percent| format!("{percent:+.1}%")),
        change.interval_percent.map_or("-".into(), |[low, high]| format!("{low:+.1}% to {high:+.1}%")),
        match change.verdict {
            _ if !change.gated => "not gated".into(),
            // A large gain that could be noise is not well described as no change.
            Verdict::Unchanged if change.loss() < -change.threshold => "no worse".into(),
            verdict => verdict.to_string(),
        },
    ]
}

fn notes(comparison: &Comparison, section: &Section, all: &[Comparison]) -> Vec<String> {
    let why = section.why.iter().map(|why| format!("Why: {}", about(comparison, all, why)));
    let evidence = format!("Evidence: {}", about(comparison, all, &section.evidence.to_string()));
    let load = section.load.iter().map(|load| format!("Load: {}", about(comparison, all, load)));
    let runs = comparison
        .names
        .iter()
        .zip(&section.runs)
        .map(|(name, ids)| format!("Runs of {name}: {}", some_of(ids, 12)));
    let open = section
        .not_ruled_out()
        .into_iter()
        .map(|open| format!("Not ruled out: {}", about(comparison, all, &open)));
    let classes = section
        .class_verdicts()
        .into_iter()
        .map(|(class, verdict)| format!("Class {class}: {}", about(comparison, all, &verdict.to_string())));
    let mut leaks = Vec::new();
    for (name, growth) in comparison.names.iter().zip(&section.growth) {
        if let Some(growth @ Growth { kind: GrowthKind::Leak { .. }, .. }) = growth {
            leaks.push(format!("Memory of {name}: {growth}"));
        }
    }
    classes.chain(why).chain(leaks).chain(open).chain([evidence]).chain(load).chain(runs).collect()
}

fn differences(comparison: &Comparison, candidates: usize) -> Vec<Block> {
    if comparison.differences.is_empty() {
        return Vec::new();
    }
    let rows = comparison.differences.iter().take(MAX_DIFFERENCES).map(difference).collect();
    let header = ["Key".into()].into_iter().chain(column_names(comparison, candidates)).collect();
    let more = comparison.differences.len().saturating_sub(MAX_DIFFERENCES);
    let rest = (more > 0).then(|| Block::Paragraph(format!("`--format json` lists {more} more.")));
    [Block::Heading("What else differs".into()), Block::Table(header, rows)].into_iter().chain(rest).collect()
}

/// Long values, such as two commands, are shown from the first word that differs.
fn difference(found: &Difference) -> Vec<String> {
    let values = [&found.base, &found.candidate]
        .map(|value| value.as_deref().unwrap_or("-").chars().collect::<Vec<_>>());
    let [base, candidate] = &values;
    let shared = base.iter().zip(candidate).take_while(|(a, b)| a == b).count();
    let mut start = 0;
    if values.iter().any(|value| value.len() > MAX_VALUE_CHARS) {
        let last_flag = base[..shared].windows(2).rposition(|pair| pair == [' ', '-']).unwrap_or(0);
        start = last_flag.max(shared.saturating_sub(MAX_VALUE_CHARS / 2));
    }
    let cell = |value: Vec<char>| {
        let end = value.len().min(start + MAX_VALUE_CHARS);
        let dots = |cut: bool| cut.then_some(&'…');
        dots(start > 0).into_iter().chain(&value[start..end]).chain(dots(end < value.len())).collect()
    };
    [shortened(&found.key, MAX_VALUE_CHARS)].into_iter().chain(values.map(cell)).collect()
}
