//! A store's runs as one polars frame, which is grouped into nights for `history` and `check` alike.

use anyhow::Result;
use polars_core::frame::group_by::GroupsIndicator;
use polars_core::prelude::{ChunkAgg, Column, DataFrame, SortMultipleOptions};
use runs::metrics::{Better, Metric};
use runs::{Run, Scenario, ScenarioGroup, StoredRun};

use super::nights::NightRuns;
use super::series::to_log;
use super::track::TrackKey;
use super::versions::{self, Order};

/// One row for each run that counts towards a history, oldest first.
pub struct RunTable<'a> {
    runs: Vec<&'a StoredRun>,
    /// The rows of each track.
    pub(super) tracks: Vec<ScenarioGroup<'a>>,
    /// Every night, with its runs of all tracks, oldest first.
    pub nights: Vec<NightRuns<'a>>,
    pub(super) order: Order,
    pub(super) warnings: Vec<String>,
    /// The columns `run`, `track` and `night` are places in the lists above. `rank` is that of the run's version.
    frame: DataFrame,
}

/// One track's runs on one night.
pub struct NightMeans<'a> {
    pub night: NightRuns<'a>,
    /// The mean logarithm of each metric that was asked for.
    pub mean_logs: Vec<Option<f64>>,
}

impl<'a> RunTable<'a> {
    /// Leaves out partial and excluded runs, shards, the trials of a search for the capacity, and the runs of
    /// `ab` and `bisect`, which revisit old versions.
    pub fn new(stored: &'a [StoredRun], order: Order) -> Result<Self> {
        let tracked =
            stored.iter().filter(|stored| stored.flaw().is_none() && stored.run.purpose.is_for_history());
        let (ranked, warnings) = versions::ranked(tracked.collect(), order);
        let (runs, ranks): (Vec<&StoredRun>, Vec<u32>) = ranked.into_iter().unzip();

        let keyed: Vec<_> =
            runs.iter().map(|&stored| (&stored.run.scenario, TrackKey::new(&stored.run))).collect();
        let tracks = Scenario::group(&keyed);
        let rows_of_tracks: Vec<_> = tracks.iter().map(|group| group.members.clone()).collect();

        let labels: Vec<_> = runs.iter().map(|stored| stored.run.label.as_str()).collect();
        let night_ids: Vec<_> = runs.iter().map(|stored| NightRuns::id_of(&stored.run)).collect();
        let mut frame = DataFrame::new(vec![
            Column::new("run".into(), (0..runs.len() as u32).collect::<Vec<_>>()),
            Column::new("rank".into(), ranks),
            Column::new("label".into(), labels),
            Column::new("night_id".into(), night_ids),
            group_column("track", &rows_of_tracks, runs.len()),
        ])?;
        let rows_of_nights = rows_by(&frame, ["label", "night_id"])?;
        frame.with_column(group_column("night", &rows_of_nights, runs.len()))?;

        let mut nights = Vec::new();
        for rows in rows_of_nights {
            nights.push(NightRuns::new(rows.into_iter().map(|row| runs[row]).collect()));
        }
        Ok(Self { runs, tracks, nights, order, warnings, frame })
    }

    /// The runs of each track, oldest first.
    pub(super) fn runs_by_track(&self) -> Vec<Vec<&'a Run>> {
        let runs_of = |group: &ScenarioGroup| group.members.iter().map(|&row| &self.runs[row].run).collect();
        self.tracks.iter().map(runs_of).collect()
    }

    /// The nights of each track, in order of version rank and then of time.
    pub fn nights_by_track(&self, metrics: &[Metric]) -> Result<Vec<Vec<NightMeans<'a>>>> {
        let mut frame = self.frame.clone();
        for metric in metrics {
            let logs: Vec<_> = self.runs.iter().map(|stored| logarithm(&stored.run, metric)).collect();
            frame.with_column(Column::new(metric.name.as_str().into(), logs))?;
        }
        // Once sorted, a track's runs of one night are neighbours, so their mean is that of a slice of the frame.
        let frame = frame.sort(["track", "rank", "night", "run"], SortMultipleOptions::default())?;
        let run_of_row = places(&frame, "run")?;
        let track_of_row = places(&frame, "track")?;
        let night_of_row = places(&frame, "night")?;
        let mut log_columns = Vec::new();
        for metric in metrics {
            log_columns.push(frame.column(&metric.name)?.f64()?);
        }

        let mut by_track: Vec<_> = self.tracks.iter().map(|_| Vec::new()).collect();
        for rows in rows_by(&frame, ["track", "night"])? {
            let first = rows[0];
            let runs = rows.iter().map(|&row| self.runs[run_of_row[row]]).collect();
            by_track[track_of_row[first]].push(NightMeans {
                night: self.nights[night_of_row[first]].with_runs(runs),
                mean_logs: log_columns
                    .iter()
                    .map(|logs| logs.slice(first as i64, rows.len()).mean())
                    .collect(),
            });
        }
        Ok(by_track)
    }
}

/// A latency of zero was not measured, but a throughput of zero is a regression.
fn logarithm(run: &Run, metric: &Metric) -> Option<f64> {
    let value = run.metric(metric)?;
    let counts = value.is_finite() && (value > 0.0 || metric.better == Some(Better::Higher));
    if counts { Some(to_log(value)) } else { None }
}

/// The rows of each group that agrees in these columns, in order of first appearance.
fn rows_by(frame: &DataFrame, columns: [&str; 2]) -> Result<Vec<Vec<usize>>> {
    let mut groups = Vec::new();
    for group in frame.group_by_stable(columns)?.get_groups().iter() {
        groups.push(match group {
            GroupsIndicator::Idx((_, rows)) => rows.iter().map(|&row| row as usize).collect(),
            GroupsIndicator::Slice([first, count]) => (first as usize..(first + count) as usize).collect(),
        });
    }
    Ok(groups)
}

/// A column that holds, for each row, the place of the group that it is in.
fn group_column(name: &str, groups: &[Vec<usize>], rows: usize) -> Column {
    let mut group_of_row = vec![0_u32; rows];
    for (place, group) in (0..).zip(groups) {
        for &row in group {
            group_of_row[row] = place;
        }
    }
    Column::new(name.into(), group_of_row)
}

fn places(frame: &DataFrame, column: &str) -> Result<Vec<usize>> {
    Ok(frame.column(column)?.u32()?.into_no_null_iter().map(|place| place as usize).collect())
}
