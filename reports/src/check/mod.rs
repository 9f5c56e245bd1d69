//! The newest night goes in, with all before it, and a [`Check`] comes out: whether the job should fail,
//! and which version is to blame.
//!
//! The night is compared with the last good one and with the last release, and its history is read.
//! Each loss is a [`Suspect`] until `loadgen suite --confirm` has run both versions interleaved.

mod logbook;
mod sitting;
mod suspect;

use anyhow::{Context, Result};
use jiff::Timestamp;
use runs::{Finding, Notes, Store, StoredRun};

pub use logbook::Logbook;
pub(crate) use sitting::Sitting;
pub use suspect::{Standing, Suspect};

use crate::compare::{Diff, Options, Side};
use crate::history::{History, Order, TrackKey};
use crate::text::distinct;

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
        let mut nights = Sitting::all(stored);
        let logbook = Logbook::newest(store)?;
        // A suite that measured nothing must not pass on the strength of the night before.
        let barren = logbook.as_ref().filter(|book| nights.last().is_none_or(|night| night.is_before(book)));
        let tonight = barren.map(Sitting::empty).or_else(|| nights.pop()).with_context(|| {
            format!("no runs in {}; make some with `loadgen suite`, or use --store", store.root().display())
        })?;
        let options = Options { history: History::of(stored, Order::Date, options)?, ..options.clone() };
        let mut check = Self {
            label: tonight.label.clone(),
            date: tonight.date,
            runs: tonight.runs.iter().map(|&one| one.clone()).collect(),
            failures: logbook
                .filter(|book| book.night == tonight.id)
                .map(Logbook::problems)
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

    fn judge(&mut self, tonight: &Sitting, earlier: &[Sitting], release: Option<&str>, options: &Options) {
        let bases = last_good(tonight, earlier);
        let newest = bases.iter().map(|(night, _)| *night).max_by_key(|night| night.date);
        if let Some(newest) = newest {
            let mut base = Side { name: newest.name_beside(tonight), ..Side::default() };
            for (night, key) in &bases {
                night.of_track(key).for_each(|one| base.add(one));
                if night.date != newest.date {
                    base.warnings.push(format!(
                        "A scenario that {} lacks is compared with {}.",
                        newest.label, night.label
                    ));
                }
            }
            self.last_good = self.compare(base, tonight.side(newest), options);
        }
        let base_of = |key: &TrackKey| bases.iter().find(|base| base.1 == *key).map(|base| base.0);
        let against_last_good = Suspect::in_diff(self.last_good.as_ref(), tonight, earlier, base_of);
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
                self.release = self.compare(night.side(tonight), tonight.side(night), options);
                // Whoever accepted a later version knew that the release was faster.
                if !earlier
                    .iter()
                    .chain([tonight])
                    .any(|later| later.date > night.date && later.is_accepted())
                {
                    let base_of = |key: &TrackKey| night.is_sound_for(key).then_some(night);
                    self.add(Suspect::in_diff(self.release.as_ref(), tonight, earlier, base_of));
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
            match self.suspects.iter_mut().find(|known| known.key() == suspect.key()) {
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
            let own = self.suspects.iter().find(|suspect| suspect.key() == TrackKey::of(&stored.run));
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

/// For each of tonight's scenarios, the newest good night that has it, or else the newest never checked.
/// One that left a doubt, or on which the client fell behind, is passed over if it can be.
fn last_good<'a>(tonight: &Sitting, earlier: &'a [Sitting<'a>]) -> Vec<(&'a Sitting<'a>, TrackKey)> {
    let base = |key: TrackKey| {
        let having = || earlier.iter().rev().filter(|night| night.has_figures_for(&key));
        let good = || having().filter(|night| night.is_good());
        let night = (good()
            .find(|night| night.is_accepted() || (night.is_sound_for(&key) && !night.is_doubtful_for(&key))))
        .or_else(|| good().next())
        .or_else(|| having().find(|night| !night.has_alarm()))?;
        Some((night, key))
    };
    distinct(tonight.runs.iter().map(|one| TrackKey::of(&one.run))).into_iter().filter_map(base).collect()
}

/// A job seldom runs on the very commit of a tag, but `git describe` names the later ones after it.
fn night_of_release<'a>(release: &str, nights: &'a [Sitting<'a>]) -> Option<&'a Sitting<'a>> {
    let follows = |night: &&Sitting| {
        night
            .label
            .strip_prefix(release)
            .is_some_and(|rest| crate::import::pattern!(r"^-\d+-g").is_match(rest))
    };
    nights.iter().rfind(|night| night.label == release).or_else(|| nights.iter().find(follows))
}
