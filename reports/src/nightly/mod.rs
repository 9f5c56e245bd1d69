//! A store's nights go in, and a [`Check`] comes out: whether the job passes, and how each [`Regression`] stands.
//!
//! Each step takes values and returns values, and `check` calls them in this order:
//!
//! | Step | Gives |
//! |---|---|
//! | `tonight` | the scenarios to judge, each with its newest night and its `base` |
//! | `comparisons` | their comparisons with the bases and with the last release |
//! | `detection` | a [`Suspect`] for each scenario that looks worse, from those comparisons, the history and `creep` |
//! | `trial` | the suspect's final [`Confidence`], from the interleaved runs of `loadgen suite --confirm` |
//! | `gaps` | what could not be judged |
//! | `alerting`, `recovery` | the store's regressions after tonight |
//!
//! A regression is stored once, as an alert. A run's notes say only whether it passed, which makes it a base.

mod alert_files;
mod alerting;
mod base;
mod changes;
mod check;
mod comparisons;
mod creep;
mod detection;
mod effect;
mod gaps;
mod history_decision;
mod notes;
mod recovery;
mod regression;
mod scatter;
mod suite_run;
mod suspect;
mod tonight;
mod trial;

pub use alert_files::update_alert;
pub(crate) use alert_files::{ALERTS_FOLDER, read_alerts, redact_alerts};
pub(crate) use changes::{history_with_alerts, state_of_change};
pub use check::Check;
pub use effect::Effect;
pub(crate) use gaps::NightGap;
pub(crate) use history_decision::decide_on_history;
pub use regression::{Commit, Confidence, Event, Regression, Search, State};
pub use suite_run::SuiteRun;
pub use suspect::Suspect;

pub use crate::history::NightRef;
