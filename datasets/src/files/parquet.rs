//! Parquet, a row at a time.

use std::fs::File;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::Value;

use super::Visit;
use super::row::{Content, Place, Row};

const UNREADABLE: &str = "cannot read this Parquet file; write it again with snappy or zstd, or as JSONL";

pub fn read(file: File, visit: Visit) -> Result<()> {
    let reader = SerializedFileReader::new(file).context(UNREADABLE)?;
    // The library gives a time in nanoseconds, which is pandas' default, as a bare number.
    let columns = reader.metadata().file_metadata().schema().get_fields().iter();
    let in_nanos: Vec<_> = columns
        .map(|column| column.get_basic_info().logical_type_ref())
        .map(|logical| matches!(logical, Some(LogicalType::Timestamp { unit: TimeUnit::NANOS, .. })))
        .collect();
    let mut rows = reader.into_iter();
    for number in 1.. {
        // The library panics on some damaged pages and on column types that it lacks.
        let next = catch_unwind(AssertUnwindSafe(|| rows.next())).map_err(|_| anyhow!(UNREADABLE))?;
        let Some(row) = next.transpose().context(UNREADABLE)? else { break };
        let cells = row.get_column_iter().zip(&in_nanos).map(|((name, field), in_nanos)| match field {
            Field::Long(nanos) if *in_nanos => (name.clone(), time((*nanos).into())),
            _ => (name.clone(), json(field)),
        });
        if let ControlFlow::Break(()) = visit(Row::new(Place::Row(number), Content::Parsed(cells.collect())))?
        {
            break;
        }
    }
    Ok(())
}

/// The library's own JSON has bytes in base64, and times without their fractions. Bytes that are not text, such as
/// an image's, become a list that no reader takes for a prompt.
fn json(field: &Field) -> Value {
    match field {
        Field::Bytes(bytes) => bytes.as_utf8().map_or_else(|_| vec![bytes.len()].into(), Value::from),
        Field::TimestampMillis(millis) => time(i128::from(*millis) * 1_000_000),
        Field::TimestampMicros(micros) => time(i128::from(*micros) * 1_000),
        Field::Group(row) => row.get_column_iter().map(|(name, field)| (name.clone(), json(field))).collect(),
        Field::ListInternal(list) => list.elements().iter().map(json).collect(),
        other => other.to_json_value(),
    }
}

fn time(nanos: i128) -> Value {
    Timestamp::from_nanosecond(nanos).map_or_else(|error| error.to_string(), |time| time.to_string()).into()
}
