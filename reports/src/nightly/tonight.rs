//! Finds the night to judge: the newest, with the recent passes of any other suites.

use anyhow::{Context, Result};
use jiff::SignedDuration;
use runs::{Store, StoredRun};

use super::SuiteRun;
use crate::history::{History, NightRuns};

/// Passes of other suites that began this long before the newest are part of its night.
const SAME_NIGHT: SignedDuration = SignedDuration::from_hours(24);

/// Takes tonight out of `nights`, and returns it with its suites' passes.
pub fn take<'a>(
    store: &Store,
    stored: &[StoredRun],
    nights: &mut Vec<NightRuns<'a>>,
    history: &History,
) -> Result<(NightRuns<'a>, Vec<SuiteRun>)> {
    let was_excluded = |pass: &SuiteRun| {
        let mut own = stored
            .iter()
            .filter(|one| one.run.suite.as_ref().is_some_and(|suite| suite.night == pass.night))
            .peekable();
        own.peek().is_some() && own.all(|one| one.notes.excluded.is_some())
    };
    let last_pass = SuiteRun::newest(store)?.filter(|pass| !was_excluded(pass));
    // A suite that measured nothing must not succeed on the results of the night before.
    let stored_nothing = |pass: &&SuiteRun| {
        nights.last().is_none_or(|night| night.id != pass.night && night.date < pass.started_at)
    };
    let empty_night = last_pass.as_ref().filter(stored_nothing).map(|pass| NightRuns {
        label: pass.label.clone(),
        id: pass.night.clone(),
        date: pass.started_at,
        runs: Vec::new(),
    });
    let mut tonight = empty_night.or_else(|| nights.pop()).with_context(|| {
        format!("no runs in {}; make some with `loadgen suite`, or use --store", store.root().display())
    })?;
    let mut passes = Vec::from_iter(last_pass.filter(|pass| pass.night == tonight.id));
    let others = passes.first().map(|pass| pass.of_other_suites(store)).unwrap_or_default();
    passes.extend(others.into_iter().filter(|pass| join(pass, &mut tonight, nights, history)));
    Ok((tonight, passes))
}

/// Moves the runs of another suite's `pass` from `nights` into `tonight`, if it is recent or was never checked.
/// Scenarios that `tonight` has too stay where they are. Returns whether the pass is part of `tonight`.
fn join<'a>(
    pass: &SuiteRun,
    tonight: &mut NightRuns<'a>,
    nights: &mut Vec<NightRuns<'a>>,
    history: &History,
) -> bool {
    let is_recent = tonight.date.duration_since(pass.started_at) < SAME_NIGHT;
    let Some(night) = nights.iter_mut().find(|night| night.id == pass.night) else { return is_recent };
    if !is_recent && night.runs.iter().any(|one| one.notes.finding.is_some()) {
        return false;
    }
    let is_new = |one: &mut &StoredRun| {
        history.track_of(&one.run).is_some_and(|track| tonight.only(track).runs.is_empty())
    };
    let moved: Vec<_> = night.runs.extract_if(.., is_new).collect();
    nights.retain(|night| !night.runs.is_empty());
    tonight.runs.extend(&moved);
    !moved.is_empty()
}
