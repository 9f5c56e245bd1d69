//! The runs of several shards go in, and the run that one client would have made comes out.
//!
//! The records are pooled and every figure is worked out from them again. So nothing is averaged, and each
//! histogram is the sum of the shards'.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use runs::metrics::{Metric, Statistic};
use runs::sample::ms;
use runs::{Client, Cut, Record, Run, RunData, Scenario, Shard, Status, legacy, short_hash};
use serde_json::json;

use crate::text::{distinct, distinct_by, some_of, span};

type Trait = fn(&Run) -> String;

/// What the shards of one run must share, beside their scenario.
const IN_COMMON: [(&str, Trait); 7] = [
    ("number of shards", |run| run.shard.map_or(0, Shard::count).to_string()),
    // The plan's hash covers the seed, but cannot say that the seed is what differs.
    ("--seed", |run| json!(run.workload.seed).to_string()),
    ("plan", |run| run.workload.plan_hash.clone().unwrap_or_default()),
    ("--goodput", |run| json!(run.workload.slos).to_string()),
    ("--start-at", |run| run.workload.start_at.map_or("none".into(), |time| time.to_string())),
    ("server version", |run| run.server.version.clone().unwrap_or_else(|| "unknown".into())),
    ("label", |run| run.label.clone()),
];

/// Shards, joined.
pub struct Merged {
    /// It is partial if there are faults.
    pub run: Run,
    /// All the shards' records, on one clock.
    pub records: Vec<Record>,
    /// One line for each shard that is late or partial, and one for those that are missing.
    pub faults: Vec<String>,
    /// The id that the first release gave the same merge.
    pub legacy_id: String,
}

/// Joins `shards`, of which one is late if it started more than `tolerance` after its time. It fails if
/// any is repeated or foreign, since there is then no one run to make.
pub fn merge(mut shards: Vec<RunData>, tolerance: Duration) -> Result<Merged> {
    shards.sort_by_key(|shard| shard.run.shard.map(Shard::index));
    let (runs, records): (Vec<_>, Vec<_>) =
        shards.into_iter().map(|shard| (shard.run, shard.records)).unzip();
    let places = places(&runs)?;
    let addresses = addresses(&runs)?;
    let earliest = runs.iter().map(|run| run.started_at).min().context("there are no shards to merge")?;
    let zero = runs[0].workload.start_at.unwrap_or(earliest);

    let missing: Vec<_> =
        places[0].all().filter(|shard| !places.contains(shard)).map(|shard| shard.to_string()).collect();
    let mut faults =
        Vec::from_iter((!missing.is_empty()).then(|| format!("missing: shard {}.", some_of(&missing, 8))));
    let (mut pooled, mut latest) = (Vec::with_capacity(records.iter().map(Vec::len).sum()), Duration::ZERO);
    for (run, records) in runs.iter().zip(records) {
        let late = Duration::from_micros(run.started_at.duration_since(zero).as_micros().max(0) as u64);
        faults.extend(
            (late > tolerance)
                .then(|| format!("late: {} started {} after its time.", name(run), span(ms(late)))),
        );
        faults.extend(
            (run.status == Status::Partial).then(|| format!("partial: {} did not end properly.", name(run))),
        );
        pooled.extend(records.into_iter().map(|record| delayed(record, late)));
        latest = latest.max(late);
    }
    pooled.sort_unstable_by_key(Record::place);

    let merged_from: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();
    let origin = (&merged_from, &runs[0].label, faults.is_empty());
    let legacy_id = legacy::run_id(&origin);
    let mut run = Run {
        // The same merge again finds its own id, so that one run never counts as two.
        id: short_hash(json!(origin).to_string()),
        started_at: zero,
        client: weakest(&runs),
        shard: None,
        merged_from,
        ..runs[0].clone()
    };
    let apart = (faults.is_empty() && !latest.is_zero())
        .then(|| format!("the shards started up to {} late, which counts as send lag.", span(ms(latest))));
    let notes = runs.iter().flat_map(|run| run.workload.notes.iter().cloned());
    run.workload.notes = distinct(faults.iter().cloned().chain(apart).chain(addresses).chain(notes));
    run.end((!faults.is_empty()).then_some(Cut::Shards));
    run.sum_up(&pooled, &percentiles(&runs));
    Ok(Merged { run, records: pooled, faults, legacy_id })
}

/// Each run's place, once it is sure that they are distinct shards of one run. They are in order.
fn places(runs: &[Run]) -> Result<Vec<Shard>> {
    let place = |run: &Run| {
        run.shard.with_context(|| format!("{} is no shard; only runs made with --shard are merged", run.id))
    };
    let places = runs.iter().map(place).collect::<Result<Vec<_>>>()?;
    let foreign = |odd: usize, usual: usize, what: String| {
        bail!(
            "foreign: {} differs from {} in its {what}; give every shard the same flags and data, and name only \
             the shards of one run",
            name(&runs[odd]),
            name(&runs[usual])
        )
    };
    let mut scenarios = Scenario::group(&runs.iter().map(|run| (&run.scenario, ())).collect::<Vec<_>>());
    scenarios.sort_by_key(|group| std::cmp::Reverse(group.members.len()));
    if let [usual, odd, ..] = &scenarios[..] {
        let conflicts = odd.scenario.mismatch(usual.scenario).conflicts.join(", ");
        return foreign(odd.members[0], usual.members[0], format!("scenario: {conflicts}"));
    }
    for (what, value) in IN_COMMON {
        // The odd one out is the one that fewest agree with.
        let values: Vec<_> = runs.iter().map(value).collect();
        let agreeing = |place: &usize| values.iter().filter(|value| **value == values[*place]).count();
        let Some(odd) = values.iter().position(|value| *value != values[0]) else { continue };
        let (usual, odd) = if agreeing(&odd) > agreeing(&0) { (odd, 0) } else { (0, odd) };
        return foreign(odd, usual, format!("{what} ({}, not {})", values[odd], values[usual]));
    }
    for pair in runs.windows(2) {
        ensure!(
            pair[0].shard != pair[1].shard,
            "repeated: {} ran again as {}; name the runs to merge by their ids, or `report exclude` one",
            name(&pair[0]),
            pair[1].id
        );
    }
    Ok(places)
}

/// A note, if the shards reached the server by several addresses. It fails if those led to unlike servers.
fn addresses(runs: &[Run]) -> Result<Option<String>> {
    let address = |run: &Run| run.server.url.clone().unwrap_or_default();
    let is_other_server =
        |run: &&Run| run.server.url != runs[0].server.url && run.server.settings != runs[0].server.settings;
    if let Some(odd) = runs.iter().find(is_other_server) {
        bail!(
            "foreign: {} loaded {}, whose settings differ from those of {}; give every shard the same --base-url",
            name(odd),
            address(odd),
            address(&runs[0])
        );
    }
    let addresses = distinct(runs.iter().map(address));
    let listed = some_of(&addresses, 4);
    Ok((addresses.len() > 1)
        .then(|| format!("the shards sent to different addresses ({listed}); the figures hold only if those are one server.")))
}

fn name(run: &Run) -> String {
    format!("shard {} ({})", run.shard.unwrap_or(Shard::WHOLE), run.id)
}

/// The record on a clock that started `late` before its own. What the plan intended stays as it was.
fn delayed(mut record: Record, late: Duration) -> Record {
    if record.turn > 0 || record.released > record.intended {
        record.released += late;
    }
    if record.turn > 0 {
        record.intended += late;
    }
    record.sent += late;
    record
}

/// The merged figures are only as good as the client that did worst.
fn weakest(runs: &[Run]) -> Option<Client> {
    let clients = || runs.iter().filter_map(|run| run.client.as_ref());
    Some(Client {
        threads: clients().filter_map(|client| client.threads).max(),
        busy_poll: clients().all(|client| client.busy_poll),
        cpu_headroom: clients().map(|client| client.cpu_headroom).reduce(f64::min)?,
        bottleneck: runs
            .iter()
            .find_map(|run| Some(format!("in {}, {}", name(run), run.client_bottleneck()?))),
        resent: clients().map(|client| client.resent).sum(),
        host: runs.iter().find_map(Run::contended_host).or(clients().find_map(|client| client.host)),
    })
}

/// Those that any shard was asked for.
fn percentiles(runs: &[Run]) -> Vec<f64> {
    let percent = |name: &String| match Metric::named(name)?.of_latency? {
        (_, Statistic::Percentile(percent)) => Some(percent),
        _ => None,
    };
    distinct_by(runs.iter().flat_map(|run| run.metrics.keys()).filter_map(percent), |percent| {
        percent.to_bits()
    })
}
