//! Stored runs go in, and a [`History`] comes out: each scenario's metrics night by night, with the points at which
//! they changed. Only `annotations` does I/O. `docs/history.md` explains the method.

pub(crate) mod annotations;
mod changes;
mod fitting;
mod names;
mod nights;
mod series;
mod table;
mod track;
mod versions;

use std::sync::Arc;

use anyhow::Result;
use runs::Run;
use runs::metrics::Metric;

pub use nights::NightRef;
pub(crate) use nights::{Night, NightRuns, version_identity};
pub(crate) use series::{Cause, ChangePoint, Noise, Point, Series};
pub(crate) use table::RunTable;
pub(crate) use track::{AlertSpan, Track, TrackKey};
pub(crate) use versions::{Order, has_version_number, is_older};

use crate::gate::Gate;
use crate::text::distinct_by;
use annotations::Annotation;

/// Every scenario of a store over time.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(crate) tracks: Vec<Arc<Track>>,
    pub(crate) annotations: Vec<Annotation>,
    pub(crate) warnings: Vec<String>,
}

impl History {
    /// Makes one track for each of the table's, in the same order. Each of `alerts` starts a new level in its track.
    pub(crate) fn new(table: &RunTable, gate: Gate, alerts: &[AlertSpan]) -> Result<Self> {
        let runs_by_track = table.runs_by_track();
        let followed: Vec<_> = runs_by_track.iter().map(|runs| followed_metrics(runs, gate)).collect();
        let all_metrics = distinct_by(followed.concat(), |metric| metric.name.clone());
        let nights_by_track = table.nights_by_track(&all_metrics)?;

        let mut tracks = Vec::new();
        for (index, names) in names::of_tracks(table).into_iter().enumerate() {
            let runs = &runs_by_track[index];
            let nights = &nights_by_track[index];
            let newest = runs[runs.len() - 1];
            let scenarios = runs.iter().map(|run| run.scenario.clone());
            let limits = newest.suite.iter().flat_map(|suite| &suite.require);
            let own_nights: Vec<_> = nights.iter().map(|means| Night::new(&means.night)).collect();
            let mut track = Track {
                key: TrackKey::new(runs[0]),
                scenario: table.tracks[index].scenario.clone(),
                variants: distinct_by(scenarios, |scenario| format!("{scenario:?}")),
                alerts: alerts.iter().filter(|alert| alert.track == names.id).cloned().collect(),
                id: names.id,
                name: names.name,
                title: names.title,
                order: table.order,
                tolerance: gate.tolerance(newest),
                slos: newest.workload.slos,
                limits: limits.filter_map(|limit| limit.parse().ok()).collect(),
                places: own_nights.iter().map(|night| night.key.clone()).zip(0..).collect(),
                nights: own_nights,
                series: Vec::new(),
                ungated: Vec::new(),
            };
            track.series = fitting::gated_series(&track, &followed[index], &all_metrics, nights);
            track.ungated = fitting::ungated_series(&track, nights);
            tracks.push(Arc::new(track));
        }
        Ok(Self { tracks, annotations: Vec::new(), warnings: table.warnings.clone() })
    }

    /// The track that `run` is part of, or else the first that it could continue.
    pub(crate) fn track_of(&self, run: &Run) -> Option<&Arc<Track>> {
        if let Some(track) = self.tracks.iter().find(|track| track.contains(run)) {
            return Some(track);
        }
        let key = TrackKey::new(run);
        self.tracks.iter().find(|track| track.key == key && track.scenario.is_same_work(&run.scenario))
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

    /// Every change point, the oldest first.
    pub(crate) fn changes(&self) -> Vec<(&Track, &Series, &ChangePoint)> {
        let mut all = Vec::new();
        for track in &self.tracks {
            for (series, change) in track.changes() {
                all.push((track.as_ref(), series, change));
            }
        }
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
    let mut followed = Vec::new();
    for (metric, is_gated) in gate.metrics(&[typical], newest) {
        // Failures and bad replies are mostly zero, and each night's comparison has separate tests for them.
        if is_gated && !metric.is_counted() {
            followed.push(metric);
        }
    }
    followed
}
