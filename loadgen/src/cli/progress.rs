//! What a command says on stderr while it works.

use anyhow::Result;
use formats::tell;
use reports::text::printable;

use crate::interrupt::Interrupted;

/// The [`Progress`](crate::experiment::Progress) of every command.
pub fn show(line: &str) {
    tell!("{line}");
}

/// Passes `result` on. If it is an interruption, the user is first given this `advice`.
pub fn advise_if_interrupted<T>(result: Result<T>, advice: &str) -> Result<T> {
    if result.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
        tell!("Interrupted. {}", printable(advice));
    }
    result
}
