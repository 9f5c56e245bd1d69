//! `report prune`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use formats::tell;
use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use runs::{Cut, Store, StoredRun};

use super::merge::is_merged;
use crate::render::print;
use crate::store::readable_runs;
use crate::text::count;

#[derive(Args)]
pub struct Flags {
    /// Keep the records of runs that began within this time, such as 12h, 30d, 8w or 1y
    #[arg(long, value_name = "DURATION", value_parser = time_ago)]
    keep_records: Timestamp,
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let stored = readable_runs(store)?;
    // An unfinished run has no figures but its records, and a shard needs them to be merged.
    let needs_records = |one: &&StoredRun| {
        one.run.cut_short == Some(Cut::Unfinished) || (one.run.shard.is_some() && !is_merged(one, &stored))
    };
    let (kept, old): (Vec<_>, Vec<_>) =
        stored.iter().filter(|one| one.run.started_at < flags.keep_records).partition(needs_records);
    let freed: Vec<_> = old.into_iter().filter_map(|one| one.prune().transpose()).collect::<Result<_>>()?;
    if !kept.is_empty() {
        tell!(
            "warning: kept the records of {} that did not finish or were not merged",
            count(kept.len(), "old run")
        );
    }
    let megabytes = freed.iter().sum::<u64>() as f64 / 1e6;
    print(&format!(
        "Pruned the records of {}, which freed {megabytes:.1} MB. Their figures stay.\n",
        count(freed.len(), "run")
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn time_ago(text: &str) -> Result<Timestamp, &'static str> {
    let span = if text == "0" {
        Some(Span::new())
    } else {
        text.parse().ok().filter(|span: &Span| !span.is_negative())
    };
    let time = span.and_then(|span| Offset::UTC.to_datetime(Timestamp::now()).checked_sub(span).ok());
    time.and_then(|time| Offset::UTC.to_timestamp(time).ok())
        .ok_or("give a duration with its unit, such as 12h, 30d, 8w or 1y")
}
