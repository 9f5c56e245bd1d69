//! A gap in the evidence, which keeps a command from passing and blames nobody.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

/// What a pass must rest on. `docs/exit-codes.md` explains each rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Everything that was asked for was measured and compared.
    Coverage,
    /// The sides did the same work in each scenario and class, and most requests succeeded.
    EqualWork,
    /// The replies were shown to be sound.
    SoundReplies,
    /// No large regression is in sight, and nothing could be hiding one.
    NoLargeRegression,
}

/// One rule that the evidence does not meet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Gap {
    /// The rule that is not met.
    pub rule: Rule,
    /// Why it is not met, in words that can follow "since".
    pub reason: String,
}

impl Gap {
    /// A gap in the evidence for `rule`.
    pub fn new(rule: Rule, reason: impl Into<String>) -> Self {
        Self { rule, reason: reason.into() }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
