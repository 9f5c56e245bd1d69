//! Stored runs go in, and a [`History`] comes out: each scenario's metrics night by night, with the
//! points at which they changed. Nothing here does I/O. `docs/history.md` explains the method.

pub(crate) mod annotations;
mod changes;
mod nights;
mod table;
mod track;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use runs::metrics::Metric;
use runs::{Amount, Run, Scenario, ScenarioGroup, StoredRun, legacy_hash, with_testbed};

pub(crate) use changes::{Cause, ChangePoint, State};
pub(crate) use nights::{NightRuns, version_of};
pub(crate) use table::RunTable;
pub(crate) use track::{Night, Noise, Point, Series, Track, TrackKey};
pub(crate) use versions::{Order, is_older};

use crate::gate::Gate;
use crate::history::annotations::Annotation;
use crate::nightly::alerts::Regression;
use crate::text::distinct_by;

/// Zero has no logarithm, and a throughput of zero must not be dropped, so it is fitted as this.
const NEAR_ZERO: f64 = 1e-9;

fn to_log(value: f64) -> f64 {
    value.max(NEAR_ZERO).ln()
}

fn from_log(log: f64) -> f64 {
    if log < to_log(10.0 * NEAR_ZERO) { 0.0 } else { log.exp() }
}

/// Every scenario of a store over time.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(crate) tracks: Vec<Arc<Track>>,
    pub(crate) annotations: Vec<Annotation>,
    pub(crate) warnings: Vec<String>,
}

impl History {
    /// The history of a store's runs. A loss that is part of one of `alerts` has that alert's state.
    pub(crate) fn from_runs(
        stored: &[StoredRun],
        order: Order,
        gate: Gate,
        alerts: &[Regression],
    ) -> Result<Self> {
        Self::from_table(&RunTable::new(stored, order)?, gate, alerts)
    }

    pub(crate) fn from_table(table: &RunTable, gate: Gate, alerts: &[Regression]) -> Result<Self> {
        let runs_of = |group: &ScenarioGroup| group.members.iter().map(|&row| &table.runs[row].run).collect();
        let runs: Vec<Vec<_>> = table.tracks.iter().map(runs_of).collect();
        let gated: Vec<_> = runs.iter().map(|runs| followed_metrics(runs, gate)).collect();
        let metrics = distinct_by(gated.concat(), |metric| metric.name.clone());
        let (mut tracks, mut id_counts) = (Vec::new(), BTreeMap::new());
        let titles = titles(table);
        let named = names(&runs, &titles).into_iter().zip(titles);
        for (index, ((name, title), nights)) in named.zip(table.nights_by_track(&metrics)?).enumerate() {
            let newest = runs[index][runs[index].len() - 1];
            let (runs, key) = (&runs[index], TrackKey::new(runs[index][0]));
            // Published pages are named by this hash, so a later track that shares it gets a number.
            let described = format!(
                "{}, by {}",
                with_testbed(&runs[0].scenario.to_string(), key.testbed.as_deref()),
                key.tool
            );
            let hash = legacy_hash(&format!("{:?}", (described, key.simulated)));
            let number = *id_counts.entry(hash.clone()).and_modify(|count| *count += 1).or_insert(1);
            let mut track = Track {
                key,
                scenario: table.tracks[index].scenario.clone(),
                variants: distinct_by(runs.iter().map(|run| run.scenario.clone()), |one| format!("{one:?}")),
                id: if number == 1 { hash } else { format!("{hash}-{number}") },
                name,
                title,
                order: table.order,
                tolerance: gate.tolerance(newest),
                slos: newest.workload.slos,
                limits: newest
                    .suite
                    .iter()
                    .flat_map(|suite| &suite.require)
                    .filter_map(|limit| limit.parse().ok())
                    .collect(),
                nights: nights.iter().map(|(night, _)| Night::new(night)).collect(),
                places: BTreeMap::new(),
                series: Vec::new(),
                ungated: Vec::new(),
                alerts: Vec::new(),
                breaks: Vec::new(),
            };
            track.fit_series(&gated[index], &metrics, &nights, alerts);
            track.add_ungated_series(&nights);
            tracks.push(Arc::new(track));
        }
        Ok(Self { tracks, annotations: Vec::new(), warnings: table.warnings.clone() })
    }

    /// The track that `run` is part of, or else the first that it could continue.
    pub(crate) fn track_of(&self, run: &Run) -> Option<&Arc<Track>> {
        let continues = |track: &&Arc<Track>| {
            track.key == TrackKey::new(run) && track.scenario.is_same_work(&run.scenario)
        };
        self.tracks.iter().find(|track| track.contains(run)).or_else(|| self.tracks.iter().find(continues))
    }

    /// The track with this id.
    pub(crate) fn track(&self, id: &str) -> Option<&Track> {
        self.tracks.iter().find(|track| track.id == id).map(Arc::as_ref)
    }

    /// The nights of all tracks, each once, oldest first.
    pub(crate) fn nights(&self) -> Vec<&Night> {
        let mut all: Vec<_> = self.tracks.iter().flat_map(|track| &track.nights).collect();
        all.sort_by_key(|night| night.date);
        distinct_by(all, |night| night.key.clone())
    }

    /// Every change, the oldest first.
    pub(crate) fn changes(&self) -> Vec<(&Track, &Series, &ChangePoint)> {
        let mut all: Vec<_> = self
            .tracks
            .iter()
            .flat_map(|track| track.changes().map(|(s, change)| (&**track, s, change)))
            .collect();
        if self.tracks.iter().all(|track| track.order == Order::Date) {
            all.sort_by_key(|(track, _, change)| track.nights[change.night].date);
        }
        all
    }
}

/// The metrics that a comparison of a track's runs would gate on. `runs` are oldest first.
fn followed_metrics(runs: &[&Run], gate: Gate) -> Vec<Metric> {
    let newest = runs[runs.len() - 1];
    // A run in which nothing succeeded has no tails to choose from.
    let typical = runs.iter().copied().rfind(|run| !run.all_failed()).unwrap_or(newest);
    // Failures and bad replies are mostly zero, and each night's comparison has separate tests for them.
    let is_followed = |(metric, gated): &(Metric, bool)| *gated && !metric.is_counted();
    gate.metrics(&[typical], newest).into_iter().filter(is_followed).map(|(metric, _)| metric).collect()
}

/// Each track's title, which names the tool only where two titles would otherwise be equal.
fn titles(table: &RunTable) -> Vec<String> {
    let keyed = |group: &ScenarioGroup| TrackKey::new(&table.runs[group.members[0]].run);
    let items: Vec<_> = table.tracks.iter().map(|group| (group.scenario, keyed(group))).collect();
    let titled = Scenario::titles(&items).into_iter().zip(&items);
    let titles: Vec<_> =
        titled.map(|(title, (_, key))| with_testbed(&title, key.testbed.as_deref())).collect();
    let is_shared = |title: &String| titles.iter().filter(|&other| other == title).count() > 1;
    let with_tool = |(title, (_, key)): (&String, &(_, TrackKey))| {
        if is_shared(title) { format!("{title}, by {}", key.tool) } else { title.clone() }
    };
    titles.iter().zip(&items).map(with_tool).collect()
}

/// Each track's name in its suite, with its server and its load where others share the name. Without one, or if that
/// does not tell it apart, its title serves.
fn names(runs: &[Vec<&Run>], titles: &[String]) -> Vec<String> {
    let newest: Vec<_> = runs.iter().map(|runs| runs[runs.len() - 1]).collect();
    let name_of = |run: &Run| Some(run.suite.as_ref()?.scenario.clone()).filter(|name| !name.is_empty());
    let load = |run: &Run| {
        let rate = run.scenario.request_rate.and_then(Amount::finite).map(|rate| format!("{rate} req/s"));
        rate.or(run.scenario.max_concurrency.and_then(Amount::finite).map(|cap| format!("concurrency {cap}")))
    };
    let in_suite = |run: &&Run| {
        let mut name = name_of(run)?;
        let namesakes = || newest.iter().filter(|other| name_of(other) == name_of(run));
        if namesakes().any(|other| other.server.testbed != run.server.testbed) {
            name += &format!(" on {}", run.server.testbed.as_deref()?);
        }
        if let Some(own) = load(run).filter(|_| namesakes().any(|other| load(other) != load(run))) {
            name += &format!(" at {own}");
        }
        Some(name)
    };
    let short: Vec<_> = newest.iter().map(in_suite).collect();
    // A scenario that was edited keeps its name, and the history from before the edit gives it up.
    let is_newest = |place: usize| {
        (0..short.len())
            .all(|other| short[other] != short[place] || newest[other].started_at <= newest[place].started_at)
    };
    (0..short.len())
        .map(|place| {
            short[place].clone().filter(|_| is_newest(place)).unwrap_or_else(|| titles[place].clone())
        })
        .collect()
}
