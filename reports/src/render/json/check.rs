//! The JSON of a night's check.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::alert::AlertJson;
use super::diff::DiffJson;
use crate::compare::Gap;
use crate::nightly::{Check, Confidence, Regression, State, Suspect};
use crate::render::check::{answer, news, simulated};

/// The verdict on one night.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Check")]
pub struct CheckJson<'a> {
    /// The first word of the answer, such as `regression`, `incomplete` or `unchanged`.
    outcome: String,
    /// The answer in a sentence.
    headline: String,
    /// The version that the night measured.
    label: &'a str,
    /// When the night began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    date: Timestamp,
    /// The label of the first bad night of the newest open alert.
    first_bad: Option<&'a str>,
    /// Whether any server was our simulated engine.
    simulated: bool,
    /// The alerts that are unresolved, or that the night changed.
    alerts: Vec<AlertJson<'a>>,
    /// What the suite could not measure, and the limits that were missed.
    failures: &'a [String],
    /// What could not be read or compared.
    not_compared: Vec<&'a str>,
    /// What keeps the night from passing, apart from an alert or a failure.
    gaps: Vec<Gap>,
    /// Each scenario that looks worse tonight, or has an open alert.
    suspects: Vec<SuspectJson<'a>>,
    /// The comparison with the last good night.
    last_good: Option<DiffJson<'a>>,
    /// The comparison with the last release.
    release: Option<DiffJson<'a>>,
    /// What else a reader should know.
    warnings: &'a [String],
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Suspect")]
struct SuspectJson<'a> {
    /// The scenario in words, unless all its runs are gone.
    scenario: Option<&'a str>,
    /// The label of the last night that did not have the regression.
    base: &'a str,
    /// The label of the first night that had it.
    first_bad: &'a str,
    /// The metrics that show it.
    metrics: Vec<&'a str>,
    /// `confirmed`, `unsettled`, `untested`, `environment`, `doubtful` or `cleared`.
    standing: &'static str,
    /// The interleaved comparison that tested it tonight.
    trial: Option<DiffJson<'a>>,
}

impl<'a> CheckJson<'a> {
    pub fn new(check: &'a Check) -> Self {
        let mut suspects: Vec<_> =
            check.suspects.iter().map(|suspect| SuspectJson::new(suspect, check)).collect();
        for alert in check.alerts.iter().filter(|alert| alert.state() == State::Open) {
            for track in alert.tracks() {
                if !check.suspects.iter().any(|suspect| records(alert, suspect) && suspect.track.id == track)
                {
                    suspects.push(SuspectJson::from_alert(alert, track, check));
                }
            }
        }
        let answer = answer(check);
        Self {
            outcome: answer.word.to_lowercase(),
            headline: answer.sentence,
            label: &check.night.label,
            date: check.night.date,
            first_bad: check.open_alerts().next().map(|alert| alert.first_bad.label.as_str()),
            simulated: simulated(check).into(),
            alerts: news(check).into_iter().map(AlertJson::new).collect(),
            failures: &check.failures,
            not_compared: check.gaps.iter().map(|night_gap| night_gap.gap.reason.as_str()).collect(),
            gaps: check.decision().gaps().to_vec(),
            suspects,
            last_good: check.last_good.as_ref().map(DiffJson::new),
            release: check.release.as_ref().map(DiffJson::new),
            warnings: &check.remarks,
        }
    }
}

impl<'a> SuspectJson<'a> {
    fn new(suspect: &'a Suspect, check: &'a Check) -> Self {
        let alert = check.alerts.iter().rfind(|alert| records(alert, suspect));
        Self {
            scenario: Some(&suspect.track.title),
            base: &suspect.base.label,
            first_bad: &suspect.first_bad.label,
            metrics: suspect.effects.iter().map(|effect| effect.metric.as_str()).collect(),
            standing: standing(alert.map_or(suspect.confidence, |alert| alert.confidence)),
            trial: suspect.trial.as_ref().map(DiffJson::new),
        }
    }

    fn from_alert(alert: &'a Regression, track: &'a str, check: &'a Check) -> Self {
        Self {
            scenario: check.history.track(track).map(|track| track.title.as_str()),
            base: &alert.last_good.label,
            first_bad: &alert.first_bad.label,
            metrics: alert.effects_in(track).map(|effect| effect.metric.as_str()).collect(),
            standing: standing(alert.confidence),
            trial: None,
        }
    }
}

/// Whether `alert` is the record of what `suspect` shows.
fn records(alert: &Regression, suspect: &Suspect) -> bool {
    let has_same_night = alert.seen.key == suspect.night.key || alert.first_bad.key == suspect.first_bad.key;
    suspect.confidence.is_alarm() && has_same_night && alert.is_present_in(&suspect.track.id)
}

fn standing(confidence: Confidence) -> &'static str {
    match confidence {
        Confidence::RuledOut => "cleared",
        Confidence::Doubtful => "doubtful",
        Confidence::Environment => "environment",
        Confidence::Suspected | Confidence::BeyondNoise => "untested",
        Confidence::Unsettled => "unsettled",
        Confidence::Confirmed => "confirmed",
    }
}
