//! `report prune`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use formats::{pattern, tell};
use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use runs::{Cut, Store, StoredRun};

use super::merge::is_merged;
use crate::render::print;
use crate::store::readable_runs;
use crate::text::count;

#[derive(Args)]
pub struct Flags {
    /// Keep the records of runs that began within this time, such as 12h, 30d, 8w, 6mo or 1y
    #[arg(long, value_name = "DURATION", value_parser = time_ago)]
    keep_records: Timestamp,
    /// Say how many runs would lose their records, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let stored = readable_runs(store)?;
    // An unfinished run has no figures but its records, and a shard needs them to be merged.
    let needs_records = |run: &&StoredRun| {
        run.run.cut_short == Some(Cut::Unfinished) || (run.run.shard.is_some() && !is_merged(run, &stored))
    };
    let old = stored.iter().filter(|stored| stored.run.started_at < flags.keep_records);
    let (kept, to_prune): (Vec<_>, Vec<_>) = old.partition(needs_records);
    if !kept.is_empty() {
        tell!(
            "warning: kept the records of {} that did not finish or were not merged",
            count(kept.len(), "old run")
        );
    }

    if flags.dry_run {
        let has_records = |stored: &&&StoredRun| !stored.is_pruned() && stored.run.records != Some(0);
        let runs = count(to_prune.iter().filter(has_records).count(), "run");
        let limit = flags.keep_records.strftime("%F %R UTC");
        print(&format!("This would prune the records of {runs} that began before {limit}.\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut pruned = 0;
    let mut freed_bytes = 0;
    for run in to_prune {
        if let Some(bytes) = run.prune()? {
            pruned += 1;
            freed_bytes += bytes;
        }
    }
    let megabytes = freed_bytes as f64 / 1e6;
    print(&format!(
        "Pruned the records of {}, which freed {megabytes:.1} MB. Their figures stay.\n",
        count(pruned, "run")
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn time_ago(text: &str) -> Result<Timestamp, &'static str> {
    const FORM: &str = "give a duration with its unit, such as 12h, 30d, 8w, 6mo or 1y";
    if text == "0" {
        return Ok(Timestamp::now());
    }
    // An ISO 8601 duration begins with P, and tells months from minutes by itself.
    if pattern!(r"(?i)^[^p]*\d\s*m(?:$|[^a-z])").is_match(text) {
        return Err("m may mean minutes or months; write min or mo");
    }
    let span: Span = text.parse().map_err(|_| FORM)?;
    if span.is_negative() {
        return Err(FORM);
    }
    let time = Offset::UTC.to_datetime(Timestamp::now()).checked_sub(span).map_err(|_| FORM)?;
    Offset::UTC.to_timestamp(time).map_err(|_| FORM)
}
