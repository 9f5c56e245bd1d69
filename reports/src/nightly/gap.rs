//! What a night's check could not read or compare. Any of it keeps the night from passing.

use std::fmt;

use runs::{Status, StoredRun};

use crate::history::NightRuns;

/// A `scenario` is the title of its track.
#[derive(PartialEq)]
pub enum Gap {
    Unreadable(String),
    Partial {
        id: String,
        label: String,
    },
    LostBase {
        scenario: String,
        base: String,
        differences: Vec<String>,
    },
    Unsound {
        scenario: String,
    },
    NotCompared {
        base: String,
        reason: String,
    },
    /// A limit whose metric no scenario has.
    Unmeasured(String),
}

impl Gap {
    /// One for each run since `tonight` began that was cut short, and not made again.
    pub(super) fn of_partial_runs(stored: &[StoredRun], tonight: &NightRuns) -> Vec<Self> {
        let is_missing = |StoredRun { run, notes, .. }: &StoredRun| {
            let counts = run.status == Status::Partial
                && !run.purpose.is_experiment()
                && run.shard.is_none()
                && notes.excluded.is_none();
            let is_recent = || {
                run.started_at >= tonight.date
                    || (run.label == tonight.label && NightRuns::id_of(run) == tonight.id)
            };
            let replaces = |later: &&StoredRun| {
                later.run.started_at >= run.started_at
                    && later.run.server.testbed == run.server.testbed
                    && later.run.scenario.is_same_work(&run.scenario)
            };
            counts && is_recent() && !tonight.runs.iter().any(replaces)
        };
        let missing = stored.iter().filter(|one| is_missing(one));
        missing.map(|one| Self::Partial { id: one.run.id.clone(), label: one.run.label.clone() }).collect()
    }

    /// Whether it leaves tonight's runs of the scenario with this title unjudged.
    pub(super) fn affects(&self, title: &str) -> bool {
        match self {
            Self::Partial { .. } | Self::Unmeasured(_) => false,
            Self::LostBase { scenario, .. } | Self::Unsound { scenario } => scenario == title,
            Self::Unreadable(_) | Self::NotCompared { .. } => true,
        }
    }

    /// Whether `report accept` answers it, by making the night a new start.
    pub(crate) fn can_be_accepted(&self) -> bool {
        !matches!(self, Self::Unreadable(_) | Self::Partial { .. } | Self::Unmeasured(_))
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(problem) => f.write_str(problem),
            Self::Partial { id, label } => write!(
                f,
                "the run {id} of {label} did not finish; measure it again, or `report exclude {id}`"
            ),
            Self::LostBase { scenario, base, differences } => {
                let what = if differences.is_empty() { "server".into() } else { differences.join(", ") };
                write!(f, "[{scenario}] has lost its base, since it differs from {base} in {what}")
            }
            Self::Unsound { scenario } => write!(
                f,
                "[{scenario}] has no base, and a tenth or more of its requests failed or came back broken"
            ),
            Self::Unmeasured(limit) => {
                write!(f, "no scenario measured the metric of {limit}; remove that limit")
            }
            Self::NotCompared { base, reason } => write!(f, "against {base}: {reason}"),
        }
    }
}
