//! One scenario that looks worse tonight. The suspects that are alarms become regressions.

use std::sync::Arc;

use runs::{Run, short_hash};

use super::effect::Effect;
use super::regression::Confidence;
use crate::causes::Cause;
use crate::compare::{Diff, Options};
use crate::gate::Thresholds;
use crate::history::{NightRef, Track};

/// One scenario that looks worse tonight.
pub struct Suspect {
    /// The last night that did not have the regression.
    pub base: NightRef,
    /// The first night that had it.
    pub first_bad: NightRef,
    /// The night that was judged.
    pub night: NightRef,
    /// One of that night's runs of the scenario.
    pub run: Run,
    /// The metrics that show it. The first speaks for the rest.
    pub effects: Vec<Effect>,
    /// How sure it is.
    pub confidence: Confidence,
    pub(crate) track: Arc<Track>,
    /// Whether a deciding metric is worse by twice the threshold. Such a night cannot pass while it is in doubt.
    pub(crate) is_large: bool,
    /// Whether it has lasted for so many nights that it is an alert, whoever is to blame.
    pub(super) has_lasted: bool,
    /// How the server of the base differs from tonight's.
    pub(super) setup: SetupChange,
    /// The interleaved comparison, if one was made.
    pub(crate) trial: Option<Diff>,
}

/// How the servers of two nights differ.
#[derive(Default)]
pub struct SetupChange {
    /// Whether both nights recorded their server's flags, variables and packages.
    pub is_known: bool,
    /// Whether both nights are known to have run one version with equal settings.
    pub is_one_version: bool,
    /// The flags, variables and packages that differ, the most suspicious first.
    pub differences: Vec<Cause>,
}

impl Suspect {
    /// Whether interleaved runs of both versions could tell more. They cannot if both nights ran one version.
    pub fn needs_trial(&self) -> bool {
        !matches!(self.confidence, Confidence::Confirmed | Confidence::RuledOut) && !self.setup.is_one_version
    }

    /// The labels of the interleaved runs of the base and of tonight's version. They do not depend on the gate,
    /// so that a check with other flags finds the runs too.
    pub fn trial_labels(&self) -> [String; 2] {
        trial_labels(&short_hash(serde_json::json!([self.run.id, self.base.label]).to_string()))
    }

    /// How to judge those runs. Only the metrics under suspicion are gated, which keeps the trial short.
    pub fn trial_options(&self, options: &Options) -> Options {
        let mut thresholds =
            Thresholds { default: Some(self.track.tolerance.percent), ..Thresholds::default() };
        for effect in self.effects.iter().filter(|effect| !effect.metric().is_counted()) {
            thresholds.by_metric.insert(effect.trial_metric(), effect.threshold_percent);
        }
        Options {
            thresholds,
            gate_on: self.effects.iter().map(Effect::trial_metric).collect(),
            force: options.force,
            no_reply_check: !options.gate().checks_replies(&self.run),
            ..Options::default()
        }
    }

    /// The names of the metrics that show it.
    pub(crate) fn metrics(&self) -> Vec<String> {
        self.effects.iter().map(|effect| effect.metric.clone()).collect()
    }

    /// Whether it is too large to pass, and too doubtful to be an alert.
    pub(crate) fn cannot_be_told(&self) -> bool {
        self.is_large && self.confidence == Confidence::Doubtful
    }
}

/// The labels of the base's runs and of the candidate's, in the trial with this id.
pub fn trial_labels(id: &str) -> [String; 2] {
    [format!("ab-{id}-base"), format!("ab-{id}-candidate")]
}
