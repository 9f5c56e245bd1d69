//! A trace's file, through to the times at which its requests are due.

use std::path::Path;
use std::time::Duration;

use runs::Amount;

use crate::plan::arrivals;

const RATE: f64 = 8.0;

/// Reads `input` as a trace, from a file in the empty `folder`.
pub fn traces(input: &[u8], folder: &Path) -> bool {
    let is_recording = datasets::fuzz::recordings(input, folder);
    let Some(requests) = datasets::fuzz::trace(input, folder) else { return is_recording };
    let recorded: Vec<_> = requests.iter().map(|request| request.recorded_at.unwrap()).collect();
    assert!(recorded[0].is_zero() && recorded.is_sorted());
    let seconds: Vec<_> = recorded.iter().map(Duration::as_secs_f64).collect();

    let stretched = arrivals::at_rate(&seconds, Amount(RATE)).unwrap();
    let gaps = if recorded.iter().all(Duration::is_zero) { 0 } else { recorded.len() - 1 };
    assert!(stretched.is_sorted());
    assert_eq!(stretched.last(), Some(&Duration::from_secs_f64(gaps as f64 / RATE)), "the mean rate is off");

    let Ok(due) = arrivals::scaled(&seconds, 1.0) else { return false };
    assert!(due.iter().zip(&recorded).all(|(due, recorded)| due.abs_diff(*recorded).as_nanos() <= 1000));
    true
}
