//! The verdict on the newest night. It is made once, from the steps that `mod.rs` lists, and then only read.

use anyhow::{Context, Result};
use jiff::Timestamp;
use runs::{Checked, Listing, Store, StoredRun};

use super::alert_files::{self, read_alerts};
use super::alerting::Findings;
use super::changes::history_with_alerts;
use super::comparisons::{self, Release};
use super::detection::Detector;
use super::gaps::{self, NightGap, Scope};
use super::regression::{Regression, State};
use super::suite_run::SuiteRun;
use super::suspect::Suspect;
use super::tonight::Tonight;
use super::{notes, recovery, trial};
use crate::compare::{Decision, Diff, Gap, Judge, Options, Rule};
use crate::gate::Limit;
use crate::history::{History, NightRef, Order, RunTable, annotations};

/// A newest night that is older than this suggests that the job has stopped.
const STALE_AFTER_DAYS: i64 = 3;

/// The verdict on one night.
pub struct Check {
    /// The night that was judged.
    pub night: NightRef,
    /// The scenarios that look worse tonight, the surest first.
    pub suspects: Vec<Suspect>,
    /// Every regression of the store as it stands after this night, oldest first.
    pub alerts: Vec<Regression>,
    /// The same as they were read.
    stored_alerts: Vec<Regression>,
    /// What to note beside the runs that were judged.
    notes: Vec<(StoredRun, Checked)>,
    /// The runs that were judged.
    pub(crate) runs: Vec<StoredRun>,
    /// The comparison with the newest nights that have none of the unresolved regressions.
    pub(crate) last_good: Option<Diff>,
    /// The comparison with the level that earlier alerts left, while any of them is unresolved.
    pub(crate) since_alerts: Option<Diff>,
    pub(crate) release: Option<Diff>,
    pub(crate) history: History,
    /// What the suite could not measure, and the limits that were missed.
    pub(crate) failures: Vec<String>,
    /// What could not be read or compared.
    pub(crate) gaps: Vec<NightGap>,
    pub(crate) remarks: Vec<String>,
    /// Every run of a suite in the store, the newest first.
    pub(crate) suite_runs: Vec<SuiteRun>,
}

impl Check {
    /// Checks the newest night of a store, and writes nothing. `release` is the label of the last release.
    pub fn new(store: &Store, listing: &Listing, release: Option<&str>, options: &Options) -> Result<Self> {
        let alerts = read_alerts(store)?;
        let suite_runs = SuiteRun::newest_first(store)?;
        let check = Self::from_parts(listing, alerts, suite_runs, release, options)?;
        let mut check = check.with_context(|| {
            format!("no runs in {}; make some with `loadgen suite`, or use --store", store.root().display())
        })?;
        check.history.annotations = annotations::read_all(store)?;
        Ok(check)
    }

    /// The same for runs that need not be in a store. Returns `None` if there is no night.
    pub(crate) fn from_parts(
        listing: &Listing,
        stored_alerts: Vec<Regression>,
        suite_runs: Vec<SuiteRun>,
        release: Option<&str>,
        options: &Options,
    ) -> Result<Option<Self>> {
        let table = RunTable::new(&listing.runs, Order::Date)?;
        let history = history_with_alerts(&table, options.gate(), &stored_alerts)?;
        let options = &Options { history, ..options.clone() };
        let Some(tonight) =
            Tonight::find(&table, &listing.runs, suite_runs.clone(), &stored_alerts, options)?
        else {
            return Ok(None);
        };

        let against_bases = comparisons::with_bases(&tonight, options);
        let release = match release {
            Some(label) => comparisons::with_release(label, &tonight, &table.nights, options),
            None => Release::default(),
        };
        let gaps = gaps::find(&tonight, against_bases.as_ref(), listing, options);
        let against_base = against_bases.and_then(Result::ok);

        let detector = Detector {
            against_bases: against_base.as_ref(),
            release: &release,
            alerts: &stored_alerts,
            options,
        };
        let untried = tonight.scenarios.iter().filter_map(|scenario| detector.suspect_in(scenario));
        let mut suspects: Vec<_> =
            untried.map(|suspect| trial::weigh(suspect, &listing.runs, options)).collect();
        suspects.sort_by_key(|suspect| std::cmp::Reverse((suspect.confidence, suspect.is_large)));

        let findings = Findings {
            tonight: &tonight,
            suspects: &suspects,
            gaps: &gaps,
            history: &options.history,
            store_is_whole: listing.skipped.is_empty(),
            first_free_number: first_free_number(&listing.runs),
        };
        let alerts = recovery::apply(findings.apply_to(&stored_alerts), &tonight, &gaps, options);

        let history = if alerts == stored_alerts {
            options.history.clone()
        } else {
            history_with_alerts(&table, options.gate(), &alerts)?
        };
        let has_earlier_alerts =
            tonight.scenarios.iter().any(|scenario| comparisons::has_earlier_alert(scenario, &alerts));
        let (last_good, since_alerts) = if has_earlier_alerts {
            (comparisons::with_last_good(&tonight, &alerts, options), against_base)
        } else {
            (against_base, None)
        };
        let judged_runs = tonight.scenarios.iter().flat_map(|scenario| &scenario.newest.runs);
        Ok(Some(Self {
            night: tonight.night.clone(),
            notes: notes::for_runs(&tonight, &suspects, &gaps, &alerts),
            runs: judged_runs.map(|&stored| stored.clone()).collect(),
            failures: tonight.suite_runs.iter().flat_map(SuiteRun::problems).collect(),
            remarks: release.remarks,
            suite_runs,
            release: release.diff,
            last_good,
            since_alerts,
            suspects,
            alerts,
            stored_alerts,
            history,
            gaps,
        }))
    }

    /// Says that the job may have stopped, if the newest night is old.
    pub(crate) fn staleness(&self) -> Option<String> {
        let days = Timestamp::now().duration_since(self.night.date).as_hours() / 24;
        (days > STALE_AFTER_DAYS)
            .then(|| format!("The newest night is {days} days old, so the job may have stopped."))
    }

    /// The alerts that this check has found, and that the store does not have until it is saved.
    pub(crate) fn unsaved_alerts(&self) -> impl Iterator<Item = &Regression> {
        self.alerts
            .iter()
            .filter(|alert| self.stored_alerts.iter().all(|stored| stored.number != alert.number))
    }

    /// The same check, in which each scenario that has a limit's metric is also held to that limit.
    pub(crate) fn with_limits(mut self, limits: &[Limit]) -> Self {
        for limit in limits {
            let mut was_measured = false;
            for track in &self.history.tracks {
                let repeats = self.runs.iter().map(|stored| &stored.run).filter(|run| track.contains(run));
                let Some(value) = limit.measured_in(repeats) else { continue };
                was_measured = true;
                if let Some(miss) = limit.missed_by(value) {
                    self.failures.push(format!("{}: {miss}.", track.marked_name()));
                }
            }
            if !was_measured {
                let reason = format!("no scenario measured the metric of {limit}; remove that limit");
                self.gaps.push(NightGap::missing(Scope::NoScenario, reason));
            }
        }
        self
    }

    /// The judge's decision on the night.
    pub fn decision(&self) -> Decision {
        let mut judge = Judge::default();
        self.add_evidence(&mut judge, |_| true);
        judge.decide()
    }

    /// Hands the judge the evidence on the scenarios whose track ids are `wanted`, and on the night as a whole.
    pub(crate) fn add_evidence(&self, judge: &mut Judge, wanted: impl Fn(&str) -> bool) {
        // Each scenario's comparison has been turned into a gap, a suspect or nothing.
        if !self.runs.is_empty() {
            judge.add_answer();
        }
        for alert in self.open_alerts().filter(|alert| alert.tracks().into_iter().any(&wanted)) {
            judge.add_failure(format!("{} {}", alert.id(), alert.headline()));
        }
        for failure in &self.failures {
            judge.add_failure(failure);
        }
        for night_gap in &self.gaps {
            if !matches!(&night_gap.scope, Scope::Scenario(track) if !wanted(track)) {
                judge.add_gap(night_gap.gap.clone());
            }
        }
        for suspect in
            self.suspects.iter().filter(|suspect| suspect.cannot_be_told() && wanted(&suspect.track.id))
        {
            let reason = format!(
                "[{}] has {} against {}, which could be noise",
                suspect.track.name, suspect.effects[0], suspect.base.label
            );
            judge.add_gap(Gap::new(Rule::NoLargeRegression, reason));
        }
    }

    /// One sentence for each thing but an alert that keeps the night from passing.
    pub(crate) fn problems(&self) -> Vec<String> {
        let mut problems = self.failures.clone();
        problems.extend(self.decision().gaps().iter().map(ToString::to_string));
        problems
    }

    pub(crate) fn is_accepted(&self) -> bool {
        !self.runs.is_empty() && self.runs.iter().all(|stored| stored.notes.accepted.is_some())
    }

    /// The open alerts, the newest first.
    pub(crate) fn open_alerts(&self) -> impl Iterator<Item = &Regression> {
        self.alerts.iter().rev().filter(|alert| alert.state() == State::Open)
    }

    /// Whether `night` is the newest, or that of another scenario that was judged with it.
    pub(crate) fn judged(&self, night: &NightRef) -> bool {
        night.key == self.night.key || self.suspects.iter().any(|suspect| suspect.night.key == night.key)
    }

    /// Stores the alerts that it opened or changed. Hold the store's lock from before the check until this is done.
    pub fn save_alerts(&self, store: &Store) -> Result<()> {
        for alert in self.alerts.iter().filter(|alert| !self.stored_alerts.contains(alert)) {
            alert_files::save(store, alert)?;
        }
        Ok(())
    }

    /// Stores the alerts, and then notes beside each run whether it passed.
    pub fn save(&self, store: &Store) -> Result<()> {
        self.save_alerts(store)?;
        for (stored, checked) in &self.notes {
            if stored.notes.checked.as_ref() != Some(checked) {
                stored.annotate(|notes| notes.checked = Some(checked.clone()))?;
            }
        }
        Ok(())
    }
}

/// A deleted alert's number is not used again, since the notes of its nights still name it.
fn first_free_number(stored: &[StoredRun]) -> u32 {
    let notes = stored.iter().filter_map(|stored| stored.notes.checked.as_ref());
    notes.flat_map(|checked| &checked.alerts).max().map_or(1, |number| number + 1)
}
