//! The two errors that stop a whole command: an interruption, and the end of the budget. Any other error is about one
//! server or one scenario, and a search may go on without that.

use anyhow::Result;

use super::budget::OutOfTime;
use crate::interrupt::Interrupted;

/// Passes on an error that stops the command, and hands any other result to the caller as a value.
pub fn unless_stopped<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.is::<Interrupted>() || error.is::<OutOfTime>() => Err(error),
        result => Ok(result),
    }
}

/// Gives `None` if the budget ended first.
pub fn within_budget<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is::<OutOfTime>() => Ok(None),
        result => result.map(Some),
    }
}

/// Gives `None` if the user interrupted the command, for a caller that has something to show all the same.
pub fn uninterrupted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is::<Interrupted>() => Ok(None),
        result => result.map(Some),
    }
}
