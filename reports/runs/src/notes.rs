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
    /// Set once a check has judged the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked: Option<Checked>,
}

/// What later checks must know of a run's check. How a regression stands is stored only in its alert.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checked {
    /// Whether it was judged in full and showed no regression, apart from those of `alerts`.
    pub passed: bool,
    /// The label of the night that it was compared with, unless it is of its scenario's first night.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The numbers of the alerts whose regression it has. It is no base once one of them is deleted or cleared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<u32>,
    /// The metrics in which interleaved runs found its version and the base's alike.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alike_in: Vec<String>,
}

impl Attachment for Notes {
    const FILE: &str = "notes.json";
}
