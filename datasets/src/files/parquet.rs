//! Parquet, a row at a time.

use std::fs::File;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use parquet::file::reader::SerializedFileReader;

use super::Visit;
use super::row::{Content, Place, Row};

const UNREADABLE: &str = "cannot read this Parquet file; write it again with snappy or zstd, or as JSONL";

pub fn read(file: File, visit: Visit) -> Result<()> {
    let mut rows = SerializedFileReader::new(file).context(UNREADABLE)?.into_iter();
    for number in 1.. {
        // The library panics on some damaged pages and on column types that it lacks.
        let next = catch_unwind(AssertUnwindSafe(|| rows.next())).map_err(|_| anyhow!(UNREADABLE))?;
        let Some(row) = next.transpose().context(UNREADABLE)? else { break };
        if let ControlFlow::Break(()) =
            visit(Row { place: Place::Row(number), content: Content::Parsed(row.to_json_value()) })?
        {
            break;
        }
    }
    Ok(())
}
