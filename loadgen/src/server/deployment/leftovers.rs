//! Remembers a teardown that failed. What it left holds a GPU or an address, so nothing more is deployed beside it.

use std::sync::OnceLock;

use anyhow::{Result, bail};

static LEFT_UP: OnceLock<String> = OnceLock::new();

/// `subject` completes "… is still up".
pub fn note(subject: String) {
    LEFT_UP.get_or_init(|| subject);
}

pub fn check_none() -> Result<()> {
    match LEFT_UP.get() {
        Some(subject) => {
            bail!("{subject} may still be up, and would disturb the next start; remove it first")
        }
        None => Ok(()),
    }
}
