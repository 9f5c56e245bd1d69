//! The ids that the first release made: 8 digits of a hash, mostly of a tuple's `Debug` form. Stores, published pages
//! and GitHub comments hold them, so they must come out the same in every release. A new run never gets one.

use std::fmt::Debug;

use crate::{Run, short_hash, with_testbed};

/// The id of the history that begins with this run. It names the history's page, and alerts refer to it.
pub fn track_id(first_run: &Run) -> String {
    let title = with_testbed(&first_run.scenario.to_string(), first_run.server.testbed.as_deref());
    id_of(&(format!("{title}, by {}", first_run.tool.name), first_run.server.is_simulated()))
}

/// The id in the labels of the interleaved runs that tested an alarm. `metrics` are in the order of a table.
pub fn trial_id(run_id: &str, base_label: &str, metrics: &[&String]) -> String {
    id_of(&(run_id, base_label, metrics))
}

/// The id by which our comment with this key is found again on GitHub.
pub fn comment_id(key: &str) -> String {
    eight_digits(key)
}

/// The id that the first release gave a run which it imported or merged from this `origin`.
pub fn run_id(origin: &impl Debug) -> String {
    id_of(origin)
}

fn id_of(value: &impl Debug) -> String {
    eight_digits(&format!("{value:?}"))
}

fn eight_digits(text: &str) -> String {
    short_hash(text)[..8].into()
}
