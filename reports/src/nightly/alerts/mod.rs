//! An [`Regression`] is one loss: its size, the scenarios that it touches, its commits and its state.
//!
//! ```text
//! open ──▶ acknowledged ──▶ recovered, or cleared
//!   └────────┴────────────▶ accepted
//! ```

mod file;
mod recovery;
mod words;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::causes::Explanation;
pub(crate) use file::{FOLDER, read_json, write_json};
pub use file::{read_all, update};
pub(crate) use recovery::recovered_effects;

/// A loss, from the night that showed it until it is mended or accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    /// Its place among the store's alerts, from 1.
    pub number: u32,
    /// The first night that has the loss.
    pub first_bad: NightRef,
    /// A night before that which does not have it.
    pub last_good: NightRef,
    /// The night whose check opened it. For creep, that is long after the first bad night.
    pub seen: NightRef,
    /// What got worse. The first effect leads the alert, and each scenario's first leads that scenario.
    pub effects: Vec<Effect>,
    /// How sure the loss is.
    #[serde(rename = "proof")]
    pub confidence: Confidence,
    /// The search for its commit.
    pub search: Search,
    /// What `loadgen explain` found, if the suite asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    /// Each change of its state, from its opening on.
    pub events: Vec<Event>,
}

/// One night of a store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NightRef {
    /// Tells it from every other night, and is safe in a file's name.
    pub key: String,
    /// The version that it measured.
    pub label: String,
    /// When it began.
    pub date: Timestamp,
    /// The commit that its runs' metadata names.
    pub commit: Option<String>,
}

/// One metric that got worse in one scenario.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    /// The id of the scenario's history.
    pub track: String,
    /// The scenario's name in its suite, or else its title.
    pub scenario: String,
    /// The id of a run that showed it.
    pub run: String,
    /// Whether that run was simulated.
    pub simulated: bool,
    /// The metric's name.
    pub metric: String,
    /// The metric's value without the loss.
    pub before: f64,
    /// Its value with the loss.
    pub after: f64,
    /// The smallest loss in it that matters.
    pub threshold_percent: f64,
    /// Whether it built up over many nights.
    pub is_creep: bool,
    /// The night on which it was gone.
    pub recovered_at: Option<Timestamp>,
}

/// How sure a loss is, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// The nights differ clearly, but their noise is not known.
    Suspected,
    /// The nights differ by more than their noise.
    BeyondNoise,
    /// Interleaved runs could not tell.
    Unsettled,
    /// Interleaved runs showed it too.
    Confirmed,
}

/// How far the search for an alert's commit has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// The commits of which one brought the loss, oldest first.
    pub suspects: Vec<Commit>,
    /// Whether nothing is left to try.
    pub has_ended: bool,
    /// Why it has not come further.
    pub obstacle: Option<String>,
}

/// A commit of the repository under test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names are git's")]
pub struct Commit {
    pub id: String,
    pub subject: String,
    pub author: String,
}

/// Where an alert stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It fails the job.
    Open,
    /// Somebody owns it, and it no longer fails the job.
    Acknowledged,
    /// Its level is the standard, and a further loss is a new alert.
    Accepted,
    /// The loss is gone.
    Recovered,
    /// The loss was never there.
    Cleared,
}

/// A change of an alert's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The state that it led to.
    pub state: State,
    /// When it was recorded.
    pub at: Timestamp,
    /// The night whose check made the change, or whose label was accepted.
    pub night: Option<NightRef>,
    /// Who made the change, unless a check did.
    pub by: Option<String>,
    /// Why it was made.
    pub reason: Option<String>,
    /// The channels that have had their notice of it.
    pub sent_to: Vec<String>,
}

impl Regression {
    /// Such as `A-7`.
    pub fn id(&self) -> String {
        format!("A-{}", self.number)
    }

    /// The newest event. Every alert has at least its opening.
    pub fn last_event(&self) -> &Event {
        &self.events[self.events.len() - 1]
    }

    /// The state that its newest event led to.
    pub fn state(&self) -> State {
        self.last_event().state
    }

    /// Whether it is open or acknowledged.
    pub fn is_unresolved(&self) -> bool {
        matches!(self.state(), State::Open | State::Acknowledged)
    }

    /// Whether the server is still taken to have the loss.
    pub(crate) fn stands(&self) -> bool {
        self.is_unresolved() || self.state() == State::Accepted
    }

    pub(crate) fn touches(&self, track: &str) -> bool {
        self.effects.iter().any(|effect| effect.track == track)
    }

    /// The commit that brought the loss, once interleaved runs have shown the loss and one suspect is left.
    pub fn commit(&self) -> Option<&Commit> {
        self.search
            .suspects
            .first()
            .filter(|_| self.search.suspects.len() == 1 && self.confidence == Confidence::Confirmed)
    }
}

impl Event {
    /// A change that the check of `night` makes.
    pub(crate) fn on(night: &NightRef, state: State, reason: Option<&str>) -> Self {
        let (night, reason) = (Some(night.clone()), reason.map(String::from));
        Self { state, at: Timestamp::now(), night, by: None, reason, sent_to: Vec::new() }
    }
}

impl NightRef {
    /// The name by which git may know its version.
    pub fn revision(&self) -> &str {
        self.commit.as_ref().unwrap_or(&self.label)
    }
}
