//! The one record of a regression: its size, its scenarios, its commits, how sure it is and where it stands.
//!
//! ```text
//! open ──▶ acknowledged ──▶ recovered, or cleared
//!   └────────┴────────────▶ accepted
//! ```

use std::fmt;

use jiff::Timestamp;
use runs::redact;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::effect::{Effect, is_derived};
use crate::causes::{Cause, Explanation};
use crate::history::NightRef;
use crate::text::{distinct, shortened, some_of};

const MAX_SUBJECT_CHARS: usize = 100;

/// A regression, from the night that showed it until it is fixed or accepted. Users know it as an alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    /// Its place among the store's alerts, from 1.
    pub number: u32,
    /// The first night that has it.
    pub first_bad: NightRef,
    /// A night before that which does not have it.
    pub last_good: NightRef,
    /// The night whose check opened it. For creep, that is long after the first bad night.
    pub seen: NightRef,
    /// What got worse. The first effect leads the alert, and each scenario's first leads that scenario.
    pub effects: Vec<Effect>,
    /// How sure it is.
    #[serde(rename = "proof")]
    pub confidence: Confidence,
    /// The server's flags, variables and packages that differ between the nights, the most suspicious first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Cause>,
    /// The search for its commit.
    pub search: Search,
    /// What `loadgen explain` found, if the suite asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    /// Each change of its state, from its opening on.
    pub events: Vec<Event>,
}

/// How sure it is that a version got worse, from the least to the most. The first two open no alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// Interleaved runs ruled it out.
    RuledOut,
    /// It could be noise.
    Doubtful,
    /// The server is slower, but its version, flags, variables and packages are not to blame.
    Environment,
    /// The nights differ clearly or for long, but not beyond a known noise.
    Suspected,
    /// The nights differ by more than their noise.
    BeyondNoise,
    /// Interleaved runs could not tell.
    Unsettled,
    /// Interleaved runs showed it too.
    Confirmed,
}

/// Where a regression stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It fails the job.
    Open,
    /// Somebody owns it, and it no longer fails the job.
    Acknowledged,
    /// Its level is the standard, and a further regression is a new alert.
    Accepted,
    /// It is gone.
    Recovered,
    /// It was never there.
    Cleared,
}

/// A change of a regression's state.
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

/// How far the search for a regression's commit has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// The commits of which one brought the regression, oldest first.
    pub suspects: Vec<Commit>,
    /// Whether nothing is left to try.
    pub has_ended: bool,
    /// Why it has not come further.
    pub obstacle: Option<String>,
}

/// A commit of the repository under test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "the names are git's")]
pub struct Commit {
    pub id: String,
    pub subject: String,
    pub author: String,
}

impl Regression {
    /// Such as `A-7`.
    pub fn id(&self) -> String {
        format!("A-{}", self.number)
    }

    /// Such as "chat, rag: median TPOT +71% (14.0 → 23.9 ms)". It stays the same from night to night.
    pub fn headline(&self) -> String {
        let scenarios = distinct(self.effects.iter().map(|effect| effect.scenario.clone()));
        let mark = self.effects.iter().map(Effect::simulated_by).max().unwrap_or_default().mark();
        format!("{}: {}{mark}", some_of(&scenarios, 3), self.effects[0])
    }

    /// The newest event. Every regression has at least its opening.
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

    /// The commit that brought it, once interleaved runs have shown it and one suspect is left.
    pub fn commit(&self) -> Option<&Commit> {
        match &self.search.suspects[..] {
            [only] if self.confidence == Confidence::Confirmed => Some(only),
            _ => None,
        }
    }

    /// Leaves only what is fit to be stored, since earlier releases kept more.
    pub(super) fn redact(&mut self) {
        self.effects.iter_mut().for_each(Effect::redact);
        self.differences.iter_mut().for_each(Cause::redact);
        self.explanation.iter_mut().for_each(Explanation::redact);
        self.search.obstacle = self.search.obstacle.as_deref().map(redact::text);
    }

    /// Whether the server is still taken to have it.
    pub(crate) fn is_present(&self) -> bool {
        self.is_unresolved() || self.state() == State::Accepted
    }

    /// Whether the scenario with this track id is still taken to have it.
    pub(crate) fn is_present_in(&self, track: &str) -> bool {
        self.is_present() && self.touches(track) && self.recovery_date(track).is_none()
    }

    pub(crate) fn touches(&self, track: &str) -> bool {
        self.effects.iter().any(|effect| effect.track == track)
    }

    pub(crate) fn effects_in<'a>(&'a self, track: &'a str) -> impl Iterator<Item = &'a Effect> {
        self.effects.iter().filter(move |effect| effect.track == track)
    }

    /// The ids of the tracks that it touches.
    pub(crate) fn tracks(&self) -> Vec<&str> {
        distinct(self.effects.iter().map(|effect| effect.track.as_str()))
    }

    /// The night by which one scenario's leading effect was gone, and every other that is not small. A derived metric
    /// does not count among the others, since another regression could hide that it is back.
    pub(crate) fn recovery_date(&self, track: &str) -> Option<Timestamp> {
        let mut effects = self.effects_in(track);
        let mut date = effects.next()?.recovered_at?;
        for effect in effects {
            if !effect.is_small() && !is_derived(&effect.metric()) {
                date = date.max(effect.recovered_at?);
            }
        }
        Some(date)
    }

    /// Whether the night of this key and date had it in one scenario.
    pub(crate) fn was_present_on(&self, track: &str, key: &str, date: Timestamp) -> bool {
        let had_begun = key == self.first_bad.key || date >= self.first_bad.date;
        let had_ended = self.recovery_date(track).is_some_and(|recovered| date >= recovered);
        self.touches(track) && self.state() != State::Cleared && had_begun && !had_ended
    }
}

impl Confidence {
    /// Whether a regression of this confidence is an alert.
    pub fn is_alarm(self) -> bool {
        self > Self::Doubtful
    }
}

impl Event {
    /// A change that the check of `night` makes.
    pub(super) fn by_check(night: &NightRef, state: State, reason: Option<&str>) -> Self {
        Self {
            state,
            at: Timestamp::now(),
            night: Some(night.clone()),
            by: None,
            reason: reason.map(String::from),
            sent_to: Vec::new(),
        }
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = shortened(&self.subject, MAX_SUBJECT_CHARS);
        let author = shortened(&self.author, MAX_SUBJECT_CHARS);
        write!(f, "{:.7} \"{subject}\" by {author}", self.id)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::RuledOut => "Ruled out by interleaved runs",
            Self::Doubtful => "It could be noise",
            Self::Environment => {
                "The version, flags, variables and packages are not to blame, so check the machine"
            }
            Self::Suspected => "Suspected, and not tested side by side",
            Self::BeyondNoise => "Beyond the noise between nights, and not tested side by side",
            Self::Unsettled => "Suspected: interleaved runs could not tell",
            Self::Confirmed => "Confirmed by interleaved runs",
        })
    }
}
