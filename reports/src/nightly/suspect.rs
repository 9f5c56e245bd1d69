//! A loss that tonight showed in one scenario, and what became of it when it was tested.

use std::sync::Arc;

use runs::metrics::{CAPACITY, CONCURRENCY_CAPACITY, GOODPUT};
use runs::{Cut, Run, StoredRun, legacy_hash, short_hash};
use serde::Serialize;

use crate::compare::{Change, Diff, Options, Side, SideId, Verdict};
use crate::gate::Thresholds;
use crate::history::{ChangePoint, History, NightRuns, Series, Track, version_of};
use crate::nightly::alerts::{Confidence, Effect, NightRef, Regression};
use crate::text::distinct_by;

/// A night that raised no alarm is taken to have had a later night's loss if it shows this share of it.
const MOST_OF_A_LOSS: f64 = 0.75;

/// A loss in one scenario.
pub struct Suspect {
    /// A night that did not have it.
    pub base: NightRef,
    /// The first night that was seen to have it.
    pub first_bad: NightRef,
    /// One of tonight's runs of the scenario.
    pub run: Run,
    /// The metrics that show it. The first speaks for the rest.
    pub effects: Vec<Effect>,
    /// How the case stands.
    pub(crate) standing: Standing,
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
                let figure = night.only(track).figure(&worst.metric);
                figure.is_some_and(|figure| {
                    (figure - worst.base) / (worst.candidate - worst.base) >= MOST_OF_A_LOSS
                })
            };
            let since =
                earlier.iter().rev().take_while(|night| night.date > base.date && night.label != base.label);
            let telling = since.filter(|night| night.has_alarm() || night.only(track).client_kept_up());
            let first_bad = telling.take_while(|night| night.has_alarm() || is_slow(night)).last();
            let same_version = version_of(run).is_some()
                && base.only(track).runs.iter().any(|one| version_of(&one.run) == version_of(run));
            let alarms = || section.worries().into_iter();
            // A false alarm against a lucky first night would stand for good, since no night after it passes.
            let is_small =
                |change: &Change| !change.metric.is_counted() && change.loss() <= 2.0 * change.threshold;
            let standing = match () {
                () if same_version && !worst.verdict.is_alarm() => return None,
                () if !worst.verdict.is_alarm() => Standing::Doubtful,
                () if same_version && !worst.metric.is_counted() => Standing::Environment,
                () if section.evidence.noise.is_empty() && alarms().all(is_small) => Standing::Doubtful,
                () => Standing::Untested,
            };
            let effect = |change: &Change| Effect {
                metric: change.metric.name.clone(),
                before: change.base,
                after: change.candidate,
                threshold_percent: if change.metric.is_counted() { 1.0 } else { change.threshold },
                ..effect_on(track, run)
            };
            Some(Self {
                base: base.reference(),
                first_bad: first_bad.unwrap_or(tonight).reference(),
                run: run.clone(),
                effects: distinct_by([worst].into_iter().chain(alarms()).map(effect), |effect| {
                    effect.metric.clone()
                }),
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
    /// too small for one night to show. A change that is part of one of the `known` alerts is left out.
    pub(super) fn in_history(history: &History, tonight: &NightRuns, known: &[u32]) -> Vec<Self> {
        let suspect = |track: &Arc<Track>| {
            let run = &tonight.only(track).runs.into_iter().next()?.run;
            let is_new = |change: &ChangePoint| {
                change.alerts() && change.alert.is_none_or(|number| !known.contains(&number))
            };
            let open = || track.changes().filter(|(_, change)| is_new(change));
            let worst @ (series, change) =
                open().max_by(|a, b| a.1.percent().abs().total_cmp(&b.1.percent().abs()))?;
            let overlapping = open()
                .filter(|(_, other)| other.settled >= change.previous && other.previous <= change.settled);
            let effect = |(series, change): (&Series, &ChangePoint)| Effect {
                metric: series.metric.name.clone(),
                before: change.before,
                after: change.after,
                threshold_percent: track.tolerance.of(&series.metric, change.before),
                is_creep: change.is_creep(),
                ..effect_on(track, run)
            };
            Some(Self {
                base: track.nights[change.previous].reference(),
                first_bad: track.nights[change.night].reference(),
                run: run.clone(),
                effects: distinct_by([worst].into_iter().chain(overlapping).map(effect), |effect| {
                    effect.metric.clone()
                }),
                standing: Standing::Untested,
                track: track.clone(),
                verdict: Verdict::Suspected,
                loss: format!("{} in [{}]", change.in_words(series), track.name),
                trial: None,
            })
        };
        history.tracks.iter().filter_map(suspect).collect()
    }

    /// Whether interleaved runs of both versions could tell more.
    pub fn needs_trial(&self) -> bool {
        self.standing.is_open()
    }

    pub(crate) fn metrics(&self) -> Vec<String> {
        self.effects.iter().map(|effect| effect.metric.clone()).collect()
    }

    /// Whether `alert` records this loss. That is so where the alert's night could not become the base, as when many
    /// of its requests failed.
    pub(super) fn is_known_from(&self, alert: &Regression) -> bool {
        let own = &self.effects[0];
        let covers = |effect: &Effect| {
            effect.track == own.track && effect.metric == own.metric && !effect.is_exceeded_by(own.after)
        };
        alert.stands() && alert.first_bad.date > self.base.date && alert.effects.iter().any(covers)
    }

    pub(super) fn proof(&self) -> Confidence {
        match (self.standing, self.verdict) {
            (Standing::Confirmed, _) => Confidence::Confirmed,
            (Standing::Unsettled, _) => Confidence::Unsettled,
            (_, Verdict::Regression) => Confidence::BeyondNoise,
            _ => Confidence::Suspected,
        }
    }

    /// The labels of the interleaved runs of the base and of tonight's version. They do not depend on the gate,
    /// so that a check with other flags finds the runs too.
    pub fn trial_labels(&self) -> [String; 2] {
        labels(&short_hash(serde_json::json!([self.run.id, self.base.label]).to_string()))
    }

    /// How to judge those runs. Only the metrics under suspicion are gated, which keeps the trial short.
    pub fn trial_options(&self, options: &Options) -> Options {
        let own = self.effects.iter().filter(|effect| !effect.metric().is_counted());
        let by_metric = own.map(|effect| (trial_metric(effect), effect.threshold_percent)).collect();
        Options {
            thresholds: Thresholds { default: Some(self.track.tolerance.percent), by_metric },
            gate_on: self.effects.iter().map(trial_metric).collect(),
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
        // The first release named its trials after their metrics too, in the order of a comparison's table.
        let in_table = self
            .track
            .series
            .iter()
            .map(|series| &series.metric.name)
            .filter(|name| self.metrics().contains(name));
        let legacy = labels(&legacy_hash(&format!(
            "{:?}",
            (&self.run.id, &self.base.label, in_table.collect::<Vec<_>>())
        )));
        let (labels, names) = (self.trial_labels(), [&self.base.label, &self.run.label]);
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

/// The metric by which interleaved runs test an effect. A search for the capacity is too long to interleave, so its
/// trial offers the load that the base could take, and counts the requests that still meet the SLOs.
pub(super) fn trial_metric(effect: &Effect) -> String {
    let is_capacity =
        [CAPACITY, CONCURRENCY_CAPACITY].iter().any(|total| total.metric().name == effect.metric);
    if is_capacity { GOODPUT.metric().name } else { effect.metric.clone() }
}

impl Effect {
    /// The metric by which interleaved runs test it.
    pub fn trial_metric(&self) -> String {
        trial_metric(self)
    }
}

/// An effect on `track` that has no metric or figures yet.
fn effect_on(track: &Track, run: &Run) -> Effect {
    Effect {
        track: track.id.clone(),
        scenario: track.name.clone(),
        run: run.id.clone(),
        simulated: track.key.simulated,
        ..Effect::default()
    }
}

fn labels(id: &str) -> [String; 2] {
    ["base", "candidate"].map(|side| format!("ab-{id}-{side}"))
}
