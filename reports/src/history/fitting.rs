//! Turns a track's nights into series, with their levels and change points.

use runs::metrics::{FAILURE_RATE, Metric, SLO_ATTAINMENT, Statistic, TPOT, TTFT};

use super::changes;
use super::series::{Point, Series, from_log, to_log};
use super::table::NightMeans;
use super::track::{ERROR_RATE, Track, have_one_level};
use crate::stats::shifts;
use crate::text::distinct_by;

/// Makes a series for each of `followed` that has values. `columns` names the means that `nights` hold.
pub fn gated_series(
    track: &Track,
    followed: &[Metric],
    columns: &[Metric],
    nights: &[NightMeans],
) -> Vec<Series> {
    let mut measured = Vec::new();
    for metric in followed {
        let Some(column) = columns.iter().position(|other| other == metric) else { continue };
        let mut logs = Vec::new();
        for (place, night) in nights.iter().enumerate() {
            if let Some(log) = night.mean_logs[column] {
                logs.push((place, log));
            }
        }
        if !logs.is_empty() {
            measured.push((metric, logs));
        }
    }
    let error_rate = ERROR_RATE / measured.len() as f64;
    measured.iter().map(|(metric, logs)| fit(track, metric, logs, error_rate)).collect()
}

/// `placed_logs` has the place of each night that measured the metric, and the logarithm of its value.
fn fit(track: &Track, metric: &Metric, placed_logs: &[(usize, f64)], error_rate: f64) -> Series {
    let logs: Vec<_> = placed_logs.iter().map(|&(_, log)| log).collect();
    let fit = shifts::fit(&logs, error_rate);
    let mut points = Vec::new();
    for (&(night, log), &level) in placed_logs.iter().zip(&fit.levels) {
        points.push(Point { night, value: from_log(log), level: from_log(level) });
    }
    let changes = changes::among(&fit.shifts, &points, metric, track);
    refit_between_alerts(&mut points, &track.level_breaks());
    Series { metric: metric.clone(), points, changes }
}

/// Gives each stretch between two `breaks` levels of its own.
fn refit_between_alerts(points: &mut [Point], breaks: &[usize]) {
    let total = points.len();
    for stretch in points.chunk_by_mut(|a, b| have_one_level(a, b, breaks)) {
        if stretch.len() == total {
            return;
        }
        let logs: Vec<_> = stretch.iter().map(|point| to_log(point.value)).collect();
        for (point, level) in stretch.iter_mut().zip(shifts::fit(&logs, ERROR_RATE).levels) {
            point.level = from_log(level);
        }
    }
}

/// Makes a series for each tail, rate and limited metric that has values and is not among the track's gated ones.
pub fn ungated_series(track: &Track, nights: &[NightMeans]) -> Vec<Series> {
    let mut wanted = vec![
        TTFT.metric(Statistic::Percentile(99.0)),
        TPOT.metric(Statistic::Percentile(99.0)),
        SLO_ATTAINMENT.metric(),
        FAILURE_RATE.metric(),
    ];
    wanted.extend(track.limits.iter().map(|limit| limit.metric.clone()));

    let mut ungated = Vec::new();
    for metric in distinct_by(wanted, |metric| metric.name.clone()) {
        let mut points = Vec::new();
        for (place, means) in nights.iter().enumerate() {
            if let Some(value) = means.night.figure(&metric) {
                points.push(Point { night: place, value, level: value });
            }
        }
        let is_gated = track.series.iter().any(|series| series.metric == metric);
        if !points.is_empty() && !is_gated {
            ungated.push(Series { metric, points, changes: Vec::new() });
        }
    }
    ungated
}
