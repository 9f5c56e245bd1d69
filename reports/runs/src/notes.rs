//! What is said about a run after it was stored. It is kept in a file beside the run's own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Attachment;

/// The content of `notes.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Notes {
    /// The label that replaces the one that the run was stored with.
    pub label: Option<String>,
    /// Set, to the reason, when comparisons should leave the run out.
    pub excluded: Option<String>,
    /// Set, to the reason, when its speed is the one that later runs are held to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
    /// What the check of its night found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
}

/// The outcome of a night's check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// No new alarm. An earlier alert may still be open.
    Good,
    /// No alarm, but a loss that is neither shown nor ruled out.
    Doubtful,
    /// An alarm that an interleaved comparison cleared.
    Cleared {
        /// The version that it was compared with.
        base: String,
        /// The metrics in which it was no slower.
        metrics: Vec<String>,
    },
    /// An alarm that opened an alert. Later nights are judged against this one, so that a second loss shows.
    Alerted,
    /// An alarm that no alert records, as in a store of the first release.
    Alarm,
    /// The run could not be compared, so it is never a base for later nights.
    NotCompared,
}

impl Attachment for Notes {
    const FILE: &str = "notes.json";
}
