//! The JSON of a history. `docs/history.md` describes its keys.

use jiff::Timestamp;
use serde::Serialize;

use crate::history::annotations::Annotation;
use crate::history::{Cause, ChangePoint, History, Series, Track};
use crate::nightly::{Regression, State, state_of_change};

#[derive(Serialize)]
pub struct HistoryJson<'a> {
    change_points: Vec<ChangePointJson<'a>>,
    scenarios: Vec<ScenarioJson<'a>>,
    annotations: &'a [Annotation],
    warnings: &'a [String],
}

#[derive(Serialize)]
struct ChangePointJson<'a> {
    scenario: &'a str,
    metric: &'a str,
    label: &'a str,
    date: Timestamp,
    change_percent: f64,
    cause: Cause,
    shape: &'static str,
    state: &'static str,
    before: f64,
    after: f64,
    previous_label: &'a str,
    settled_label: &'a str,
    remark: Option<&'static str>,
    alert: Option<String>,
    simulated: bool,
}

#[derive(Serialize)]
struct ScenarioJson<'a> {
    scenario: &'a str,
    simulated: bool,
    name: &'a str,
    threshold_percent: f64,
    nights: Vec<NightJson<'a>>,
    metrics: Vec<MetricJson<'a>>,
}

#[derive(Serialize)]
struct NightJson<'a> {
    label: &'a str,
    date: Timestamp,
    runs: &'a [String],
}

#[derive(Serialize)]
struct MetricJson<'a> {
    name: &'a str,
    noise_percent: Option<f64>,
    /// One for each of the scenario's nights.
    values: Vec<Option<f64>>,
}

impl<'a> HistoryJson<'a> {
    pub fn new(history: &'a History, alerts: &[Regression]) -> Self {
        let mut change_points = Vec::new();
        for (track, series, change) in history.changes() {
            change_points.push(ChangePointJson::new(track, series, change, alerts));
        }
        Self {
            change_points,
            scenarios: history.tracks.iter().map(|track| ScenarioJson::new(track)).collect(),
            annotations: &history.annotations,
            warnings: &history.warnings,
        }
    }
}

impl<'a> ChangePointJson<'a> {
    fn new(track: &'a Track, series: &'a Series, change: &ChangePoint, alerts: &[Regression]) -> Self {
        Self {
            scenario: &track.title,
            metric: &series.metric.name,
            label: &track.nights[change.night].label,
            date: track.nights[change.night].date,
            change_percent: change.percent(),
            cause: change.cause,
            shape: if change.is_creep() { "creep" } else { "step" },
            state: match state_of_change(change, alerts) {
                None => "gain",
                Some(State::Open | State::Acknowledged) => "open",
                Some(State::Accepted) => "accepted",
                Some(State::Recovered | State::Cleared) => "recovered",
            },
            before: change.before,
            after: change.after,
            previous_label: &track.nights[change.previous].label,
            settled_label: &track.nights[change.settled].label,
            remark: change.remark,
            alert: change.alert.map(|number| format!("A-{number}")),
            simulated: track.key.simulated.into(),
        }
    }
}

impl<'a> ScenarioJson<'a> {
    fn new(track: &'a Track) -> Self {
        let noise = track.noise_without(&[]);
        let mut metrics = Vec::new();
        for series in &track.series {
            metrics.push(MetricJson {
                name: &series.metric.name,
                noise_percent: noise.get(&series.metric.name).map(|noise| 100.0 * noise.spread),
                values: (0..track.nights.len()).map(|place| series.value_at(place)).collect(),
            });
        }
        let nights = track.nights.iter().map(|night| NightJson {
            label: &night.label,
            date: night.date,
            runs: &night.runs,
        });
        Self {
            scenario: &track.title,
            simulated: track.key.simulated.into(),
            name: &track.name,
            threshold_percent: track.tolerance.percent,
            nights: nights.collect(),
            metrics,
        }
    }
}
