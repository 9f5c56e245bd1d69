//! The rules for what earlier releases stored. They are applied when a run is loaded, so no other code knows them.
//!
//! Alerts, annotations and the records of suite runs need no rule, since their files have only gained keys.

mod ids;
mod notes;
mod run;

pub use ids::{comment_id, run_id, track_id, trial_id};
pub use notes::may_hold_unrecorded_alarm;
pub(crate) use notes::read_notes;
pub use run::upgrade;
