//! The error of a spec that cannot run. It names the setting at fault, so that a suite can point to its line.

use std::fmt;

#[derive(Debug)]
pub struct Refusal {
    pub key: &'static str,
    /// The cause and the fix, in terms of flags.
    pub message: String,
}

/// Refuses the setting `key` unless `condition` holds.
pub fn require(condition: bool, key: &'static str, message: impl Into<String>) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal { key, message: message.into() }) }
}

/// Refuses two settings that were both given but exclude each other.
pub fn exclusive(first: (&'static str, bool), second: (&'static str, bool)) -> Result<(), Refusal> {
    let [one, other] = [first.0, second.0].map(|key| key.replace('_', "-"));
    require(!(first.1 && second.1), first.0, format!("--{one} does not go with --{other}; remove one"))
}

pub trait AtKey<T> {
    /// Attributes an error to the setting `key`.
    fn at_key(self, key: &'static str) -> Result<T, Refusal>;
}

impl<T> AtKey<T> for anyhow::Result<T> {
    fn at_key(self, key: &'static str) -> Result<T, Refusal> {
        self.map_err(|error| Refusal { key, message: format!("{error:#}") })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}
