//! Stored runs go in, and files for other tools come out: CSV, Parquet, OpenMetrics and HdrHistogram logs.

mod csv;
mod hlog;
mod openmetrics;
mod parquet;
mod table;

use std::io::Write;

use anyhow::Result;
use polars_core::prelude::DataFrame;
use runs::{Run, StoredRun};

use crate::store::warn_of_skipped;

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
    match format {
        Format::Csv => csv::write(frames(runs, &titles, requests), out),
        Format::Parquet => parquet::write(frames(runs, &titles, requests), out),
        Format::Hlog => hlog::write(runs, &titles, out),
        Format::OpenMetrics => openmetrics::write(runs, &titles, out),
        Format::Json => crate::store::runs_file::write(runs, out),
    }
}

/// One frame of all the runs or, with `requests`, one for each run. A year of records would not fit the memory at once.
fn frames<'a>(
    runs: &'a [&StoredRun],
    titles: &'a [String],
    requests: bool,
) -> Box<dyn Iterator<Item = Result<DataFrame>> + 'a> {
    if !requests {
        return Box::new(std::iter::once(table::runs_frame(runs, titles)));
    }
    Box::new(runs.iter().zip(titles).map(|(stored, title)| {
        let records = stored.records().unwrap_or_else(|error| {
            warn_of_skipped(&format!("{error:#}"));
            Vec::new()
        });
        table::requests_frame(&stored.run, title, &records)
    }))
}
