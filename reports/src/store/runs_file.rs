//! Stored runs as one file, to send to someone: each `run.json` on a line, followed by the lines of its records.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use formats::pattern;
use runs::{RunData, SCHEMA, StoredRun};
use serde_json::Value;

const MAX_BYTES: u64 = 512 << 20;

pub fn write(runs: &[&StoredRun], mut out: impl Write) -> Result<()> {
    for stored in runs {
        writeln!(out, "{}", serde_json::to_string(&stored.run)?)?;
        for record in stored.records()? {
            writeln!(out, "{}", serde_json::to_string(&record)?)?;
        }
    }
    Ok(out.flush()?)
}

/// The runs in `path`, if it is such a file. What `report show --json` and `report list --json` print is one too,
/// with no records.
pub fn read(path: &Path) -> Result<Option<Vec<RunData>>> {
    let mut head = Vec::new();
    let opened =
        path.is_file() && File::open(path).and_then(|file| file.take(64).read_to_end(&mut head)).is_ok();
    if !opened
        || !pattern!(r#"^\u{feff}?\s*\{\s*"schema":\s*\d+,\s*"id":"#)
            .is_match(&String::from_utf8_lossy(&head))
    {
        return Ok(None);
    }
    let runs = formats::read_at_most(path, MAX_BYTES).map_err(Into::into).and_then(|bytes| parse(&bytes));
    runs.map(Some).with_context(|| format!("cannot read the runs in {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Vec<RunData>> {
    const DAMAGED: &str = "it is damaged or cut short; export it again";
    let mut runs: Vec<RunData> = Vec::new();
    for value in
        serde_json::Deserializer::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
            .into_iter::<Value>()
    {
        let value = value.context(DAMAGED)?;
        if let Some(schema) = value["schema"].as_u64() {
            ensure!(
                schema <= SCHEMA.into(),
                "it has schema {schema}, and this version reads up to {SCHEMA}; upgrade servemark"
            );
            runs.push(RunData { run: serde_json::from_value(value).context(DAMAGED)?, records: Vec::new() });
        } else {
            runs.last_mut().context(DAMAGED)?.records.push(serde_json::from_value(value).context(DAMAGED)?);
        }
    }
    for RunData { run, records } in &mut runs {
        ensure!(records.is_empty() || run.records.is_none_or(|count| count == records.len()), DAMAGED);
        runs::legacy::upgrade(run);
        records.iter_mut().for_each(runs::Record::redact);
    }
    Ok(runs)
}
