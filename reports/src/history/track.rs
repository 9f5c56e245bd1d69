//! One scenario on one server, night by night.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use runs::metrics::{FAILURE_RATE, Metric, SLO_ATTAINMENT, Statistic, TPOT, TTFT};
use runs::{Amount, Finding, Run, Scenario, Slos, StoredRun};

use super::table::NightMeans;
use super::{ChangePoint, NightRuns, Order, changes, from_log, to_log, version_of};
use crate::gate::{Limit, Tolerance};
use crate::nightly::alerts::{NightRef, Regression, State};
use crate::stats::shifts;
use crate::text::distinct_by;

/// The chance that a scenario in which nothing changed shows a shift in any of its metrics.
const ERROR_RATE: f64 = 0.02;
/// The fewest nights whose scatter is taken for the noise, and the most: noise changes too.
const MIN_NIGHTS: usize = 5;
const RECENT_NIGHTS: usize = 30;

/// What runs must share, beside their scenario, to be points of one series.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TrackKey {
    pub(super) testbed: Option<String>,
    pub(super) tool: String,
    pub simulated: bool,
}

/// One scenario on one server.
#[derive(Debug)]
pub(crate) struct Track {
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
    /// The SLOs and the fixed limits of its newest run.
    pub slos: Option<Slos>,
    pub limits: Vec<Limit>,
    pub nights: Vec<Night>,
    /// The place of each of its nights, by the night's key.
    pub places: BTreeMap<String, usize>,
    pub series: Vec<Series>,
    /// The tails and rates that people look for, though no change point is sought in them.
    pub ungated: Vec<Series>,
    /// The place of the first bad night of each of its alerts, and the alert's number.
    pub alerts: Vec<(usize, u32)>,
    /// The places of the nights on which an alert began or ended. They start a new level, however few nights show it.
    pub(super) breaks: Vec<usize>,
}

/// What a track keeps of one night.
#[derive(Clone, Debug)]
pub(crate) struct Night {
    pub key: String,
    pub label: String,
    pub date: Timestamp,
    pub commit: Option<String>,
    pub runs: Vec<String>,
    pub accepted: bool,
    pub finding: Option<Finding>,
    client_kept_up: bool,
    pub(super) version: Option<String>,
    /// The day, unless a suite or a commit shows that the night was part of a routine.
    loose_day: Option<Date>,
    pub(super) cpu: Option<String>,
    pub(super) plan_hash: Option<String>,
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

impl TrackKey {
    pub(super) fn new(run: &Run) -> Self {
        Self {
            testbed: run.server.testbed.clone(),
            tool: run.tool.name.clone(),
            simulated: run.server.is_simulated(),
        }
    }
}

impl Night {
    pub(super) fn new(night: &NightRuns) -> Self {
        let StoredRun { run, notes, .. } = night.runs[0];
        let NightRef { key, label, date, commit } = night.reference();
        Self {
            key,
            label,
            date,
            commit,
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

    pub fn reference(&self) -> NightRef {
        NightRef {
            key: self.key.clone(),
            label: self.label.clone(),
            date: self.date,
            commit: self.commit.clone(),
        }
    }

    pub fn had_alarm(&self) -> bool {
        matches!(self.finding, Some(Finding::Alarm | Finding::Alerted))
    }
}

impl Track {
    /// Adds a series for each of `followed` that has values. `columns` names the means that `nights` hold.
    pub(super) fn fit_series(
        &mut self,
        followed: &[Metric],
        columns: &[Metric],
        nights: &[NightMeans],
        alerts: &[Regression],
    ) {
        let logs = |metric| {
            let column = columns.iter().position(|other| other == metric)?;
            let measured =
                nights.iter().enumerate().filter_map(|(night, (_, logs))| Some((night, logs[column]?)));
            let (nights, logs): (Vec<_>, Vec<_>) = measured.unzip();
            (!logs.is_empty()).then_some((metric, nights, logs))
        };
        self.places = self.nights.iter().map(|night| night.key.clone()).zip(0..).collect();
        self.place_alerts(alerts);
        let measured: Vec<_> = followed.iter().filter_map(logs).collect();
        for &(metric, ref nights, ref logs) in &measured {
            let fit = shifts::fit(logs, ERROR_RATE / measured.len() as f64);
            let point = |index: usize| Point {
                night: nights[index],
                value: from_log(logs[index]),
                level: from_log(fit.levels[index]),
            };
            let mut points: Vec<_> = (0..logs.len()).map(point).collect();
            let changes = changes::read(&fit.shifts, &points, metric, self, alerts);
            for stretch in points
                .chunk_by_mut(|a, b| self.has_one_level(a, b))
                .filter(|stretch| stretch.len() < logs.len())
            {
                let logs: Vec<_> = stretch.iter().map(|point| to_log(point.value)).collect();
                stretch
                    .iter_mut()
                    .zip(shifts::fit(&logs, ERROR_RATE).levels)
                    .for_each(|(point, level)| point.level = from_log(level));
            }
            self.series.push(Series { metric: metric.clone(), points, changes });
        }
    }

    fn place_alerts(&mut self, alerts: &[Regression]) {
        for alert in alerts.iter().filter(|alert| alert.state() != State::Cleared) {
            let lead =
                alert.effects.iter().find(|effect| effect.track == self.id).filter(|effect| !effect.is_creep);
            if let Some((lead, began)) = lead.and_then(|lead| Some((lead, self.place_of(&alert.first_bad)?)))
            {
                self.alerts.push((began, alert.number));
                self.breaks.extend(
                    [Some(began), lead.recovered_at.and_then(|date| self.place_at(date))]
                        .into_iter()
                        .flatten(),
                );
            }
        }
    }

    fn has_one_level(&self, a: &Point, b: &Point) -> bool {
        self.breaks.iter().all(|&place| (a.night < place) == (b.night < place))
    }

    pub(super) fn add_ungated_series(&mut self, nights: &[NightMeans]) {
        let tails = [TTFT, TPOT].map(|latency| latency.metric(Statistic::Percentile(99.0)));
        let rates = [SLO_ATTAINMENT, FAILURE_RATE].map(|rate| rate.metric());
        let wanted =
            tails.into_iter().chain(rates).chain(self.limits.iter().map(|limit| limit.metric.clone()));
        for metric in distinct_by(wanted, |metric| metric.name.clone()) {
            let point = |(night, (runs, _)): (usize, &NightMeans)| {
                runs.figure(&metric).map(|value| Point { night, value, level: value })
            };
            let points: Vec<_> = nights.iter().enumerate().filter_map(point).collect();
            if !points.is_empty() && self.series.iter().all(|series| series.metric != metric) {
                self.ungated.push(Series { metric, points, changes: Vec::new() });
            }
        }
    }

    /// The series that are worth a chart. At a fixed rate a throughput only echoes that rate, unless it has changed.
    pub fn charted(&self) -> impl Iterator<Item = &Series> {
        let has_rate = self.scenario.request_rate.and_then(Amount::finite).is_some();
        let is_telling = move |series: &&Series| {
            !(has_rate && series.metric.unit.ends_with("/s") && series.changes.is_empty())
        };
        let telling = self.series.iter().filter(is_telling);
        let all = self.series.iter().filter(move |_| !self.series.iter().any(|series| is_telling(&series)));
        telling.chain(all).chain(&self.ungated)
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
        if self.key.simulated { format!("{} [simulated]", self.name) } else { self.name.clone() }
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

    /// The noise of each metric with enough recent nights, apart from those that hold one of these runs.
    pub fn noise_without(&self, runs: &[&str]) -> BTreeMap<String, Noise> {
        // A night under an alarm is thought to be on another level, of which it may be the only one yet.
        let counts = |night: &Night| {
            night.client_kept_up
                && (night.accepted || !night.had_alarm())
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
        let fit = |stretch: &[&Point]| {
            shifts::fit(&stretch.iter().map(|point| to_log(point.value)).collect::<Vec<_>>(), ERROR_RATE)
        };
        let fits: Vec<_> = points.chunk_by(|a, b| self.has_one_level(a, b)).map(fit).collect();
        let free: usize =
            fits.iter().map(|fit| fit.residuals.len().saturating_sub(1 + fit.shifts.len())).sum();
        let degrees_of_freedom = free.max(1) as f64;
        let squares: f64 =
            fits.iter().flat_map(|fit| &fit.residuals).map(|residual| residual * residual).sum();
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

impl Series {
    /// Its value on the track's night at `place`.
    pub fn value_at(&self, place: usize) -> Option<f64> {
        self.points.binary_search_by_key(&place, |point| point.night).ok().map(|at| self.points[at].value)
    }
}
