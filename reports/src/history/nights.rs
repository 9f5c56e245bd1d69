//! From one row for each run to one row for each night, with polars.

use anyhow::Result;
use polars_core::prelude::{Column, DataFrame, SortMultipleOptions};
use runs::metrics::Metric;
use runs::{Run, StoredRun};

use super::Night;

/// For each night that measured a metric: its place, and the mean of its runs' logarithms.
type Logs = Vec<(usize, f64)>;

/// The runs that make up histories. Those of `ab` and `bisect` revisit old versions out of turn.
pub fn tracked(stored: &[StoredRun]) -> impl Iterator<Item = &StoredRun> {
    stored.iter().filter(|one| one.flaw().is_none() && one.run.pair.is_none())
}

/// Runs with one label and one such name are one night: a pass of a suite, or else a day in UTC.
pub fn night_of(run: &Run) -> String {
    run.suite.as_ref().map_or_else(|| run.started_at.strftime("%F").to_string(), |suite| suite.night.clone())
}

/// What was tested. A label that only names the night can leave that to `--metadata`.
pub fn version_of(run: &Run) -> String {
    let named = ["commit", "version"].iter().find_map(|key| run.metadata.get(*key));
    format!("{} {}", named.unwrap_or(&run.label), run.server.version.as_deref().unwrap_or(""))
}

/// Whether the client kept up in most of these runs. If not, their figures are no standard for others.
pub fn are_sound(runs: &[&StoredRun]) -> bool {
    2 * runs.iter().filter(|one| one.run.client_bottleneck().is_some()).count() < runs.len()
}

/// The nights of one track in order of rank and then of time, and each metric's values on them.
pub fn table(runs: &[(&StoredRun, u32)], metrics: &[Metric]) -> Result<(Vec<Night>, Vec<Logs>)> {
    let each = || runs.iter().map(|(stored, _)| &stored.run);
    let mut columns = vec![
        Column::new("rank".into(), runs.iter().map(|&(_, rank)| rank).collect::<Vec<_>>()),
        Column::new("label".into(), each().map(|run| run.label.as_str()).collect::<Vec<_>>()),
        Column::new("night".into(), each().map(night_of).collect::<Vec<_>>()),
        Column::new("time".into(), each().map(|run| run.started_at.as_second() as f64).collect::<Vec<_>>()),
    ];
    columns.extend(metrics.iter().map(|metric| {
        let log = |run: &Run| run.metric(&metric.name).map(f64::ln).filter(|log| log.is_finite());
        Column::new(metric.name.as_str().into(), each().map(log).collect::<Vec<_>>())
    }));
    let frame = DataFrame::new(columns)?;
    let groups = frame.group_by_stable(["rank", "label", "night"])?;
    let members: Vec<Vec<_>> = (groups.groups()?.column("groups")?.list()?.into_no_null_iter())
        .map(|rows| Ok(rows.idx()?.into_no_null_iter().map(|row| runs[row as usize].0).collect()))
        .collect::<Result<_>>()?;
    let averaged = metrics.iter().map(|metric| metric.name.as_str()).chain(["time"]);
    #[expect(deprecated, reason = "its successor is the lazy engine, which would double the build")]
    let means = groups.select(averaged).mean()?;
    let nights = means
        .with_row_index("group".into(), None)?
        .sort(["rank", "time_mean", "group"], SortMultipleOptions::default())?;

    let logs = |metric: &Metric| {
        let column = nights.column(&format!("{}_mean", metric.name))?.f64()?;
        Ok(column.iter().enumerate().filter_map(|(night, log)| Some((night, log?))).collect())
    };
    let in_order = nights.column("group")?.idx()?.into_no_null_iter();
    Ok((
        in_order.map(|group| night(&members[group as usize])).collect(),
        metrics.iter().map(logs).collect::<Result<_>>()?,
    ))
}

fn night(runs: &[&StoredRun]) -> Night {
    let StoredRun { run, notes, .. } = runs[0];
    Night {
        label: run.label.clone(),
        date: run.started_at,
        runs: runs.iter().map(|stored| stored.run.id.clone()).collect(),
        accepted: runs.iter().any(|stored| stored.notes.accepted.is_some()),
        finding: notes.finding.clone(),
        sound: are_sound(runs),
        version: version_of(run),
        cpu: run.machine.cpu.clone(),
        plan_hash: run.workload.plan_hash.clone(),
    }
}
