//! Stored runs go in, and files for other tools come out: CSV, Parquet, OpenMetrics and HdrHistogram logs.

mod hlog;
mod openmetrics;
mod parquet;
mod table;

use std::io::Write;

use anyhow::Result;
use runs::{Run, StoredRun};

use crate::store::warn_of_skipped;
use crate::text::escape_csv_formula;
use table::{Cells, Table};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Csv,
    Parquet,
    Hlog,
    OpenMetrics,
    Json,
}

/// Writes a row for each run or, with `requests`, for each request. `runs` is not empty.
pub fn write(format: Format, runs: &[&StoredRun], requests: bool, out: impl Write + Send) -> Result<()> {
    let titles = Run::scenario_titles(runs.iter().map(|stored| &stored.run));
    // One run's records at a time, since a year of them, with every chunk's time, would fill the memory.
    let tables: Box<dyn Iterator<Item = Result<Table>>> = if requests {
        let table = |(stored, title): (&&StoredRun, &String)| {
            let records = stored.records().map_err(|error| warn_of_skipped(&format!("{error:#}")));
            table::of_requests(&stored.run, title, &records.unwrap_or_default())
        };
        Box::new(runs.iter().zip(&titles).map(table).map(Ok))
    } else {
        Box::new([Ok(table::of_runs(runs, &titles))].into_iter())
    };
    match format {
        Format::Csv => csv(tables, out),
        Format::Parquet => parquet::write(tables, out),
        Format::Hlog => hlog::write(runs, &titles, out),
        Format::OpenMetrics => openmetrics::write(runs, &titles, out),
        Format::Json => crate::store::runs_file::write(runs, out),
    }
}

fn csv(tables: impl Iterator<Item = Result<Table>>, out: impl Write) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    // As an I/O error, a closed pipe is known for what it is.
    let mut write = |row: Vec<String>| {
        writer.write_record(row).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => std::io::Error::other(format!("{other:?}")),
        })
    };
    for (place, table) in tables.enumerate() {
        let table = table?;
        if place == 0 {
            write(table.iter().map(|(name, _)| escape_csv_formula(name)).collect())?;
        }
        for row in 0..table[0].1.len() {
            write(table.iter().map(|(_, cells)| cell(cells, row).unwrap_or_default()).collect())?;
        }
    }
    Ok(writer.flush()?)
}

fn cell(cells: &Cells, row: usize) -> Option<String> {
    match cells {
        Cells::Text(texts) => texts[row].as_deref().map(escape_csv_formula),
        Cells::Number(numbers) => numbers[row].map(|number| number.to_string()),
        Cells::Count(counts) => counts[row].map(|count| count.to_string()),
        Cells::Flag(flags) => Some(flags[row].to_string()),
        Cells::Time(times) => Some(times[row].to_string()),
    }
}
