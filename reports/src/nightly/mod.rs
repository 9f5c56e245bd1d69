//! The newest night goes in, with all before it, and a [`Check`] comes out: whether the job should fail, and how
//! the alerts stand.
//!
//! The night is compared with its base and with the last release, and its history is read. Each new loss is a
//! [`Suspect`], which `loadgen suite --confirm` can test. Those that are not cleared become alerts.

mod alerting;
pub(crate) mod alerts;
mod base;
mod gap;
mod judge;
mod suite_run;
mod suspect;
mod tonight;

use anyhow::Result;
use jiff::Timestamp;
use runs::{Finding, Listing, Store, StoredRun};

pub use suite_run::SuiteRun;
pub(crate) use suspect::Standing;
pub use suspect::Suspect;

use crate::compare::{Decision, Diff, Judge, Options, Rule, Side};
use crate::gate::Limit;
use crate::history::annotations;
use crate::history::{History, NightRuns, Order, RunTable};
pub use alerts::{Commit, Confidence, Effect, NightRef, Regression, Search, State, update as update_alert};
use gap::Gap;
use judge::Nights;

/// A newest night that is older than this suggests that the job has stopped.
const STALE_AFTER_DAYS: i64 = 3;

/// The verdict on one night.
pub struct Check {
    /// The night that was judged.
    pub night: NightRef,
    /// The new losses, the gravest first, and at most one for each scenario.
    pub suspects: Vec<Suspect>,
    /// Every alert of the store as it stands after this night, oldest first.
    pub alerts: Vec<Regression>,
    /// The same as they were read.
    stored_alerts: Vec<Regression>,
    pub(crate) runs: Vec<StoredRun>,
    pub(crate) against_base: Option<Diff>,
    /// The comparison with the last good night, where earlier alerts make that another than the base.
    pub(crate) before_alerts: Option<Diff>,
    pub(crate) release: Option<Diff>,
    pub(crate) history: History,
    /// What the suite could not measure, and the limits that were missed.
    pub(crate) failures: Vec<String>,
    /// What could not be read or compared.
    pub(crate) gaps: Vec<Gap>,
    pub(crate) remarks: Vec<String>,
    /// When the oldest base began, if every scenario has one.
    based_since: Option<Timestamp>,
}

impl Check {
    /// Checks the newest night of a store, and writes nothing. `release` is the label of the last release.
    pub fn new(store: &Store, listing: &Listing, release: Option<&str>, options: &Options) -> Result<Self> {
        let (stored, alerts) = (&listing.runs, alerts::read_all(store)?);
        let table = RunTable::new(stored, Order::Date)?;
        let options =
            Options { history: History::from_table(&table, options.gate(), &alerts)?, ..options.clone() };
        let mut earlier = table.nights()?;
        let all_nights: Vec<_> = earlier.iter().map(NightRuns::reference).collect();
        let (tonight, passes) = tonight::take(store, stored, &mut earlier, &options.history)?;
        let mut check = Self {
            night: tonight.reference(),
            runs: tonight.runs.iter().map(|&one| one.clone()).collect(),
            failures: passes.into_iter().flat_map(SuiteRun::problems).collect(),
            history: options.history.clone(),
            stored_alerts: alerts.clone(),
            alerts,
            suspects: Vec::new(),
            against_base: None,
            before_alerts: None,
            release: None,
            gaps: Gap::of_partial_runs(stored, &tonight),
            remarks: Vec::from_iter(staleness(tonight.date)),
            based_since: None,
        };
        if listing.skipped.is_empty() {
            check.clear_orphans(&all_nights);
        }
        let candidate = Side::read(tonight.label.clone(), tonight.runs.iter().copied());
        let nights = Nights { tonight: &tonight, earlier: &earlier, candidate, options: &options };
        if !tonight.runs.is_empty() {
            check.judge(&nights, release);
        }
        check.suspects.iter_mut().for_each(|suspect| suspect.weigh(stored, &options));
        check.suspects.sort_by_key(|suspect| suspect.standing);
        // A damaged run counts if it could be tonight's, or a better base.
        check.add_unreadable(&listing.damaged_since(check.based_since.unwrap_or(Timestamp::MIN)));
        check.gaps.retain(|gap| !(gap.can_be_accepted() && tonight.is_accepted()));
        check.open_alerts();
        check.close_recovered(&nights);
        check.compare_with_last_good(&nights);
        if check.alerts != check.stored_alerts {
            check.history = History::from_table(&table, options.gate(), &check.alerts)?;
        }
        check.history.annotations = annotations::read_all(store)?;
        Ok(check)
    }

    /// Holds each of tonight's scenarios that has a limit's metric to that limit.
    pub(crate) fn require(&mut self, limits: &[Limit]) {
        for limit in limits {
            let measured = self.history.tracks.iter().filter_map(|track| {
                Some((
                    track,
                    limit.measured_in(
                        self.runs.iter().map(|one| &one.run).filter(|run| track.contains(run)),
                    )?,
                ))
            });
            let measured: Vec<_> = measured.collect();
            self.gaps.extend(measured.is_empty().then(|| Gap::Unmeasured(limit.to_string())));
            self.failures.extend(measured.into_iter().filter_map(|(track, value)| {
                Some(format!("{}: {}.", track.marked_name(), limit.missed_by(value)?))
            }));
        }
    }

    fn add_unreadable(&mut self, problems: &[String]) {
        for gap in problems.iter().cloned().map(Gap::Unreadable) {
            if !self.gaps.contains(&gap) {
                self.gaps.push(gap);
            }
        }
    }

    pub(crate) fn is_accepted(&self) -> bool {
        self.runs.iter().any(|one| one.notes.accepted.is_some())
    }

    /// The comparison with the newest night that has none of the unresolved losses.
    pub(crate) fn last_good(&self) -> Option<&Diff> {
        self.before_alerts.as_ref().or(self.against_base.as_ref())
    }

    /// The newest alert that is open.
    pub(crate) fn open_alert(&self) -> Option<&Regression> {
        self.alerts.iter().rfind(|alert| alert.state() == State::Open)
    }

    /// How the job should end.
    pub fn decision(&self) -> Decision {
        let mut judge = Judge::default();
        judge.add_answer();
        for failure in self.open_alert().map(Regression::headline).iter().chain(&self.failures) {
            judge.add_failure(failure);
        }
        if !self.gaps.is_empty() {
            judge
                .add_gap(crate::compare::Gap::new(Rule::Coverage, "something could not be read or compared"));
        }
        judge.decide()
    }

    /// Stores the alerts that it opened or changed. Hold the store's lock from before the check until this is done.
    pub fn save_alerts(&self, store: &Store) -> Result<()> {
        self.alerts
            .iter()
            .filter(|alert| !self.stored_alerts.contains(alert))
            .try_for_each(|alert| alert.save(store))
    }

    /// Notes the outcome beside the night's runs, which is how later nights choose their base.
    pub(crate) fn save_findings(&self) -> Result<()> {
        for stored in &self.runs {
            let own = self.suspects.iter().find(|suspect| suspect.track.contains(&stored.run));
            let title = self.history.track_of(&stored.run).map_or("", |track| &track.title);
            let earlier = stored.notes.finding.clone();
            let finding = match own.map(|suspect| (suspect.standing, suspect)) {
                Some((standing, _)) if standing.is_alarm() => Finding::Alerted,
                _ if self.gaps.iter().any(|gap| gap.affects(title)) => {
                    earlier.unwrap_or(Finding::NotCompared)
                }
                Some((Standing::Doubtful, _)) => Finding::Doubtful,
                Some((Standing::Cleared, cleared)) => {
                    Finding::Cleared { base: cleared.base.label.clone(), metrics: cleared.metrics() }
                }
                // Checking again finds no suspect in a step that is now the environment's, and must not undo that.
                _ => earlier.filter(|was| matches!(was, Finding::Cleared { .. })).unwrap_or(Finding::Good),
            };
            stored.annotate(|notes| notes.finding = Some(finding))?;
        }
        Ok(())
    }
}

fn staleness(newest: Timestamp) -> Option<String> {
    let days = Timestamp::now().duration_since(newest).as_hours() / 24;
    (days > STALE_AFTER_DAYS)
        .then(|| format!("The newest night is {days} days old, so the job may have stopped."))
}
