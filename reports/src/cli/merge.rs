//! `report merge`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use formats::tell;
use jiff::Timestamp;
use runs::{Cut, Listing, RunData, Store, StoredRun};

use crate::render::print;
use crate::store::merge::{Merged, merge};
use crate::store::{readable, readable_runs};
use crate::summary::Summary;
use crate::text::{count, printable};

#[derive(Args)]
pub struct Flags {
    /// The shards: their ids, their label, or folders or stores that were copied from other machines
    #[arg(required = true, value_name = "RUN")]
    names: Vec<String>,
    /// The label of the merged run [default: the shards']
    #[arg(long)]
    label: Option<String>,
    /// Among a label's or a folder's shards, take those with this --start-at [default: the newest]
    #[arg(long, value_name = "TIME", value_parser = runs::parse_start_time)]
    start_at: Option<Timestamp>,
    /// A shard that started more than this many seconds after its time is late
    #[arg(long, value_name = "S", default_value = "0.1", value_parser = seconds)]
    late_after: Duration,
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let stored = readable_runs(store)?;
    let mut named = Vec::<StoredRun>::new();
    for name in &flags.names {
        for shard in find(name, flags.start_at, store, &stored)? {
            let id = &shard.run.id;
            ensure!(
                named.iter().all(|one| one.run.id != *id),
                "repeated: {id} is named twice; name each shard once"
            );
            named.push(shard);
        }
    }
    let read = |one: &StoredRun| {
        ensure!(!one.is_pruned(), "the shard {} was merged and then pruned; use the merged run", one.run.id);
        let mut shard = RunData { run: one.run.clone(), records: one.records()? };
        shard.run.label = flags.label.clone().unwrap_or(shard.run.label);
        Ok(shard)
    };
    let Merged { mut run, records, faults, legacy_id } =
        merge(named.iter().map(read).collect::<Result<_>>()?, flags.late_after)?;
    let known = stored.iter().find(|one| {
        [&run.id, &legacy_id].contains(&&one.run.id)
            && one.run.merged_from == run.merged_from
            && one.run.cut_short != Some(Cut::Unfinished)
    });
    run.id = known.map_or(run.id, |one| one.run.id.clone());
    let folder = known.map_or_else(|| store.save(&run, &records), |one| Ok(one.folder.clone()))?;
    let done = if known.is_some() { "Already merged" } else { "Merged" };
    tell!("{done} {} into {}", count(named.len(), "shard"), folder.display());
    print(&Summary { run: &run, percentiles: &[99.0] }.to_string())?;
    ensure!(
        faults.is_empty(),
        "{} The merged run is stored as partial; run all the shards again, with a --start-at that leaves them time",
        printable(&faults.join(" "))
    );
    Ok(ExitCode::SUCCESS)
}

fn find(
    name: &str,
    start_at: Option<Timestamp>,
    store: &Store,
    stored: &[StoredRun],
) -> Result<Vec<StoredRun>> {
    if let Some(one) = stored.iter().find(|one| one.run.id == name) {
        return Ok(vec![one.clone()]);
    }
    let (mut found, path): (Vec<_>, _) =
        (stored.iter().filter(|one| one.run.label == name).cloned().collect(), Path::new(name));
    if found.is_empty() && path.exists() {
        found = readable(Listing::at(path));
    }
    if found.is_empty() && path.is_dir() {
        found = readable_runs(&Store::new(path))?;
    }
    found.retain(|one| one.run.shard.is_some() && one.notes.excluded.is_none());
    found.retain(|one| start_at.is_none() || one.run.workload.start_at == start_at);
    let when = start_at.map_or(String::new(), |time| format!(" that was to start at {time}"));
    ensure!(
        !found.is_empty(),
        "{name:?} names no shard{when}, in {} or as a folder; `report list` marks them",
        store.root().display()
    );
    // A label can be measured again and again, and then the newest time is the one that is meant.
    let newest = found[found.len() - 1].run.workload.start_at;
    let (mut found, older): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|one| one.run.workload.start_at == newest);
    let is_new = |one: &StoredRun| !is_merged(one, stored);
    let forgotten = older.into_iter().filter(is_new).count();
    if forgotten > 0 {
        let (shards, name) = (count(forgotten, "older shard"), printable(name));
        tell!("warning: left out {shards} of {name} with another --start-at");
    }
    // With no time, only an earlier merge tells one run's shards from the next one's.
    if newest.is_none() && found.iter().any(is_new) {
        found.retain(is_new);
    }
    Ok(found)
}

/// Whether `shard` is part of a whole run among `stored`.
pub fn is_merged(shard: &StoredRun, stored: &[StoredRun]) -> bool {
    shard.run.shard.is_some()
        && stored.iter().any(|one| one.run.cut_short.is_none() && one.run.merged_from.contains(&shard.run.id))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds, such as 0.5")
}
