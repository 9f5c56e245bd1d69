//! A comparison as people read it.

use runs::metrics::{COST_PER_HOUR, GOODPUT, Metric, PEAK_GPU_MEMORY, PEAK_MEMORY, REPLICAS};
use runs::{Growth, GrowthKind};

use super::blocks::{Block, Detail};
use super::{answer, differences, profiles};
use crate::charts::{self, Chart, Room};
use crate::compare::SideId::{self, Base, Candidate};
use crate::compare::{Change, Comparison, Diff, Section, Verdict};
use crate::text::{count, distinct, distinct_by, number, some_of};

const MAX_NAME_CHARS: usize = 24;
/// The notes of more scenarios than this are folded away.
const MAX_UNFOLDED_SCENARIOS: usize = 3;

/// One scenario in each of the comparisons that have it.
type Columns<'a> = [(&'a Comparison, &'a Section)];

pub fn blocks(diff: &Diff, detail: Detail) -> Vec<Block> {
    let mut worst_first: Vec<_> = diff.comparisons.iter().collect();
    worst_first.sort_by_key(|comparison| std::cmp::Reverse(comparison.verdict()));
    let mut blocks: Vec<_> = worst_first.into_iter().flat_map(answer::blocks).collect();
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
    for comparison in all {
        blocks.extend(differences::blocks(&comparison.differences, column_names(comparison, all.len())));
    }
    let warnings = distinct(all.iter().flat_map(|comparison| comparison.warnings.clone()));
    if !warnings.is_empty() {
        blocks.extend([Block::Heading("Warnings".into()), Block::List(warnings)]);
    }
    blocks
}

/// Each scenario's table and notes, and then the statistics of all. What holds for every scenario is said once.
fn scenarios(all: &[Comparison], detail: Detail) -> Vec<Block> {
    let mut sections = Vec::new();
    for comparison in all {
        sections.extend(comparison.sections.iter().map(|section| (comparison, section)));
    }
    let scenarios = distinct(sections.iter().map(|(_, section)| &section.title));
    let mut blocks = Vec::new();
    let mut statistics = Vec::new();
    let mut details = Vec::new();
    for &scenario in &scenarios {
        let mut columns = sections.clone();
        columns.retain(|(_, section)| section.title == *scenario);
        let simulated = columns.iter().map(|(_, section)| section.simulated).max().unwrap_or_default().mark();
        let heading = format!("Scenario: {}{simulated}", columns[0].1.heading());
        blocks.push(Block::Heading(heading.clone()));
        blocks.extend(tables(&columns, all.len(), matters));
        blocks.push(Block::List(notes_of(&columns, all, findings)));
        for (comparison, section) in &columns {
            blocks.extend(detail.charts(|| illustrations(comparison, section)));
        }

        statistics.push((columns[0].1.heading(), notes_of(&columns, all, method)));
        details.push(Block::Heading(heading));
        details.extend(tables(&columns, all.len(), |_| true));
        details.push(Block::List(notes_of(&columns, all, run_ids)));
    }
    blocks.push(Block::Heading("How sure this is".into()));
    blocks.extend(said_once(&statistics));
    let metrics =
        distinct(sections.iter().flat_map(|(_, section)| &section.changes).map(|change| &change.metric.name));
    blocks.push(Block::Details(format!("All {}, and the runs", count(metrics.len(), "metric")), details));
    blocks
}

/// The notes of each scenario after its name, except that one which all scenarios have stands once.
fn said_once(by_scenario: &[(String, Vec<String>)]) -> Vec<Block> {
    let is_shared = |note: &String| by_scenario.iter().all(|(_, notes)| notes.contains(note));
    let mut shared: Vec<_> = by_scenario[0].1.iter().filter(|note| is_shared(note)).cloned().collect();
    let mut lines = Vec::new();
    for (scenario, notes) in by_scenario {
        let own: Vec<_> = notes.iter().filter(|note| !is_shared(note)).cloned().collect();
        if !own.is_empty() {
            lines.push(format!("In [{scenario}]: {}", own.join(" ")));
        }
    }
    if lines.len() > MAX_UNFOLDED_SCENARIOS {
        let title = format!("What each of {} leaves open", count(lines.len(), "scenario"));
        return vec![Block::List(shared), Block::Details(title, vec![Block::List(lines)])];
    }
    shared.extend(lines);
    vec![Block::List(shared)]
}

/// Whether a metric has a row before the reader asks for all of them.
fn matters(change: &Change) -> bool {
    let has_news = change.verdict.is_alarm() || change.is_large_and_unsettled();
    let always = [GOODPUT, PEAK_MEMORY, PEAK_GPU_MEMORY, REPLICAS, COST_PER_HOUR];
    if change.metric.is_counted() {
        return has_news || change.loss() > 0.0;
    }
    has_news
        || change.decides
        || change.is_watched
        || change.verdict == Verdict::Improved
        || always.iter().any(|total| total.metric() == change.metric)
}

fn tables(columns: &Columns, candidates: usize, is_shown: fn(&Change) -> bool) -> Vec<Block> {
    // More candidates than two would not fit a screen, and a table has one base.
    let has_one_base =
        columns.iter().all(|(comparison, _)| comparison.names[Base] == columns[0].0.names[Base]);
    let side_by_side = if has_one_base && columns.len() <= 2 { 2 } else { 1 };
    columns.chunks(side_by_side).map(|columns| metrics(columns, candidates, is_shown)).collect()
}

/// The `notes` of each column, with its candidate's name if there are several.
fn notes_of(
    columns: &Columns,
    all: &[Comparison],
    notes: fn(&Comparison, &Section) -> Vec<String>,
) -> Vec<String> {
    let mut lines = Vec::new();
    for (comparison, section) in columns {
        for note in notes(comparison, section) {
            lines.push(if all.len() > 1 { format!("{}: {note}", comparison.names[Candidate]) } else { note });
        }
    }
    distinct(lines)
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
        let chart = series.map(|series| charts::history(track, series, &[], &|_| None, Room::Tile));
        all.extend(chart.map(|chart| Chart { title: format!("History: {}", chart.title), ..chart }));
    }
    all
}

/// Long paths would push a table off the screen, and two sides are plain without them.
fn column_names(comparison: &Comparison, candidates: usize) -> [String; 2] {
    let too_long =
        candidates == 1 && comparison.titles.iter().any(|name| name.chars().count() > MAX_NAME_CHARS);
    if too_long { ["base".into(), "candidate".into()] } else { comparison.titles.clone() }
}

/// A row for each metric, and a group of columns for each candidate.
fn metrics(columns: &Columns, candidates: usize, is_shown: fn(&Change) -> bool) -> Block {
    let has_intervals =
        |section: &Section| section.changes.iter().any(|change| change.interval_percent.is_some());
    let mut header = vec!["Metric".into(), column_names(columns[0].0, candidates)[Base].clone()];
    for (comparison, section) in columns {
        let interval = has_intervals(section).then(|| section.evidence.interval_title().into());
        header.extend(
            [column_names(comparison, candidates)[Candidate].clone(), "Change".into()]
                .into_iter()
                .chain(interval)
                .chain(["Verdict".into()]),
        );
    }
    let changes = || columns.iter().flat_map(|(_, section)| &section.changes);
    let row = |metric: &Metric| {
        let base =
            changes().find(|change| change.metric == *metric).map(|change| number(change.base, metric.unit));
        let mut row = vec![metric.heading(), base.unwrap_or_default()];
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
    let metrics =
        distinct_by(changes().filter(|change| is_shown(change)).map(|change| &change.metric), |&metric| {
            &metric.name
        });
    Block::Table(header, metrics.into_iter().map(row).collect())
}

fn cells(change: &Change) -> [String; 4] {
    [
        number(change.candidate, change.metric.unit),
        change.percent().map_or("-".into(), |percent| format!("{percent:+.1}%")),
        change.interval_percent.map_or("-".into(), |[low, high]| format!("{low:+.1}% to {high:+.1}%")),
        match change.verdict {
            _ if !change.gated => "not gated".into(),
            _ if change.metric.is_counted() && change.base + change.candidate == 0.0 => "none seen".into(),
            // A large gain that could be noise is not well described as no change.
            Verdict::Unchanged if change.loss() < -change.threshold => "no worse".into(),
            verdict => verdict.to_string(),
        },
    ]
}

/// What the figures of a scenario suggest.
fn findings(comparison: &Comparison, section: &Section) -> Vec<String> {
    let mut notes = Vec::new();
    for (class, verdict) in section.class_verdicts() {
        notes.push(format!("Class {class}: {verdict}"));
    }
    notes.extend(section.why.iter().map(|why| format!("Why: {why}")));
    for (title, growth) in comparison.titles.iter().zip(&section.growth) {
        if let Some(growth @ Growth { kind: GrowthKind::Leak { .. }, .. }) = growth {
            notes.push(format!("Memory of {title}: {growth}"));
        }
    }
    notes
}

/// How a scenario was judged, and what that leaves open.
fn method(_: &Comparison, section: &Section) -> Vec<String> {
    let mut notes = vec![format!("Evidence: {}", section.evidence)];
    if section.evidence.sees_noise_between_runs() {
        let confidence = section.evidence.confidence_percent().floor();
        notes.push(format!("An interval holds the true change at least {confidence} times in 100."));
    }
    notes.extend(section.not_ruled_out().into_iter().map(|open| format!("Not ruled out: {open}")));
    notes.extend(section.load.iter().map(|load| format!("Load: {load}")));
    notes
}

fn run_ids(comparison: &Comparison, section: &Section) -> Vec<String> {
    let sides = comparison.names.iter().zip(&section.runs);
    sides.map(|(name, ids)| format!("Runs of {name}: {}", some_of(ids, 12))).collect()
}
