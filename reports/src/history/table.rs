//! A store's runs as one polars frame, which is grouped into nights for `history` and `check` alike.

use anyhow::Result;
use polars_core::frame::group_by::{GroupBy, GroupsIndicator};
use polars_core::prelude::{Column, DataFrame, SortMultipleOptions};
use runs::metrics::{Better, Metric};
use runs::{Run, Scenario, ScenarioGroup, StoredRun};

use super::versions::{self, Order};
use super::{NightRuns, TrackKey, to_log};

/// Runs that agree in these columns are one night.
const NIGHT: [&str; 2] = ["label", "night"];

/// One row for each run that counts towards a history, oldest first.
pub struct RunTable<'a> {
    pub runs: Vec<&'a StoredRun>,
    /// The rows of each track.
    pub tracks: Vec<ScenarioGroup<'a>>,
    pub order: Order,
    pub warnings: Vec<String>,
    frame: DataFrame,
}

/// One track's runs on one night, with the mean logarithm of each metric that was asked for.
pub type NightMeans<'a> = (NightRuns<'a>, Vec<Option<f64>>);

impl<'a> RunTable<'a> {
    /// Leaves out partial and excluded runs, shards, the trials of a search for the capacity, and the runs of
    /// `ab` and `bisect`, which revisit old versions.
    pub fn new(stored: &'a [StoredRun], order: Order) -> Result<Self> {
        let tracked = stored.iter().filter(|one| one.flaw().is_none() && one.run.purpose.is_for_history());
        let (ranked, warnings) = versions::ranked(tracked.collect(), order);
        let (runs, ranks): (Vec<_>, Vec<u32>) = ranked.into_iter().unzip();
        let each = || runs.iter().map(|&one| &one.run);
        let tracks =
            Scenario::group(&each().map(|run| (&run.scenario, TrackKey::new(run))).collect::<Vec<_>>());
        let mut track_of_row = vec![0_u32; runs.len()];
        for (track, group) in (0..).zip(&tracks) {
            group.members.iter().for_each(|&row| track_of_row[row] = track);
        }
        let frame = DataFrame::new(vec![
            Column::new("track".into(), track_of_row),
            Column::new("rank".into(), ranks),
            Column::new("label".into(), each().map(|run| run.label.as_str()).collect::<Vec<_>>()),
            Column::new("night".into(), each().map(NightRuns::id_of).collect::<Vec<_>>()),
            Column::new(
                "time".into(),
                each().map(|run| run.started_at.as_second() as f64).collect::<Vec<_>>(),
            ),
        ])?;
        Ok(Self { runs, tracks, order, warnings, frame })
    }

    /// Every night, with its runs of all tracks, oldest first.
    pub fn nights(&self) -> Result<Vec<NightRuns<'a>>> {
        Ok(self.members(&self.frame.group_by_stable(NIGHT)?))
    }

    /// The nights of each track, in order of version rank and then of time.
    pub fn nights_by_track(&self, metrics: &[Metric]) -> Result<Vec<Vec<NightMeans<'a>>>> {
        let mut frame = self.frame.clone();
        for metric in metrics {
            // A latency of zero was not measured, but a throughput of zero is a loss.
            let counts =
                |value: &f64| value.is_finite() && (*value > 0.0 || metric.better == Some(Better::Higher));
            let log = |run: &Run| run.metric(metric).filter(counts).map(to_log);
            let logs: Vec<_> = self.runs.iter().map(|one| log(&one.run)).collect();
            frame.with_column(Column::new(metric.name.as_str().into(), logs))?;
        }
        let groups = frame.group_by_stable(["track", "rank"].into_iter().chain(NIGHT))?;
        let members = self.members(&groups);
        #[expect(deprecated, reason = "its successor is the lazy engine, which would double the build")]
        let means =
            groups.select(metrics.iter().map(|metric| metric.name.as_str()).chain(["time"])).mean()?;
        let means = means.with_row_index("group".into(), None)?;
        let means = means.sort(["rank", "time_mean", "group"], SortMultipleOptions::default())?;

        let column = |metric: &Metric| Ok(means.column(&format!("{}_mean", metric.name))?.f64()?.to_vec());
        let columns = metrics.iter().map(column).collect::<Result<Vec<_>>>()?;
        let tracks = means.column("track")?.u32()?.into_no_null_iter();
        let mut by_track = vec![Vec::new(); self.tracks.len()];
        for (row, (track, group)) in tracks.zip(means.column("group")?.idx()?.into_no_null_iter()).enumerate()
        {
            let logs = columns.iter().map(|column| column[row]).collect();
            by_track[track as usize].push((members[group as usize].clone(), logs));
        }
        Ok(by_track)
    }

    fn members(&self, groups: &GroupBy) -> Vec<NightRuns<'a>> {
        let night = |group| {
            NightRuns::new(match group {
                GroupsIndicator::Idx((_, rows)) => rows.iter().map(|&row| self.runs[row as usize]).collect(),
                GroupsIndicator::Slice([first, count]) => {
                    self.runs[first as usize..][..count as usize].to_vec()
                }
            })
        };
        groups.get_groups().iter().map(night).collect()
    }
}
