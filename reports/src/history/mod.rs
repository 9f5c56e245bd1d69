//! Stored runs go in, and a [`History`] comes out: each scenario's metrics night by night, with the
//! points at which they changed. Nothing here does I/O. `docs/history.md` explains the method.

mod changes;
mod nights;
mod table;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use runs::metrics::Metric;
use runs::{Finding, Run, Scenario, ScenarioGroup, StoredRun, legacy_hash, with_testbed};

pub(crate) use changes::{Cause, ChangePoint, State};
pub(crate) use nights::{NightRuns, version_of};
pub(crate) use table::RunTable;
pub(crate) use versions::{Order, is_older};

use crate::gate::Gate;
use crate::stats::shifts;
use crate::text::distinct_by;
use table::NightMeans;

/// The chance that a scenario in which nothing changed shows a shift in any of its metrics.
const ERROR_RATE: f64 = 0.02;
/// The fewest nights whose scatter is taken for the noise, and the most: noise changes too.
const MIN_NIGHTS: usize = 5;
const RECENT_NIGHTS: usize = 30;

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
    pub(crate) warnings: Vec<String>,
}

/// What runs must share, beside their scenario, to be points of one series.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TrackKey {
    testbed: Option<String>,
    tool: String,
    pub simulated: bool,
}

/// One scenario on one server.
#[derive(Debug)]
pub(crate) struct Track {
    pub key: TrackKey,
    /// The scenario as its best-described run has it.
    scenario: Scenario,
    /// Every form in which its runs store the scenario, such as with and without a dataset hash.
    variants: Vec<Scenario>,
    /// A name that is safe in a path, and that stays the same as runs are added.
    pub id: String,
    pub title: String,
    pub order: Order,
    pub threshold_percent: f64,
    pub nights: Vec<Night>,
    pub series: Vec<Series>,
}

/// What a track keeps of one night.
#[derive(Clone, Debug)]
pub(crate) struct Night {
    pub label: String,
    pub date: Timestamp,
    pub runs: Vec<String>,
    pub accepted: bool,
    pub finding: Option<Finding>,
    client_kept_up: bool,
    version: Option<String>,
    /// The day, unless a suite or a commit shows that the night was part of a routine.
    loose_day: Option<Date>,
    cpu: Option<String>,
    plan_hash: Option<String>,
}

/// One metric of a track.
#[derive(Debug)]
pub(crate) struct Series {
    pub metric: Metric,
    pub points: Vec<Point>,
    pub changes: Vec<ChangePoint>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    /// Its place among the track's nights.
    pub night: usize,
    /// The geometric mean of the night's runs.
    pub value: f64,
    /// The value without its noise.
    pub level: f64,
}

/// How much a metric varies from night to night when nothing changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Noise {
    /// The standard deviation of its logarithm.
    pub spread: f64,
    pub degrees_of_freedom: f64,
    pub nights: usize,
    pub runs_a_night: f64,
}

impl History {
    /// The history of a store's runs.
    pub(crate) fn from_runs(stored: &[StoredRun], order: Order, gate: Gate) -> Result<Self> {
        Self::from_table(&RunTable::new(stored, order)?, gate)
    }

    pub(crate) fn from_table(table: &RunTable, gate: Gate) -> Result<Self> {
        let runs_of = |group: &ScenarioGroup| group.members.iter().map(|&row| &table.runs[row].run).collect();
        let runs: Vec<Vec<_>> = table.tracks.iter().map(runs_of).collect();
        let gated: Vec<_> = runs.iter().map(|runs| followed_metrics(runs, gate)).collect();
        let metrics = distinct_by(gated.concat(), |metric| metric.name.clone());
        let (mut tracks, mut id_counts) = (Vec::new(), BTreeMap::new());
        for (index, (title, nights)) in
            titles(table).into_iter().zip(table.nights_by_track(&metrics)?).enumerate()
        {
            let (runs, key) = (&runs[index], TrackKey::new(runs[index][0]));
            // Published pages are named by this hash, so a later track that shares it gets a number.
            let name = format!(
                "{}, by {}",
                with_testbed(&runs[0].scenario.to_string(), key.testbed.as_deref()),
                key.tool
            );
            let hash = legacy_hash(&format!("{:?}", (name, key.simulated)));
            let number = *id_counts.entry(hash.clone()).and_modify(|count| *count += 1).or_insert(1);
            let mut track = Track {
                key,
                scenario: table.tracks[index].scenario.clone(),
                variants: distinct_by(runs.iter().map(|run| run.scenario.clone()), |one| format!("{one:?}")),
                id: if number == 1 { hash } else { format!("{hash}-{number}") },
                title,
                order: table.order,
                threshold_percent: gate.threshold_for(runs[runs.len() - 1]),
                nights: nights.iter().map(|(night, _)| Night::new(night)).collect(),
                series: Vec::new(),
            };
            track.fit_series(&gated[index], &metrics, &nights);
            tracks.push(Arc::new(track));
        }
        Ok(Self { tracks, warnings: table.warnings.clone() })
    }

    /// The track that `run` is part of, or else the first that it could continue.
    pub(crate) fn track_of(&self, run: &Run) -> Option<&Arc<Track>> {
        let continues = |track: &&Arc<Track>| {
            track.key == TrackKey::new(run) && track.scenario.is_same_work(&run.scenario)
        };
        self.tracks.iter().find(|track| track.contains(run)).or_else(|| self.tracks.iter().find(continues))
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

impl TrackKey {
    fn new(run: &Run) -> Self {
        Self {
            testbed: run.server.testbed.clone(),
            tool: run.tool.name.clone(),
            simulated: run.server.is_simulated(),
        }
    }
}

impl Night {
    fn new(night: &NightRuns) -> Self {
        let StoredRun { run, notes, .. } = night.runs[0];
        Self {
            label: night.label.clone(),
            date: night.date,
            runs: night.runs.iter().map(|stored| stored.run.id.clone()).collect(),
            accepted: night.is_accepted(),
            finding: notes.finding.clone(),
            client_kept_up: night.client_kept_up(),
            version: version_of(run),
            loose_day: (run.suite.is_none() && !run.metadata.contains_key("commit"))
                .then(|| Offset::UTC.to_datetime(night.date).date()),
            cpu: run.machine.cpu.clone(),
            plan_hash: run.workload.plan_hash.clone(),
        }
    }
}

impl Track {
    /// Adds a series for each of `followed` that has values. `columns` names the means that `nights` hold.
    fn fit_series(&mut self, followed: &[Metric], columns: &[Metric], nights: &[NightMeans]) {
        let logs = |metric| {
            let column = columns.iter().position(|other| other == metric)?;
            let measured =
                nights.iter().enumerate().filter_map(|(night, (_, logs))| Some((night, logs[column]?)));
            let (nights, logs): (Vec<_>, Vec<_>) = measured.unzip();
            (!logs.is_empty()).then_some((metric, nights, logs))
        };
        let measured: Vec<_> = followed.iter().filter_map(logs).collect();
        for &(metric, ref nights, ref logs) in &measured {
            let fit = shifts::fit(logs, ERROR_RATE / measured.len() as f64);
            let point = |index: usize| Point {
                night: nights[index],
                value: from_log(logs[index]),
                level: from_log(fit.levels[index]),
            };
            let points: Vec<_> = (0..logs.len()).map(point).collect();
            let changes = changes::read(&fit.shifts, &points, metric, self);
            self.series.push(Series { metric: metric.clone(), points, changes });
        }
    }

    /// Whether `run` has the scenario, server and tool of this track's runs.
    pub fn contains(&self, run: &Run) -> bool {
        self.variants.contains(&run.scenario) && self.key == TrackKey::new(run)
    }

    /// Its title, which says so if its figures are simulated.
    pub fn heading(&self) -> String {
        if self.key.simulated { format!("{} [simulated]", self.title) } else { self.title.clone() }
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Series, &ChangePoint)> {
        self.series.iter().flat_map(|series| series.changes.iter().map(move |change| (series, change)))
    }

    /// The noise of each metric with enough recent nights, apart from those that hold one of these runs.
    pub fn noise_without(&self, runs: &[&str]) -> BTreeMap<String, Noise> {
        // A night under an alarm is thought to be on another level, of which it may be the only one yet.
        let counts = |night: &Night| {
            night.client_kept_up
                && (night.accepted || night.finding != Some(Finding::Alarm))
                && !night.runs.iter().any(|id| runs.contains(&id.as_str()))
        };
        let noise = |series: &Series| {
            let usable = series.points.iter().rev().filter(|point| counts(&self.nights[point.night]));
            // Several labels within a day are more likely configurations that somebody tried than noise.
            let mut days = BTreeSet::new();
            let usable =
                usable.filter(|point| self.nights[point.night].loose_day.is_none_or(|day| days.insert(day)));
            let recent: Vec<_> = usable.take(RECENT_NIGHTS).collect();
            (recent.len() >= MIN_NIGHTS).then(|| (series.metric.name.clone(), self.noise(&recent)))
        };
        self.series.iter().filter_map(noise).collect()
    }

    fn noise(&self, points: &[&Point]) -> Noise {
        let logs: Vec<_> = points.iter().map(|point| to_log(point.value)).collect();
        let fit = shifts::fit(&logs, ERROR_RATE);
        let degrees_of_freedom = fit.residuals.len().saturating_sub(1 + fit.shifts.len()).max(1) as f64;
        let squares: f64 = fit.residuals.iter().map(|residual| residual * residual).sum();
        let runs: usize = points.iter().map(|point| self.nights[point.night].runs.len()).sum();
        Noise {
            spread: (squares / degrees_of_freedom).sqrt().max(shifts::MIN_SPREAD),
            degrees_of_freedom,
            nights: points.len(),
            runs_a_night: runs as f64 / points.len() as f64,
        }
    }

    /// How many versions its nights have.
    pub fn versions(&self) -> usize {
        self.nights.iter().map(|night| &night.label).collect::<BTreeSet<_>>().len()
    }
}
