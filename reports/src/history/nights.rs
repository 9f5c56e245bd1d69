//! The runs of one night: one version, measured in one pass of a suite or on one day.

use jiff::Timestamp;
use runs::{Finding, Run, StoredRun};

use super::Track;

#[derive(Clone)]
pub struct NightRuns<'a> {
    pub label: String,
    /// The name of the suite's pass, or else the day in UTC.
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

    pub(super) fn id_of(run: &Run) -> String {
        run.suite
            .as_ref()
            .map_or_else(|| run.started_at.strftime("%F").to_string(), |suite| suite.night.clone())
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

/// The version that a run tested. If labels only name nights, `--metadata` can give the commit or version.
pub fn version_of(run: &Run) -> String {
    let named = ["commit", "version"].iter().find_map(|key| run.metadata.get(*key));
    format!("{} {}", named.unwrap_or(&run.label), run.server.version.as_deref().unwrap_or(""))
}
