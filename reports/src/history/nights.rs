//! A night is one version, measured in one suite run or on one day.

use formats::pattern;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use runs::metrics::{Metric, Statistic};
use runs::{Checked, Run, StoredRun};
use serde::{Deserialize, Serialize};

use crate::server_config;
use crate::stats::mean;

/// One night of a store, as alerts and pages know it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NightRef {
    /// Tells it from every other night, and is safe in a file's name.
    pub key: String,
    /// The version that it measured.
    pub label: String,
    /// When it began.
    pub date: Timestamp,
    /// The commit that its runs' metadata names.
    pub commit: Option<String>,
}

impl NightRef {
    /// The name by which git may know its version.
    pub fn revision(&self) -> &str {
        self.commit.as_ref().unwrap_or(&self.label)
    }
}

/// The runs of one night, or those of them that belong to one track.
#[derive(Clone)]
pub struct NightRuns<'a> {
    pub label: String,
    /// The name of the suite run, or else the day in UTC and, with no `--label`, the server's settings.
    pub id: String,
    /// When the first run of the whole night began.
    pub date: Timestamp,
    /// Oldest first.
    pub runs: Vec<&'a StoredRun>,
}

impl<'a> NightRuns<'a> {
    /// `runs` are oldest first, and there is at least one.
    pub fn new(runs: Vec<&'a StoredRun>) -> Self {
        let first = &runs[0].run;
        Self { label: first.label.clone(), id: Self::id_of(first), date: first.started_at, runs }
    }

    pub fn id_of(run: &Run) -> String {
        match &run.suite {
            Some(suite) => suite.night.clone(),
            None => {
                let settings = server_config::of_unlabelled(run).unwrap_or_default();
                format!("{}{settings}", run.started_at.strftime("%F"))
            }
        }
    }

    /// The same night with other runs.
    pub fn with_runs(&self, runs: Vec<&'a StoredRun>) -> Self {
        Self { label: self.label.clone(), id: self.id.clone(), date: self.date, runs }
    }

    /// A suite's night keeps its key under a new label.
    pub fn key(&self) -> String {
        let is_outside_suite = self.runs.first().is_some_and(|stored| stored.run.suite.is_none());
        let label = if is_outside_suite { &self.label } else { "" };
        runs::short_hash(format!("{} {label}", self.id))[..12].into()
    }

    pub fn reference(&self) -> NightRef {
        let commit = self.runs.first().and_then(|stored| stored.run.metadata.get("commit").cloned());
        NightRef { key: self.key(), label: self.label.clone(), date: self.date, commit }
    }

    /// A metric's value over its runs, as a comparison has it: the geometric mean, unless a zero forbids that.
    pub fn figure(&self, metric: &Metric) -> Option<f64> {
        let values: Vec<_> =
            self.runs.iter().filter_map(|stored| figure_of_run(&stored.run, metric)).collect();
        let first = *values.first()?;
        if values.iter().any(|&value| value <= 0.0) {
            return Some(mean(&values));
        }
        let log_ratios: Vec<_> = values.iter().map(|value| (value / first).ln()).collect();
        Some(first * mean(&log_ratios).exp())
    }

    /// Whether somebody has accepted all its runs. A run that was added later is not covered.
    pub fn is_accepted(&self) -> bool {
        !self.runs.is_empty() && self.runs.iter().all(|stored| stored.notes.accepted.is_some())
    }

    /// What the check of the night noted, if one has judged any of its runs.
    pub fn checked(&self) -> Option<&'a Checked> {
        self.runs.iter().find_map(|stored| stored.notes.checked.as_ref())
    }

    /// Whether a check has passed all its runs.
    pub fn has_passed(&self) -> bool {
        self.runs.iter().all(|stored| stored.notes.checked.as_ref().is_some_and(|checked| checked.passed))
    }

    /// Whether the client kept up in most runs. If it did not, the figures describe the client too.
    pub fn client_kept_up(&self) -> bool {
        let behind = self.runs.iter().filter(|stored| stored.run.client_bottleneck().is_some()).count();
        2 * behind < self.runs.len()
    }

    /// The label, followed by the time if `other_label` is the same.
    pub fn name_beside(&self, other_label: &str) -> String {
        if self.label == other_label {
            format!("{} {}", self.label, self.date.strftime("%m-%d %R"))
        } else {
            self.label.clone()
        }
    }
}

fn figure_of_run(run: &Run, metric: &Metric) -> Option<f64> {
    if let Some(value) = run.metric(metric) {
        return Some(value);
    }
    // A latency's maximum is not among the stored figures, but its histogram has it, in microseconds.
    match metric.of_latency {
        Some((latency, statistic)) if statistic == Statistic::MAX => {
            Some(run.histograms.get(latency.key)?.max() as f64 / 1e3)
        }
        _ => None,
    }
}

/// What a track keeps of one night.
#[derive(Clone, Debug)]
pub struct Night {
    pub key: String,
    pub label: String,
    pub date: Timestamp,
    pub commit: Option<String>,
    /// The ids of its runs.
    pub runs: Vec<String>,
    pub accepted: bool,
    pub checked: Option<Checked>,
    pub(super) client_kept_up: bool,
    pub(super) version: Option<String>,
    /// The day, unless a suite or a commit shows that the night was part of a routine.
    pub(super) ad_hoc_day: Option<Date>,
    pub(super) cpu: Option<String>,
    pub(super) plan_hash: Option<String>,
}

impl Night {
    pub(super) fn new(night: &NightRuns) -> Self {
        let run = &night.runs[0].run;
        let NightRef { key, label, date, commit } = night.reference();
        let is_routine = run.suite.is_some() || commit.is_some();
        Self {
            key,
            label,
            date,
            commit,
            runs: night.runs.iter().map(|stored| stored.run.id.clone()).collect(),
            accepted: night.is_accepted(),
            checked: night.checked().cloned(),
            client_kept_up: night.client_kept_up(),
            version: version_identity(run),
            ad_hoc_day: if is_routine { None } else { Some(Offset::UTC.to_datetime(date).date()) },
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
}

/// A text that two runs share if they tested one version with equal settings, or `None` if the version is not known.
///
/// A label such as `nightly` names no version. A commit names it only for a server that we started: beside a running
/// server's URL, the commit is that of the repository that deploys it.
pub fn version_identity(run: &Run) -> Option<String> {
    let named = run.metadata.get("commit").or(run.metadata.get("version"));
    let label_has_commit = pattern!(r"-g[0-9a-f]{7,40}$|^[0-9a-f]{7,40}$").is_match(&run.label)
        && run.label.contains(char::is_alphabetic);
    let was_already_running =
        run.server.url.is_some() && run.server.start_id.is_none() && run.imported_from.is_none();
    let commit_is_the_servers = (named.is_some() || label_has_commit) && !was_already_running;
    if run.server.version.is_none() && !commit_is_the_servers {
        return None;
    }
    let settings = server_config::fingerprint(&run.server);
    Some(format!("{} {named:?} {:?} {settings}", run.label, run.server.version))
}
