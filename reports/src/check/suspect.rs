//! A loss that tonight showed in one scenario, and what became of it when it was tested.

use std::sync::Arc;

use runs::sample::median;
use runs::{Cut, Run, StoredRun, legacy_hash, short_hash};
use serde::Serialize;

use crate::compare::{Change, Diff, Options, Side, SideId, Verdict};
use crate::history::{History, NightRuns, Track, version_of};
use crate::text::distinct;

/// A loss in one scenario.
pub struct Suspect {
    /// The label of a version that did not have it.
    pub base: String,
    /// The label of the first version that was seen to have it.
    pub first_bad: String,
    /// One of tonight's runs of the scenario.
    pub run: Run,
    /// The metrics that show it.
    pub metrics: Vec<String>,
    /// How the case stands.
    pub standing: Standing,
    /// The loss in words.
    pub loss: String,
    pub(crate) track: Arc<Track>,
    pub(crate) verdict: Verdict,
    /// The interleaved comparison, if one was made.
    pub(crate) trial: Option<Diff>,
}

/// From the gravest to the lightest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Interleaved runs showed it too.
    Confirmed,
    /// No interleaved runs were made.
    Untested,
    /// Interleaved runs were inconclusive.
    Unsettled,
    /// It could be noise.
    Doubtful,
    /// Both sides are one version with equal settings, so something else changed.
    Environment,
    /// Interleaved runs ruled the loss out.
    Cleared,
}

impl Standing {
    /// Whether it fails the job.
    pub fn is_alarm(self) -> bool {
        self <= Self::Unsettled
    }

    /// Whether running both versions could tell more.
    pub fn is_open(self) -> bool {
        self > Self::Confirmed && self <= Self::Doubtful
    }
}

impl Suspect {
    /// One for each scenario with an alarm, or near to one. `base_of` gives the night that a scenario was compared with.
    pub(super) fn in_diff<'a>(
        diff: Option<&Diff>,
        history: &History,
        tonight: &NightRuns,
        earlier: &[NightRuns],
        base_of: impl Fn(&Track) -> Option<&'a NightRuns<'a>>,
    ) -> Vec<Self> {
        let alarms = diff.iter().flat_map(|diff| &diff.comparisons).flat_map(|one| one.worries());
        let suspects = alarms.filter_map(|(section, worst, loss)| {
            let run =
                &tonight.runs.iter().find(|one| section.runs[SideId::Candidate].contains(&one.run.id))?.run;
            let track = history.track_of(run)?;
            let base = base_of(track)?;
            let is_slow = |night: &NightRuns| {
                let figure =
                    median(night.only(track).runs.iter().filter_map(|one| one.run.metric(&worst.metric)));
                figure.is_some_and(|figure| (figure - worst.candidate).abs() < (figure - worst.base).abs())
            };
            let since =
                earlier.iter().rev().take_while(|night| night.date > base.date && night.label != base.label);
            let telling = since.filter(|night| night.has_alarm() || night.only(track).client_kept_up());
            let first_bad = telling.take_while(|night| night.has_alarm() || is_slow(night)).last();
            let same_version = version_of(run).is_some()
                && base.only(track).runs.iter().any(|one| version_of(&one.run) == version_of(run));
            let alarms = || section.worries().into_iter();
            // A false alarm against a lucky first night would stand for good, since no night after it passes.
            let is_small = |change: &Change| {
                !change.metric.is_counted() && change.loss() <= 2.0 * section.threshold_percent
            };
            let standing = match () {
                () if same_version && !worst.verdict.is_alarm() => return None,
                () if !worst.verdict.is_alarm() => Standing::Doubtful,
                () if same_version && !worst.metric.is_counted() => Standing::Environment,
                () if section.evidence.noise.is_empty() && alarms().all(is_small) => Standing::Doubtful,
                () => Standing::Untested,
            };
            Some(Self {
                base: base.label.clone(),
                first_bad: first_bad.map_or(&run.label, |night| &night.label).clone(),
                run: run.clone(),
                metrics: alarms().map(|change| change.metric.name.clone()).collect(),
                standing,
                track: track.clone(),
                verdict: worst.verdict,
                loss,
                trial: None,
            })
        });
        suspects.collect()
    }

    /// One for each of tonight's scenarios with a change that still alerts: creep, or a step that was
    /// too small for one night to show.
    pub(super) fn in_history(history: &History, tonight: &NightRuns) -> Vec<Self> {
        let suspect = |track: &Arc<Track>| {
            let run = &tonight.only(track).runs.into_iter().next()?.run;
            let open = || track.changes().filter(|(_, change)| change.alerts());
            let (series, change) =
                open().max_by(|a, b| a.1.percent().abs().total_cmp(&b.1.percent().abs()))?;
            let same_base = open().filter(|(_, other)| other.settled > change.previous);
            Some(Self {
                base: track.nights[change.previous].label.clone(),
                first_bad: track.nights[change.night].label.clone(),
                run: run.clone(),
                metrics: distinct(same_base.map(|(series, _)| series.metric.name.clone())),
                standing: Standing::Untested,
                track: track.clone(),
                verdict: Verdict::Suspected,
                loss: format!("{} in [{}]", change.in_words(series), track.title),
                trial: None,
            })
        };
        history.tracks.iter().filter_map(suspect).collect()
    }

    /// The labels of the interleaved runs of the base and of tonight's version. They do not depend on the gate,
    /// so that a check with other flags finds the runs too.
    pub fn trial_labels(&self) -> [String; 2] {
        labels(&short_hash(serde_json::json!([self.run.id, self.base]).to_string()))
    }

    /// How to judge those runs. Only the metrics under suspicion are gated, which keeps the trial short.
    pub fn trial_options(&self, options: &Options) -> Options {
        let threshold_percent = Some(options.gate().threshold_for(&self.run));
        Options {
            threshold_percent,
            gate_on: self.metrics.clone(),
            force: options.force,
            no_reply_check: options.no_reply_check,
            ..Options::default()
        }
    }

    /// Takes in the interleaved runs among `stored`, if there are any.
    pub(super) fn weigh(&mut self, stored: &[StoredRun], options: &Options) {
        // Without the runs in which a server went down, the rest could clear it.
        let counts = |one: &StoredRun| {
            one.flaw().is_none()
                || (one.run.cut_short == Some(Cut::ServerLost) && one.notes.excluded.is_none())
        };
        // The first release named its trials after their metrics too.
        let legacy = labels(&legacy_hash(&format!("{:?}", (&self.run.id, &self.base, &self.metrics))));
        let (labels, names) = (self.trial_labels(), [&self.base, &self.run.label]);
        let [base, candidate] = SideId::BOTH.map(|side| {
            let is_its =
                |one: &&StoredRun| [&labels[side], &legacy[side]].contains(&&one.run.label) && counts(one);
            Side::read(names[side].clone(), stored.iter().filter(is_its))
        });
        // A trial whose first pair never ended compared nothing.
        let Ok(trial) = Diff::of(&base, &[candidate], &self.trial_options(options)) else { return };
        self.standing = match trial.verdict() {
            Verdict::Regression => Standing::Confirmed,
            Verdict::Inconclusive if self.standing == Standing::Doubtful => Standing::Doubtful,
            Verdict::Suspected | Verdict::Inconclusive => Standing::Unsettled,
            Verdict::Improved | Verdict::Unchanged => Standing::Cleared,
        };
        self.verdict = trial.verdict().max(Verdict::Suspected);
        self.trial = Some(trial);
    }
}

fn labels(id: &str) -> [String; 2] {
    ["base", "candidate"].map(|side| format!("ab-{id}-{side}"))
}
