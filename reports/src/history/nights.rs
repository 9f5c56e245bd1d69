//! The runs of one night: one version, measured in one pass of a suite or on one day.

use formats::pattern;
use jiff::Timestamp;
use runs::metrics::{Metric, Statistic};
use runs::sample::median;
use runs::{Finding, Run, StoredRun};

use super::Track;
use crate::nightly::alerts::NightRef;
use crate::server_config;

#[derive(Clone)]
pub struct NightRuns<'a> {
    pub label: String,
    /// The name of the suite's pass, or else the day in UTC and, with no `--label`, the server's settings.
    pub id: String,
    pub date: Timestamp,
    pub runs: Vec<&'a StoredRun>,
}

impl<'a> NightRuns<'a> {
    /// `runs` are oldest first, and there is at least one.
    pub(super) fn new(runs: Vec<&'a StoredRun>) -> Self {
        let first = &runs[0].run;
        Self { label: first.label.clone(), id: Self::id_of(first), date: first.started_at, runs }
    }

    /// The night of `run`, with only that run.
    pub fn of_run(run: &'a StoredRun) -> Self {
        Self::new(vec![run])
    }

    pub fn id_of(run: &Run) -> String {
        let settings = || server_config::of_unlabelled(run).unwrap_or_default();
        let day = || format!("{}{}", run.started_at.strftime("%F"), settings());
        run.suite.as_ref().map_or_else(day, |suite| suite.night.clone())
    }

    /// What alerts and pages know it by. A suite's night keeps its key under a new label.
    pub fn reference(&self) -> NightRef {
        let run = self.runs.first().map(|one| &one.run);
        let label = if run.is_some_and(|run| run.suite.is_none()) { &self.label } else { "" };
        NightRef {
            key: runs::short_hash(format!("{} {label}", self.id))[..12].into(),
            label: self.label.clone(),
            date: self.date,
            commit: run.and_then(|run| run.metadata.get("commit").cloned()),
        }
    }

    /// The median of a metric over its runs.
    pub fn figure(&self, metric: &Metric) -> Option<f64> {
        let longest = |run: &Run| {
            let (latency, _) = metric.of_latency.filter(|of| of.1 == Statistic::MAX)?;
            Some(run.histograms.get(latency.key)?.max() as f64 / 1e3)
        };
        median(self.runs.iter().filter_map(|one| one.run.metric(metric).or_else(|| longest(&one.run))))
    }

    /// The same night, with only the runs of `track`.
    pub fn only(&self, track: &Track) -> Self {
        Self {
            runs: self.runs.iter().copied().filter(|one| track.contains(&one.run)).collect(),
            ..self.clone()
        }
    }

    pub fn is_accepted(&self) -> bool {
        self.runs.iter().any(|one| one.notes.accepted.is_some())
    }

    pub fn has_finding(&self, finding: Finding) -> bool {
        self.runs.iter().any(|one| one.notes.finding.as_ref() == Some(&finding))
    }

    pub fn has_alarm(&self) -> bool {
        !self.is_accepted() && self.has_finding(Finding::Alarm)
    }

    /// Whether the night was accepted, or was checked and raised no alarm.
    pub fn is_good(&self) -> bool {
        self.is_accepted() || (!self.has_alarm() && self.runs.iter().any(|one| one.notes.finding.is_some()))
    }

    /// Whether the client kept up in most runs. If it did not, the night is no baseline for others.
    pub fn client_kept_up(&self) -> bool {
        2 * self.runs.iter().filter(|one| one.run.client_bottleneck().is_some()).count() < self.runs.len()
    }

    /// The label, followed by the time if `other` has the same label.
    pub fn name_beside(&self, other: &Self) -> String {
        if self.label == other.label {
            format!("{} {}", self.label, self.date.strftime("%m-%d %R"))
        } else {
            self.label.clone()
        }
    }
}

/// What two runs share if they tested one version with equal settings. A label such as `nightly` does not
/// say that, so it takes a commit or the server's own word.
pub fn version_of(run: &Run) -> Option<String> {
    let named = ["commit", "version"].iter().find_map(|key| run.metadata.get(*key));
    let is_commit = pattern!(r"-g[0-9a-f]{7,40}$|^[0-9a-f]{7,40}$").is_match(&run.label)
        && run.label.contains(char::is_alphabetic);
    let (version, settings) = (&run.server.version, server_config::fingerprint(&run.server));
    (named.is_some() || is_commit || version.is_some())
        .then(|| format!("{} {version:?} {settings}", named.unwrap_or(&run.label)))
}
