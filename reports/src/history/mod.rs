//! Stored runs go in, and a [`History`] comes out: each scenario's metrics night by night, with the
//! points at which they changed. Nothing here does I/O. `docs/history.md` explains the method.

mod changes;
mod nights;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use jiff::Timestamp;
use runs::metrics::Metric;
use runs::{Finding, Run, Scenario, StoredRun};

pub(crate) use changes::{Cause, ChangePoint, State};
pub(crate) use nights::{are_sound, night_of, tracked, version_of};

use crate::compare::{Options, gated_in};
use crate::import::short_hash;
use crate::stats::shifts;

/// The chance that a scenario in which nothing changed shows a shift in any of its metrics.
const ERROR_RATE: f64 = 0.02;
/// The fewest nights whose scatter is taken for the noise, and the most: noise changes too.
const MIN_NIGHTS: usize = 5;
const RECENT_NIGHTS: usize = 30;

/// What a history runs along.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// When the runs were made
    #[default]
    #[value(alias = "time")]
    Date,
    /// The version number in their labels
    Version,
}

/// Every scenario of a store over time.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(crate) tracks: Vec<Arc<Track>>,
    pub(crate) warnings: Vec<String>,
}

/// What runs must share for their figures to lie on one line.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TrackKey {
    scenario: Scenario,
    testbed: Option<String>,
    tool: String,
    pub simulated: bool,
}

/// One scenario on one server.
#[derive(Debug)]
pub(crate) struct Track {
    pub key: TrackKey,
    pub title: String,
    pub order: Order,
    pub threshold_percent: f64,
    pub nights: Vec<Night>,
    pub series: Vec<Series>,
}

/// The runs of a track that were made in one sitting, of one version.
#[derive(Clone, Debug)]
pub(crate) struct Night {
    pub label: String,
    pub date: Timestamp,
    pub runs: Vec<String>,
    pub accepted: bool,
    pub finding: Option<Finding>,
    /// Whether the client kept up in most of its runs.
    sound: bool,
    version: String,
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
    pub freedom: f64,
    pub nights: usize,
    pub runs_a_night: f64,
}

impl History {
    /// The history of those of `stored` that are whole, not excluded and not part of an interleaved
    /// comparison. `options` may overrule the thresholds and gates that suites stored.
    pub(crate) fn of(stored: &[StoredRun], order: Order, options: &Options) -> Result<Self> {
        let (runs, warnings) = versions::ranked(tracked(stored).collect(), order);
        let (mut groups, mut places) = (Vec::<(TrackKey, Vec<_>)>::new(), BTreeMap::new());
        for (stored, rank) in runs {
            let key = TrackKey::of(&stored.run);
            let place = *places.entry(format!("{key:?}")).or_insert(groups.len());
            if place == groups.len() {
                groups.push((key, Vec::new()));
            }
            groups[place].1.push((stored, rank));
        }
        let titles: Vec<_> = groups.iter().map(|(key, _)| key.title(false)).collect();
        let track = |(key, runs): (TrackKey, Vec<_>)| {
            let is_ambiguous = titles.iter().filter(|title| **title == key.title(false)).count() > 1;
            Track::of(key.title(is_ambiguous), key, &runs, order, options).map(Arc::new)
        };
        Ok(Self { tracks: groups.into_iter().map(track).collect::<Result<_>>()?, warnings })
    }

    pub(crate) fn track_of(&self, run: &Run) -> Option<&Arc<Track>> {
        self.tracks.iter().find(|track| track.key == TrackKey::of(run))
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

impl TrackKey {
    pub fn of(run: &Run) -> Self {
        let (scenario, testbed) = (run.scenario.clone(), run.server.testbed.clone());
        Self { scenario, testbed, tool: run.tool.name.clone(), simulated: run.server.is_simulated() }
    }

    /// A name that is safe in a path, whatever the scenario's holds.
    pub fn id(&self) -> String {
        short_hash(&format!("{:?}", (self.title(true), self.simulated)))
    }

    fn title(&self, with_tool: bool) -> String {
        let title = self.scenario.on(self.testbed.as_deref());
        if with_tool { format!("{title}, by {}", self.tool) } else { title }
    }
}

impl Track {
    /// `runs` are oldest first, each with the rank of its label.
    fn of(
        title: String,
        key: TrackKey,
        runs: &[(&StoredRun, u32)],
        order: Order,
        options: &Options,
    ) -> Result<Self> {
        let newest = &runs[runs.len() - 1].0.run;
        // A run in which nothing succeeded has no tails to choose from.
        let typical = runs.iter().map(|one| &one.0.run).rfind(|run| run.metric("completed") != Some(0.0));
        let mut metrics = gated_in(typical.unwrap_or(newest), options.gate_for(newest));
        // It is mostly zero, and each night's comparison judges it by a test of its own.
        metrics.retain(|metric| metric.name != "failure_rate");
        let (nights, columns) = nights::table(runs, &metrics)?;
        let measured: Vec<_> =
            metrics.into_iter().zip(columns).filter(|(_, column)| !column.is_empty()).collect();
        let error_rate = ERROR_RATE / measured.len() as f64;
        let mut track = Self {
            key,
            title,
            order,
            threshold_percent: options.threshold_for(newest),
            nights,
            series: Vec::new(),
        };
        for (metric, column) in measured {
            let fit = shifts::fit(&column.iter().map(|entry| entry.1).collect::<Vec<_>>(), error_rate);
            let point = |(&(night, log), level): (&(usize, f64), &f64)| Point {
                night,
                value: log.exp(),
                level: level.exp(),
            };
            let points: Vec<_> = column.iter().zip(&fit.levels).map(point).collect();
            let changes = changes::read(&fit.shifts, &points, &metric, &track);
            track.series.push(Series { metric, points, changes });
        }
        Ok(track)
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
            night.sound
                && (night.accepted || night.finding != Some(Finding::Alarm))
                && !night.runs.iter().any(|id| runs.contains(&id.as_str()))
        };
        let noise = |series: &Series| {
            let usable = series.points.iter().rev().filter(|point| counts(&self.nights[point.night]));
            let recent: Vec<_> = usable.take(RECENT_NIGHTS).collect();
            (recent.len() >= MIN_NIGHTS).then(|| (series.metric.name.clone(), self.noise(&recent)))
        };
        self.series.iter().filter_map(noise).collect()
    }

    fn noise(&self, points: &[&Point]) -> Noise {
        let logs: Vec<_> = points.iter().map(|point| point.value.ln()).collect();
        let fit = shifts::fit(&logs, ERROR_RATE);
        let freedom = fit.residuals.len().saturating_sub(1 + fit.shifts.len()).max(1) as f64;
        let squares: f64 = fit.residuals.iter().map(|residual| residual * residual).sum();
        let runs: usize = points.iter().map(|point| self.nights[point.night].runs.len()).sum();
        Noise {
            spread: (squares / freedom).sqrt().max(shifts::MIN_SPREAD),
            freedom,
            nights: points.len(),
            runs_a_night: runs as f64 / points.len() as f64,
        }
    }

    /// How many versions its nights have.
    pub fn versions(&self) -> usize {
        self.nights.iter().map(|night| &night.label).collect::<std::collections::BTreeSet<_>>().len()
    }
}
