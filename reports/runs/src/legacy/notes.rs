//! Earlier releases kept a `finding` in `notes.json`, which also said how a regression stood.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::metrics::Metric;
use crate::{Attachment, Checked, Notes};

/// `notes.json` as any release wrote it.
#[derive(Serialize, Deserialize)]
struct StoredNotes {
    #[serde(flatten)]
    notes: Notes,
    finding: Option<Finding>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Finding {
    Good,
    /// A regression was neither shown nor ruled out.
    Doubtful,
    /// Interleaved runs ruled an alarm out.
    Cleared {
        base: String,
        metrics: Vec<String>,
    },
    /// The night opened an alert.
    Alerted,
    /// The night raised an alarm in the first release, which had no alerts.
    Alarm,
    NotCompared,
}

impl Attachment for StoredNotes {
    const FILE: &str = Notes::FILE;
}

/// Reads the notes in a run's folder, whichever release wrote them.
pub fn read_notes(folder: &Path) -> Result<Notes> {
    let Some(StoredNotes { mut notes, finding }) = StoredNotes::read(folder)? else {
        return Ok(Notes::default());
    };
    if notes.checked.is_none() {
        notes.checked = finding.and_then(checked_from);
    }
    Ok(notes)
}

fn checked_from(finding: Finding) -> Option<Checked> {
    match finding {
        // An alert of those releases knows its nights by their dates.
        Finding::Good | Finding::Alerted => Some(Checked { passed: true, ..Checked::default() }),
        Finding::Doubtful | Finding::Alarm => Some(Checked::default()),
        Finding::Cleared { base, metrics } => {
            // Interleaved runs can clear a version of a rise in failures, but the night's own runs still have it.
            let had_failures =
                metrics.iter().filter_map(|name| Metric::named(name)).any(|metric| metric.is_counted());
            Some(Checked { passed: !had_failures, base: Some(base), alerts: Vec::new(), alike_in: metrics })
        }
        Finding::NotCompared => None,
    }
}

/// Whether the notes may hold an alarm of the first release, which only a new check turns into an alert.
pub fn may_hold_unrecorded_alarm(notes: &Notes) -> bool {
    notes.accepted.is_none() && notes.checked == Some(Checked::default())
}
