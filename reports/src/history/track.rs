//! One scenario on one server, night by night.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use runs::{Amount, Run, Scenario, Simulated, Slos};

use super::nights::{Night, NightRef};
use super::series::{ChangePoint, Noise, Point, Series, to_log};
use super::versions::Order;
use crate::gate::{Limit, Tolerance};
use crate::stats::shifts;

/// The chance that a scenario in which nothing changed shows a shift in any of its metrics.
pub const ERROR_RATE: f64 = 0.02;
/// The fewest nights whose scatter is taken for the noise.
const MIN_NIGHTS: usize = 5;
/// Noise changes too, so only this many of the last nights measure it.
const RECENT_NIGHTS: usize = 30;

/// What runs must share, beside their scenario, to be points of one series.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackKey {
    pub testbed: Option<String>,
    pub tool: String,
    pub simulated: Simulated,
}

impl TrackKey {
    pub(super) fn new(run: &Run) -> Self {
        Self {
            testbed: run.server.testbed.clone(),
            tool: run.tool.name.clone(),
            simulated: run.server.simulated(),
        }
    }
}

/// The nights of one track that an alert covers.
#[derive(Clone, Debug)]
pub struct AlertSpan {
    pub number: u32,
    /// The id of the track.
    pub track: String,
    pub first_bad: NightRef,
    /// The night whose check opened the alert.
    pub seen: NightRef,
    pub recovered_at: Option<Timestamp>,
    pub is_creep: bool,
}

/// One scenario on one server.
#[derive(Debug)]
pub struct Track {
    pub key: TrackKey,
    /// The scenario as its best-described run has it.
    pub scenario: Scenario,
    /// Every form in which its runs store the scenario, such as with and without a dataset hash.
    pub(super) variants: Vec<Scenario>,
    /// A name that is safe in a path, and that stays the same as runs are added.
    pub id: String,
    /// What its suite calls it, or else its title.
    pub name: String,
    pub title: String,
    pub order: Order,
    pub tolerance: Tolerance,
    /// The SLOs of its newest run.
    pub slos: Option<Slos>,
    /// The fixed limits of its newest run.
    pub limits: Vec<Limit>,
    pub nights: Vec<Night>,
    /// The place of each of its nights, by the night's key.
    pub places: BTreeMap<String, usize>,
    pub series: Vec<Series>,
    /// The tails and rates that people look for, though no change point is sought in them.
    pub ungated: Vec<Series>,
    pub(super) alerts: Vec<AlertSpan>,
}

impl Track {
    /// The place of the first bad night of each alert that is a step, with the alert's number.
    pub fn alert_steps(&self) -> Vec<(usize, u32)> {
        let steps = self.alerts.iter().filter(|alert| !alert.is_creep);
        steps.filter_map(|alert| Some((self.place_of(&alert.first_bad)?, alert.number))).collect()
    }

    /// The places of the nights on which an alert began or ended. Each starts a new level, however few nights show it.
    pub(super) fn level_breaks(&self) -> Vec<usize> {
        let mut breaks = Vec::new();
        for alert in self.alerts.iter().filter(|alert| !alert.is_creep) {
            let began = self.place_of(&alert.first_bad);
            let ended = alert.recovered_at.and_then(|date| self.place_at(date));
            breaks.extend([began, ended].into_iter().flatten());
        }
        breaks
    }

    /// Whether the check of `night` opened an alert on this track.
    pub fn raised_alert(&self, night: &Night) -> bool {
        self.alerts.iter().any(|alert| alert.seen.key == night.key)
    }

    /// The series that are worth a chart. At a fixed rate a throughput only echoes that rate, unless it has changed.
    pub fn charted(&self) -> impl Iterator<Item = &Series> {
        let has_rate = self.scenario.request_rate.and_then(Amount::finite).is_some();
        let echoes_rate =
            |series: &Series| has_rate && series.metric.unit.ends_with("/s") && series.changes.is_empty();
        let mut charted: Vec<_> = self.series.iter().filter(|series| !echoes_rate(series)).collect();
        if charted.is_empty() {
            charted.extend(&self.series);
        }
        charted.into_iter().chain(&self.ungated)
    }

    /// The place of `night` among its own or, if it did not run then, of the next on which it did.
    pub fn place_of(&self, night: &NightRef) -> Option<usize> {
        self.places.get(&night.key).copied().or_else(|| self.place_at(night.date))
    }

    /// The place of its first night at or after `date`.
    pub fn place_at(&self, date: Timestamp) -> Option<usize> {
        let later = self.nights.iter().enumerate().filter(|(_, night)| night.date >= date);
        later.min_by_key(|(_, night)| night.date).map(|(place, _)| place)
    }

    /// Whether `run` has the scenario, server and tool of this track's runs.
    pub fn contains(&self, run: &Run) -> bool {
        self.variants.contains(&run.scenario) && self.key == TrackKey::new(run)
    }

    /// Its name, which says so if its figures are simulated.
    pub fn marked_name(&self) -> String {
        format!("{}{}", self.name, self.key.simulated.mark())
    }

    /// The same, with its title if that is not its name.
    pub fn heading(&self) -> String {
        if self.name == self.title {
            self.marked_name()
        } else {
            format!("{}: {}", self.marked_name(), self.title)
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Series, &ChangePoint)> {
        self.series.iter().flat_map(|series| series.changes.iter().map(move |change| (series, change)))
    }

    /// The noise of each metric with enough recent nights, apart from the nights that hold one of these runs.
    pub fn noise_without(&self, run_ids: &[&str]) -> BTreeMap<String, Noise> {
        let mut noise = BTreeMap::new();
        for series in &self.series {
            let points = self.points_for_noise(series, run_ids);
            if points.len() >= MIN_NIGHTS {
                noise.insert(series.metric.name.clone(), self.noise(&points));
            }
        }
        noise
    }

    /// The recent points whose scatter is noise, newest first.
    fn points_for_noise(&self, series: &Series, run_ids: &[&str]) -> Vec<Point> {
        let mut days = BTreeSet::new();
        let mut points = Vec::new();
        for point in series.points.iter().rev() {
            let night = &self.nights[point.night];
            let is_left_out = night.runs.iter().any(|id| run_ids.contains(&id.as_str()));
            // A night that raised an alert is on another level, of which it may be the only night yet.
            let is_on_other_level = self.raised_alert(night) && !night.accepted;
            if is_left_out || is_on_other_level || !night.client_kept_up {
                continue;
            }
            // Several labels within a day are more likely configurations that somebody tried than noise.
            if let Some(day) = night.ad_hoc_day
                && !days.insert(day)
            {
                continue;
            }
            points.push(*point);
            if points.len() == RECENT_NIGHTS {
                break;
            }
        }
        points
    }

    fn noise(&self, points: &[Point]) -> Noise {
        let breaks = self.level_breaks();
        let mut free_points = 0;
        let mut squares = 0.0;
        for stretch in points.chunk_by(|a, b| have_one_level(a, b, &breaks)) {
            let logs: Vec<_> = stretch.iter().map(|point| to_log(point.value)).collect();
            let fit = shifts::fit(&logs, ERROR_RATE);
            free_points += fit.residuals.len().saturating_sub(1 + fit.shifts.len());
            squares += fit.residuals.iter().map(|residual| residual * residual).sum::<f64>();
        }
        let degrees_of_freedom = free_points.max(1) as f64;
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

/// Whether none of the `breaks` lies between two points.
pub fn have_one_level(a: &Point, b: &Point, breaks: &[usize]) -> bool {
    breaks.iter().all(|&place| (a.night < place) == (b.night < place))
}
