//! A comparison for programs: JSON and CSV.

use anyhow::Result;
use serde_json::{Value, json};

use super::causes;
use crate::compare::SideId::{Base, Candidate};
use crate::compare::{Change, Comparison, Diff, Section};
use crate::text::{distinct, escape_csv_formula, printable};

/// With several candidates, each entry of a list names its `version`.
pub fn json(diff: &Diff) -> Value {
    let all = &diff.comparisons;
    let list = |entries: fn(&Comparison) -> Vec<Value>| -> Vec<Value> {
        let of_one = |one: &Comparison| {
            let mut entries = entries(one);
            if all.len() > 1 {
                entries.iter_mut().for_each(|entry| entry["version"] = one.names[Candidate].as_str().into());
            }
            entries
        };
        all.iter().flat_map(of_one).collect()
    };
    json!({
        "verdict": diff.verdict(),
        "headline": diff.headline(),
        "comparable": diff.is_comparable(),
        "simulated": all.iter().any(Comparison::is_simulated),
        "metrics": list(metrics),
        "causes": list(causes::json),
        "differences": list(|one| one.differences.iter().map(|found| json!(found)).collect()),
        "warnings": distinct(all.iter().flat_map(|one| &one.warnings)),
        "scenarios": list(|one| one.sections.iter().map(scenario).collect()),
        "comparisons": all.iter().map(comparison).collect::<Vec<_>>(),
    })
}

fn metrics(one: &Comparison) -> Vec<Value> {
    let entry = |(section, change): (&Section, &Change)| {
        let mut entry = json!({
            "name": change.metric.name,
            "base": change.base,
            "candidate": change.candidate,
            "change_percent": change.percent(),
            "interval_percent": change.interval_percent,
            "p_value": change.p_value(),
            "gated": change.gated,
            "threshold_percent": (!change.metric.is_counted()).then_some(change.threshold),
            "verdict": change.verdict,
        });
        if one.sections.len() > 1 {
            entry["scenario"] = section.title.as_str().into();
        }
        entry
    };
    one.changes().map(entry).collect()
}

fn scenario(section: &Section) -> Value {
    json!({
        "scenario": section.title,
        "name": section.name,
        "threshold_percent": section.threshold_percent,
        "method": section.evidence.method.key(),
        "confidence_percent": section.evidence.confidence_percent(),
        "evidence": section.evidence.to_string(),
        "load": section.load,
        "why": section.why,
        "explanation": section.explanation.as_ref().map(|found| {
            json!({"metric": found.metric, "finished": found.finished, "notes": found.notes})
        }),
        "deciding": section.changes.iter().filter(|one| one.decides).map(|one| &one.metric.name).collect::<Vec<_>>(),
        "classes": section.class_verdicts(),
        "not_ruled_out": section.not_ruled_out(),
        "base_runs": section.runs[Base],
        "candidate_runs": section.runs[Candidate],
    })
}

fn comparison(one: &Comparison) -> Value {
    json!({
        "base": one.names[Base],
        "candidate": one.names[Candidate],
        "threshold_percent": one.threshold_percent,
        "verdict": one.verdict(),
        "headline": one.headline(),
        "advice": one.advice(),
        "more_runs": one.more_runs(),
    })
}

pub fn csv(diff: &Diff) -> Result<String> {
    let header = "name,base,candidate,change_percent,interval_low_percent,interval_high_percent,p_value,verdict,\
                  gated,unit,scenario,base_version,candidate_version,simulated";
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header.split(','))?;
    for one in &diff.comparisons {
        for (section, change) in one.changes() {
            let [low, high] = change.interval_percent.map_or([None; 2], |ends| ends.map(Some));
            writer.serialize((
                &change.metric.name,
                [Some(change.base), Some(change.candidate), change.percent(), low, high, change.p_value()],
                (change.verdict, change.gated, change.metric.unit, printable(&section.title)),
                one.names.each_ref().map(|name| escape_csv_formula(name)),
                section.simulated,
            ))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub fn plain_csv(rows: impl Iterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|cell| escape_csv_formula(cell)))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
