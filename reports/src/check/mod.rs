//! The newest night goes in, with all before it, and a [`Check`] comes out: whether the job should fail,
//! and which version is to blame.
//!
//! The night is compared with the last good one and with the last release, and its history is read.
//! Each loss is a [`Suspect`] until `loadgen suite --confirm` has run both versions interleaved.

mod suite_pass;
mod suspect;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use formats::pattern;
use jiff::Timestamp;
use runs::{Finding, Notes, Store, StoredRun};

pub use suite_pass::SuitePass;
pub use suspect::{Standing, Suspect};

use crate::compare::{Diff, Options, Side};
use crate::history::{History, NightRuns, Order, RunTable, Track};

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
    pub(crate) remarks: Vec<String>,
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
        let tonight = empty_night.or_else(|| nights.pop()).with_context(|| {
            format!("no runs in {}; make some with `loadgen suite`, or use --store", store.root().display())
        })?;
        let options = Options { history: History::from_table(&table, options.gate())?, ..options.clone() };
        let mut check = Self {
            label: tonight.label.clone(),
            date: tonight.date,
            runs: tonight.runs.iter().map(|&one| one.clone()).collect(),
            failures: last_pass
                .filter(|pass| pass.night == tonight.id)
                .map(SuitePass::problems)
                .unwrap_or_default(),
            history: options.history.clone(),
            suspects: Vec::new(),
            last_good: None,
            release: None,
            remarks: Vec::new(),
        };
        if !tonight.runs.is_empty() {
            check.judge(&tonight, &nights, release, &options);
        }
        for suspect in &mut check.suspects {
            suspect.weigh(stored, &options);
        }
        check.suspects.sort_by_key(|suspect| suspect.standing);
        Ok(check)
    }

    fn judge(
        &mut self,
        tonight: &NightRuns,
        earlier: &[NightRuns],
        release: Option<&str>,
        options: &Options,
    ) {
        let bases = last_good(tonight, earlier, &options.history);
        let newest = bases.iter().map(|(night, _)| *night).max_by_key(|night| night.date);
        if let Some(newest) = newest {
            let mut base = Side { name: newest.name_beside(tonight), ..Side::default() };
            for (night, track) in &bases {
                night.only(track).runs.into_iter().for_each(|one| base.add(one));
                if night.date != newest.date {
                    base.warnings.push(format!(
                        "A scenario that {} lacks is compared with {}.",
                        newest.label, night.label
                    ));
                }
            }
            self.last_good = self.compare(base, side(tonight, newest), options);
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
                self.release = self.compare(side(night, tonight), side(tonight, night), options);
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

    /// Sides with nothing in common are no error here: suites change.
    fn compare(&mut self, base: Side, tonight: Side, options: &Options) -> Option<Diff> {
        let warnings = [&base.warnings[..], &tonight.warnings].concat();
        let diff = Diff::of(&base, &[tonight], options);
        diff.map_err(|error| self.remarks.extend(warnings.into_iter().chain([format!("{error:#}.")]))).ok()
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

    /// Whether the job should fail.
    pub fn fails(&self) -> bool {
        self.culprit().is_some() || !self.failures.is_empty()
    }

    /// Notes the outcome beside the night's runs, which is how later nights know a good one.
    pub(crate) fn remember(&self) -> Result<()> {
        for stored in &self.runs {
            let own = self.suspects.iter().find(|suspect| suspect.track.contains(&stored.run));
            let finding = match own.filter(|suspect| suspect.standing == Standing::Cleared) {
                _ if self.culprit().is_some() => Finding::Alarm,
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
            stored.annotate(&Notes { finding: Some(finding), ..stored.notes.clone() })?;
        }
        Ok(())
    }
}

/// All of `night`, as one side of a comparison with `other`.
fn side(night: &NightRuns, other: &NightRuns) -> Side {
    Side::read(night.name_beside(other), night.runs.iter().copied())
}

/// For each of tonight's tracks, the newest good night that has it, or else the newest that was never checked.
/// A night that was doubtful, or on which the client fell behind, is used only if there is no better one.
fn last_good<'a>(
    tonight: &NightRuns,
    earlier: &'a [NightRuns<'a>],
    history: &'a History,
) -> Vec<(&'a NightRuns<'a>, &'a Track)> {
    let base = |track: &'a Track| {
        let measured = || {
            earlier
                .iter()
                .rev()
                .filter(|night| night.only(track).runs.iter().any(|one| !one.run.all_failed()))
        };
        let good = || measured().filter(|night| night.is_good());
        let is_reliable = |own: NightRuns| own.client_kept_up() && !own.has_finding(Finding::Doubtful);
        let night = (good().find(|night| night.is_accepted() || is_reliable(night.only(track))))
            .or_else(|| good().next())
            .or_else(|| measured().find(|night| !night.has_alarm()))?;
        Some((night, track))
    };
    let mut seen_ids = BTreeSet::new();
    let tracks = tonight.runs.iter().filter_map(|one| history.track_of(&one.run)).map(Arc::as_ref);
    tracks.filter(|track| seen_ids.insert(&track.id)).filter_map(base).collect()
}

/// A job seldom runs on the very commit of a tag, but `git describe` names the later ones after it.
fn night_of_release<'a>(release: &str, nights: &'a [NightRuns<'a>]) -> Option<&'a NightRuns<'a>> {
    let follows = |night: &&NightRuns| {
        night.label.strip_prefix(release).is_some_and(|rest| pattern!(r"^-\d+-g").is_match(rest))
    };
    nights.iter().rfind(|night| night.label == release).or_else(|| nights.iter().find(follows))
}
