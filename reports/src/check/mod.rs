//! The newest night goes in, with all before it, and a [`Check`] comes out: whether the job should fail,
//! and which version is to blame.
//!
//! The night is compared with the last good one and with the last release, and its history is read.
//! Each loss is a [`Suspect`] until `loadgen suite --confirm` has run both versions interleaved.

mod base;
mod gap;
mod suite_pass;
mod suspect;

use std::sync::Arc;

use anyhow::{Context, Result};
use formats::pattern;
use jiff::{SignedDuration, Timestamp};
use runs::{Finding, Listing, Store, StoredRun};

pub use suite_pass::SuitePass;
pub use suspect::{Standing, Suspect};

use crate::compare::{Diff, Exit, Options, Side};
use crate::history::{History, NightRuns, Order, RunTable, Track};
use crate::text::distinct_by;
use gap::Gap;

/// Passes of other suites that began this long before the newest are part of its night.
const SAME_NIGHT: SignedDuration = SignedDuration::from_hours(24);

/// The verdict on one night.
pub struct Check {
    /// The version that was tested.
    pub label: String,
    /// The losses that were seen, the gravest first, and at most one for each scenario.
    pub suspects: Vec<Suspect>,
    pub(crate) date: Timestamp,
    pub(crate) runs: Vec<StoredRun>,
    pub(crate) last_good: Option<Diff>,
    pub(crate) release: Option<Diff>,
    pub(crate) history: History,
    /// What the suite could not measure.
    pub(crate) failures: Vec<String>,
    /// What could not be read or compared.
    pub(crate) gaps: Vec<Gap>,
    pub(crate) remarks: Vec<String>,
    /// When the oldest base began, if every scenario has one.
    based_since: Option<Timestamp>,
}

impl Check {
    /// Checks the newest night among `stored`. `release` is the label of the last release.
    pub fn of(store: &Store, stored: &[StoredRun], release: Option<&str>, options: &Options) -> Result<Self> {
        let table = RunTable::new(stored, Order::Date)?;
        let mut nights = table.nights()?;
        let last_pass = SuitePass::newest(store)?;
        // A suite that measured nothing must not succeed on the results of the night before.
        let stored_nothing = |pass: &&SuitePass| {
            nights.last().is_none_or(|night| night.id != pass.night && night.date < pass.started_at)
        };
        let empty_night = last_pass.as_ref().filter(stored_nothing).map(|pass| NightRuns {
            label: pass.label.clone(),
            id: pass.night.clone(),
            date: pass.started_at,
            runs: Vec::new(),
        });
        let mut tonight = empty_night.or_else(|| nights.pop()).with_context(|| {
            format!("no runs in {}; make some with `loadgen suite`, or use --store", store.root().display())
        })?;
        let options = Options { history: History::from_table(&table, options.gate())?, ..options.clone() };
        let mut passes = Vec::from_iter(last_pass.filter(|pass| pass.night == tonight.id));
        let others = passes.first().map(|pass| pass.of_other_suites(store)).unwrap_or_default();
        passes.extend(
            others.into_iter().filter(|pass| join(pass, &mut tonight, &mut nights, &options.history)),
        );
        let mut check = Self {
            label: tonight.label.clone(),
            date: tonight.date,
            runs: tonight.runs.iter().map(|&one| one.clone()).collect(),
            failures: passes.into_iter().flat_map(SuitePass::problems).collect(),
            history: options.history.clone(),
            suspects: Vec::new(),
            last_good: None,
            release: None,
            gaps: Gap::of_partial_runs(stored, &tonight),
            remarks: Vec::new(),
            based_since: None,
        };
        if !tonight.runs.is_empty() {
            check.judge(&tonight, &nights, release, &options);
        }
        for suspect in &mut check.suspects {
            suspect.weigh(stored, &options);
        }
        check.suspects.sort_by_key(|suspect| suspect.standing);
        check.gaps.retain(|gap| !(gap.can_be_accepted() && tonight.is_accepted()));
        Ok(check)
    }

    fn judge(
        &mut self,
        tonight: &NightRuns,
        earlier: &[NightRuns],
        release: Option<&str>,
        options: &Options,
    ) {
        let candidate = Side::read(tonight.label.clone(), tonight.runs.iter().copied());
        self.add_unreadable(&candidate.unreadable);
        let tracks =
            tonight.runs.iter().filter_map(|one| options.history.track_of(&one.run)).map(Arc::as_ref);
        let (mut bases, mut without_base) = (Vec::new(), Vec::new());
        for track in distinct_by(tracks, |&track| &track.id) {
            match base::last_good(track, &tonight.label, earlier, options) {
                Some(night) => bases.push((night, track)),
                None => without_base.push(track),
            }
        }
        let all_runs = tonight.runs.iter().map(|one| &one.run);
        let with_base: Vec<_> =
            all_runs.filter(|run| !without_base.iter().any(|track| track.contains(run))).collect();
        self.gaps.extend(
            without_base
                .iter()
                .filter_map(|track| base::why_none(track, tonight, &with_base, earlier, options)),
        );
        self.based_since =
            bases.iter().map(|(night, _)| night.date).min().filter(|_| without_base.is_empty());

        let newest = bases.iter().map(|(night, _)| *night).max_by_key(|night| night.date);
        if let Some(newest) = newest {
            let mut base = Side { name: newest.name_beside(tonight), ..Side::default() };
            for (night, track) in &bases {
                night.only(track).runs.into_iter().for_each(|one| base.add(one));
                if night.label != newest.label {
                    base.warnings.push(format!(
                        "A scenario that {} lacks is compared with {}.",
                        newest.label, night.label
                    ));
                }
            }
            let diff =
                self.compare(base, Side { name: tonight.name_beside(newest), ..candidate.clone() }, options);
            let reason = match &diff {
                Ok(diff) => diff.why_incomparable().map(String::from),
                Err(error) => Some(format!("{error:#}")),
            };
            self.gaps.extend(reason.map(|reason| Gap::NotCompared { base: newest.label.clone(), reason }));
            self.last_good = diff.ok();
        }
        let base_of = |track: &Track| bases.iter().find(|base| base.1.id == track.id).map(|base| base.0);
        let against_last_good =
            Suspect::in_diff(self.last_good.as_ref(), &options.history, tonight, earlier, base_of);
        self.add(against_last_good);
        self.add(Suspect::in_history(&options.history, tonight));

        let Some(release) = release.filter(|&release| release != tonight.label) else { return };
        match night_of_release(release, earlier) {
            None => {
                self.remarks.push(format!("No night measured the release {release}, so it is not compared."))
            }
            Some(night) if newest.is_some_and(|newest| std::ptr::eq(newest, night)) => {}
            Some(night) => {
                if night.label != release {
                    self.remarks.push(format!(
                        "{} stands in for {release}, as the first night after it.",
                        night.label
                    ));
                }
                let base = Side::read(night.name_beside(tonight), night.runs.iter().copied());
                // A release that ran other scenarios is no error, since suites change.
                let diff =
                    self.compare(base, Side { name: tonight.name_beside(night), ..candidate }, options);
                self.release = diff.map_err(|error| self.remarks.push(format!("{error:#}."))).ok();
                // Whoever accepted a later version knew that the release was faster.
                if !earlier
                    .iter()
                    .chain([tonight])
                    .any(|later| later.date > night.date && later.is_accepted())
                {
                    let base_of = |track: &Track| night.only(track).client_kept_up().then_some(night);
                    self.add(Suspect::in_diff(
                        self.release.as_ref(),
                        &options.history,
                        tonight,
                        earlier,
                        base_of,
                    ));
                }
            }
        }
    }

    fn compare(&mut self, base: Side, tonight: Side, options: &Options) -> Result<Diff> {
        self.add_unreadable(&base.unreadable);
        Diff::of(&base, &[tonight], options)
    }

    fn add_unreadable(&mut self, problems: &[String]) {
        for gap in problems.iter().cloned().map(Gap::Unreadable) {
            if !self.gaps.contains(&gap) {
                self.gaps.push(gap);
            }
        }
    }

    /// Like [`Check::of`], for a whole store. A damaged run counts if it could be tonight's, or a better base.
    pub(crate) fn of_listing(
        store: &Store,
        listing: &Listing,
        release: Option<&str>,
        options: &Options,
    ) -> Result<Self> {
        let mut check = Self::of(store, &listing.runs, release, options)?;
        check.add_unreadable(&listing.damaged_since(check.based_since.unwrap_or(Timestamp::MIN)));
        Ok(check)
    }

    fn add(&mut self, suspects: Vec<Suspect>) {
        for suspect in suspects {
            let is_accepted = self.runs.iter().any(|one| one.notes.accepted.is_some());
            match self.suspects.iter_mut().find(|known| known.track.id == suspect.track.id) {
                _ if is_accepted => {}
                Some(known) if known.standing == Standing::Doubtful && suspect.standing.is_alarm() => {
                    *known = suspect
                }
                Some(_) => {}
                None => self.suspects.push(suspect),
            }
        }
    }

    /// The gravest suspect that has not been cleared.
    pub(crate) fn culprit(&self) -> Option<&Suspect> {
        self.suspects.first().filter(|suspect| suspect.standing.is_alarm())
    }

    /// How the job should end.
    pub fn exit(&self) -> Exit {
        Exit::new(self.culprit().is_some() || !self.failures.is_empty(), !self.gaps.is_empty())
    }

    /// Notes the outcome beside the night's runs, which is how later nights know a good one.
    pub(crate) fn remember(&self) -> Result<()> {
        for stored in &self.runs {
            let own = self.suspects.iter().find(|suspect| suspect.track.contains(&stored.run));
            let title = self.history.track_of(&stored.run).map_or("", |track| &track.title);
            let finding = match own.filter(|suspect| suspect.standing == Standing::Cleared) {
                _ if self.culprit().is_some() => Finding::Alarm,
                _ if self.gaps.iter().any(|gap| gap.affects(title)) => {
                    stored.notes.finding.clone().unwrap_or(Finding::NotCompared)
                }
                None if own.is_some_and(|suspect| suspect.standing == Standing::Doubtful) => {
                    Finding::Doubtful
                }
                Some(cleared) => {
                    Finding::Cleared { base: cleared.base.clone(), metrics: cleared.metrics.clone() }
                }
                // Checking again finds no suspect in a step that is now the environment's, and must not undo that.
                None => stored
                    .notes
                    .finding
                    .clone()
                    .filter(|was| matches!(was, Finding::Cleared { .. }))
                    .unwrap_or(Finding::Good),
            };
            stored.annotate(|notes| notes.finding = Some(finding))?;
        }
        Ok(())
    }
}

/// Moves the runs of another suite's `pass` from `nights` into `tonight`, if it is recent or was never checked.
/// Scenarios that `tonight` has too stay where they are. Returns whether the pass is part of `tonight`.
fn join<'a>(
    pass: &SuitePass,
    tonight: &mut NightRuns<'a>,
    nights: &mut Vec<NightRuns<'a>>,
    history: &History,
) -> bool {
    let is_recent = tonight.date.duration_since(pass.started_at) < SAME_NIGHT;
    let Some(night) = nights.iter_mut().find(|night| night.id == pass.night) else { return is_recent };
    if !is_recent && night.runs.iter().any(|one| one.notes.finding.is_some()) {
        return false;
    }
    let is_new = |one: &mut &StoredRun| {
        history.track_of(&one.run).is_some_and(|track| tonight.only(track).runs.is_empty())
    };
    let moved: Vec<_> = night.runs.extract_if(.., is_new).collect();
    nights.retain(|night| !night.runs.is_empty());
    tonight.runs.extend(&moved);
    !moved.is_empty()
}

/// A job seldom runs on the very commit of a tag, but `git describe` names the later ones after it.
fn night_of_release<'a>(release: &str, nights: &'a [NightRuns<'a>]) -> Option<&'a NightRuns<'a>> {
    let follows = |night: &&NightRuns| {
        night.label.strip_prefix(release).is_some_and(|rest| pattern!(r"^-\d+-g").is_match(rest))
    };
    nights.iter().rfind(|night| night.label == release).or_else(|| nights.iter().find(follows))
}
