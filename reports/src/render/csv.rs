//! Comparisons, histories and plain tables as CSV.

use anyhow::Result;
use csv::Writer;

use crate::compare::Diff;
use crate::history::{ChangePoint, History};
use crate::text::{escape_csv_formula, printable};

/// One row for each metric of each scenario and candidate.
pub fn diff(diff: &Diff) -> Result<String> {
    let header = "name,base,candidate,change_percent,interval_low_percent,interval_high_percent,p_value,verdict,\
                  gated,unit,scenario,base_version,candidate_version,simulated";
    let mut writer = Writer::from_writer(Vec::new());
    writer.write_record(header.split(','))?;
    for comparison in &diff.comparisons {
        for (section, change) in comparison.changes() {
            writer.serialize((
                &change.metric.name,
                change.base,
                change.candidate,
                change.percent(),
                change.interval_percent.map(|[low, _]| low),
                change.interval_percent.map(|[_, high]| high),
                change.p_value(),
                change.verdict,
                change.gated,
                change.metric.unit,
                printable(&section.title),
                comparison.names.each_ref().map(|name| escape_csv_formula(name)),
                section.simulated,
            ))?;
        }
    }
    finish(writer)
}

/// One row for each night and metric.
pub fn history(history: &History) -> Result<String> {
    let mut writer = Writer::from_writer(Vec::new());
    writer
        .write_record("scenario,metric,label,date,value,level,change_percent,cause,simulated".split(','))?;
    for track in &history.tracks {
        for series in &track.series {
            for point in &series.points {
                let night = &track.nights[point.night];
                let change = series.changes.iter().find(|change| change.night == point.night);
                writer.serialize((
                    escape_csv_formula(&track.title),
                    &series.metric.name,
                    escape_csv_formula(&night.label),
                    night.date,
                    point.value,
                    point.level,
                    change.map(ChangePoint::percent),
                    change.map(|change| change.cause),
                    track.key.simulated,
                ))?;
            }
        }
    }
    finish(writer)
}

pub fn table(rows: impl Iterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|cell| escape_csv_formula(cell)))?;
    }
    finish(writer)
}

fn finish(writer: Writer<Vec<u8>>) -> Result<String> {
    Ok(String::from_utf8(writer.into_inner()?)?)
}
