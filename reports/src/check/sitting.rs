//! All the runs of one night, whatever their scenarios.

use std::collections::BTreeMap;

use jiff::Timestamp;
use runs::{Finding, StoredRun};

use super::Logbook;
use crate::compare::Side;
use crate::history::{TrackKey, are_sound, night_of, tracked};

pub struct Sitting<'a> {
    pub label: String,
    /// The suite's pass, or the day.
    pub id: String,
    pub date: Timestamp,
    pub runs: Vec<&'a StoredRun>,
}

impl<'a> Sitting<'a> {
    /// Oldest first, as `stored` is.
    pub fn all(stored: &'a [StoredRun]) -> Vec<Self> {
        let (mut nights, mut places) = (Vec::<Self>::new(), BTreeMap::new());
        for one @ StoredRun { run, .. } in tracked(stored) {
            let place = *places.entry((&run.label, night_of(run))).or_insert(nights.len());
            if place == nights.len() {
                let (label, id) = (run.label.clone(), night_of(run));
                nights.push(Self { label, id, date: run.started_at, runs: Vec::new() });
            }
            nights[place].runs.push(one);
        }
        nights
    }

    /// A pass that stored nothing.
    pub fn empty(book: &Logbook) -> Self {
        Self { label: book.label.clone(), id: book.night.clone(), date: book.started_at, runs: Vec::new() }
    }

    pub fn is_before(&self, book: &Logbook) -> bool {
        self.id != book.night && self.date < book.started_at
    }

    pub fn is_accepted(&self) -> bool {
        self.runs.iter().any(|one| one.notes.accepted.is_some())
    }

    pub fn has_alarm(&self) -> bool {
        !self.is_accepted() && self.runs.iter().any(|one| one.notes.finding == Some(Finding::Alarm))
    }

    pub fn is_good(&self) -> bool {
        self.is_accepted() || (!self.has_alarm() && self.runs.iter().any(|one| one.notes.finding.is_some()))
    }

    pub fn of_track(&self, key: &TrackKey) -> impl Iterator<Item = &'a StoredRun> {
        self.runs.iter().copied().filter(move |one| TrackKey::of(&one.run) == *key)
    }

    pub fn has_figures_for(&self, key: &TrackKey) -> bool {
        self.of_track(key).any(|one| one.run.metric("completed") != Some(0.0))
    }

    pub fn is_doubtful_for(&self, key: &TrackKey) -> bool {
        self.of_track(key).any(|one| one.notes.finding == Some(Finding::Doubtful))
    }

    pub fn is_sound_for(&self, key: &TrackKey) -> bool {
        are_sound(&self.of_track(key).collect::<Vec<_>>())
    }

    /// All of it, as one side of a comparison with `other`.
    pub fn side(&self, other: &Self) -> Side {
        Side::read(self.name_beside(other), self.runs.iter().copied())
    }

    /// Its label, with its time if `other` has that label too.
    pub fn name_beside(&self, other: &Self) -> String {
        if self.label == other.label {
            format!("{} {}", self.label, self.date.strftime("%m-%d %R"))
        } else {
            self.label.clone()
        }
    }
}
