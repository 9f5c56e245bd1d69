//! Stored runs go in, and files for other tools come out: CSV, Parquet and HdrHistogram logs.

mod hlog;
mod parquet;
mod table;

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use runs::StoredRun;

use crate::cli::warn_of_skipped;
use crate::render::inert;
use table::{Cells, Table};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// For spreadsheets
    Csv,
    /// For data frames
    Parquet,
    /// An HdrHistogram interval log: one histogram for each run and latency
    Hlog,
}

/// Writes a row for each run or, with `requests`, for each request. `runs` is not empty.
pub fn write(format: Format, runs: &[&StoredRun], requests: bool, out: impl Write + Send) -> Result<()> {
    // One run's records at a time, since a year of them, with every chunk's time, would fill the memory.
    let tables: Box<dyn Iterator<Item = Result<Table>>> = if requests {
        let table = |stored: &&StoredRun| {
            let records = stored.records().map_err(|error| warn_of_skipped(&format!("{error:#}")));
            table::of_requests(&stored.run, &records.unwrap_or_default())
        };
        Box::new(runs.iter().map(table).map(Ok))
    } else {
        Box::new([Ok(table::of_runs(runs))].into_iter())
    };
    match format {
        Format::Csv => csv(tables, out),
        Format::Parquet => parquet::write(tables, out),
        Format::Hlog => hlog::write(runs, out),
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
            write(table.iter().map(|(name, _)| inert(name)).collect())?;
        }
        for row in 0..table[0].1.len() {
            write(table.iter().map(|(_, cells)| cell(cells, row).unwrap_or_default()).collect())?;
        }
    }
    Ok(writer.flush()?)
}

fn cell(cells: &Cells, row: usize) -> Option<String> {
    match cells {
        Cells::Text(texts) => texts[row].as_deref().map(inert),
        Cells::Number(numbers) => numbers[row].map(|number| number.to_string()),
        Cells::Count(counts) => counts[row].map(|count| count.to_string()),
        Cells::Flag(flags) => Some(flags[row].to_string()),
        Cells::Time(times) => Some(times[row].to_string()),
    }
}
