//! What a check notes beside the runs that it judged. Later checks choose their bases by it.

use runs::{Checked, StoredRun};

use super::gaps::NightGap;
use super::regression::{Confidence, Regression};
use super::suspect::Suspect;
use super::tonight::{ScenarioNights, Tonight};

/// Returns each run that gets a note, with the note. `alerts` are those after tonight.
pub fn for_runs(
    tonight: &Tonight,
    suspects: &[Suspect],
    gaps: &[NightGap],
    alerts: &[Regression],
) -> Vec<(StoredRun, Checked)> {
    let mut notes = Vec::new();
    for scenario in &tonight.scenarios {
        let has_gap = gaps.iter().any(|gap| gap.affects(&scenario.track.id));
        // A scenario that could not be judged from its first night on stays unjudged, so its gap stays too.
        if has_gap && scenario.passed.is_empty() {
            continue;
        }
        if scenario.passed.is_empty()
            && let Some(first_night) = &scenario.base
        {
            let passed = Checked { passed: true, ..Checked::default() };
            notes.extend(first_night.runs.iter().map(|&stored| (stored.clone(), passed.clone())));
        }
        let suspect = suspects.iter().find(|suspect| suspect.track.id == scenario.track.id);
        let mut checked = note(scenario, suspect, alerts);
        checked.passed &= !has_gap;
        notes.extend(scenario.newest.runs.iter().map(|&stored| (stored.clone(), checked.clone())));
    }
    notes
}

fn note(scenario: &ScenarioNights, suspect: Option<&Suspect>, alerts: &[Regression]) -> Checked {
    let present = alerts.iter().filter(|alert| alert.is_present_in(&scenario.track.id));
    let earlier_base = scenario.newest.checked().and_then(|checked| checked.base.clone());
    let mut checked = Checked {
        passed: true,
        base: scenario.base.as_ref().map(|base| base.label.clone()).or(earlier_base),
        alerts: present.map(|alert| alert.number).collect(),
        alike_in: Vec::new(),
    };
    let Some(suspect) = suspect else { return checked };
    checked.base = Some(suspect.base.label.clone());
    checked.passed = match suspect.confidence {
        Confidence::Doubtful => false,
        // The version is cleared, but the night's own figures are too far off to hold later nights against.
        Confidence::RuledOut => !suspect.is_large,
        _ => true,
    };
    if suspect.trial.is_some() && matches!(suspect.confidence, Confidence::RuledOut | Confidence::Environment)
    {
        checked.alike_in = suspect.metrics();
    }
    checked
}
