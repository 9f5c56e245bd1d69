//! Frames of one shape as one CSV file.

use std::io::{self, Write};

use anyhow::Result;
use csv::{ErrorKind, Writer};
use jiff::Timestamp;
use polars_core::prelude::{Column, DataFrame, DataType};

use super::table::DATE;
use crate::text::escape_csv_formula;

pub fn write(frames: impl Iterator<Item = Result<DataFrame>>, out: impl Write) -> Result<()> {
    let mut writer = Writer::from_writer(out);
    for (place, frame) in frames.enumerate() {
        let frame = frame?;
        if place == 0 {
            let header = frame.get_columns().iter().map(|column| escape_csv_formula(column.name()));
            writer.write_record(header).map_err(as_io_error)?;
        }
        let columns = frame.get_columns().iter().map(cells).collect::<Result<Vec<_>>>()?;
        for row in 0..frame.height() {
            writer.write_record(columns.iter().map(|cells| &cells[row])).map_err(as_io_error)?;
        }
    }
    Ok(writer.flush()?)
}

/// A column's cells as text. A null is empty.
fn cells(column: &Column) -> Result<Vec<String>> {
    let date = |micros: i64| Timestamp::from_microsecond(micros).ok();
    Ok(match column.dtype() {
        DataType::Int64 if column.name() == DATE => {
            to_text(column.i64()?.iter().map(|cell| cell.and_then(date)))
        }
        DataType::Int64 => to_text(column.i64()?.iter()),
        DataType::Float64 => to_text(column.f64()?.iter()),
        DataType::Boolean => to_text(column.bool()?.iter()),
        _ => to_text(column.str()?.iter().map(|cell| cell.map(escape_csv_formula))),
    })
}

fn to_text(cells: impl Iterator<Item = Option<impl ToString>>) -> Vec<String> {
    cells.map(|cell| cell.map(|value| value.to_string()).unwrap_or_default()).collect()
}

/// As an I/O error, a closed pipe is known for what it is.
fn as_io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
