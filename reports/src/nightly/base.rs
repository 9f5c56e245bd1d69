//! Chooses the night that each of tonight's scenarios is compared with, or says why there is none.

use runs::metrics::{COMPLETED, CUT_REPLIES, EMPTY_REPLIES, FAILED, Metric, Total, USAGE_MISMATCHES};
use runs::{Finding, Run, StoredRun};

use super::gap::Gap;
use crate::compare::Options;
use crate::history::{NightRuns, Track, is_older};

/// A night on which this share of the requests failed or came back broken is no base unless it is accepted.
const UNSOUND_SHARE: f64 = 0.1;

/// The newest night with `track` whose losses, if any, are all in alerts; or else the newest that was never checked.
/// A night that was
/// doubtful, or on which the client fell behind, is used only if there is no better one.
pub fn newest_usable<'a>(
    track: &Track,
    tonight: &str,
    earlier: &'a [NightRuns<'a>],
    options: &Options,
) -> Option<&'a NightRuns<'a>> {
    let usable: Vec<_> = earlier
        .iter()
        .filter(|night| !night.has_alarm() && can_be_base(&night.only(track), options))
        .collect();
    // An old release that was measured late must not take the place of a newer one.
    let is_late = |place: usize| {
        let label = &usable[place].label;
        is_older(label, tonight)
            && usable[..place]
                .iter()
                .any(|before| is_older(label, &before.label) && !is_older(tonight, &before.label))
    };
    let newest = |wanted: &dyn Fn(&NightRuns) -> bool| {
        (0..usable.len()).rfind(|&place| wanted(usable[place]) && !is_late(place))
    };
    let is_reliable = |own: NightRuns| own.client_kept_up() && !own.has_finding(Finding::Doubtful);
    let place = newest(&|night| night.is_accepted() || (night.is_good() && is_reliable(night.only(track))))
        .or_else(|| newest(&|night| night.is_good()))
        .or_else(|| newest(&|_| true))?;
    Some(usable[place])
}

/// Why `track`, which has no base, cannot pass as a new scenario. `with_base` are tonight's runs that have one.
pub fn why_none(
    track: &Track,
    tonight: &NightRuns,
    with_base: &[&Run],
    earlier: &[NightRuns],
    options: &Options,
) -> Option<Gap> {
    let own = tonight.only(track);
    let (run, scenario) = (&own.runs.first()?.run, track.title.clone());
    // A sweep's rates can differ from night to night.
    if with_base.iter().any(|other| {
        name_of(run).is_some() && name_of(other) == name_of(run) && other.server.testbed == run.server.testbed
    }) {
        return None;
    }
    let is_still_run = |old: &Run| {
        let is_same = |new: &Run| {
            new.server.testbed == old.server.testbed
                && new.scenario.is_same_work(&old.scenario)
                && new.server.is_simulated() == old.server.is_simulated()
        };
        tonight.runs.iter().any(|one| is_same(&one.run))
    };
    let was_this = |StoredRun { run: old, notes, .. }: &StoredRun| {
        let is_alike = name_of(old) == name_of(run)
            && old.tool.name == run.tool.name
            && old.scenario.kind == run.scenario.kind;
        is_alike && !is_still_run(old) && notes.finding != Some(Finding::NotCompared)
    };
    // A suite's scenario is known by its name. Other runs only have the night before to go by.
    let compared = earlier
        .iter()
        .rev()
        .filter(|night| night.runs.iter().any(|one| one.notes.finding != Some(Finding::NotCompared)));
    let nights = compared.take(if name_of(run).is_some() { usize::MAX } else { 1 });
    let before = nights.flat_map(|night| night.runs.iter().copied()).filter(|one| was_this(one));
    let nearest = before.min_by_key(|one| {
        (
            one.run.server.testbed != run.server.testbed,
            one.run.scenario.mismatch(&run.scenario).conflicts.len(),
        )
    });
    match nearest {
        Some(StoredRun { run: old, .. }) => {
            let mismatch = old.scenario.mismatch(&run.scenario);
            let known_once = mismatch.half_known.into_iter().map(String::from);
            let differences =
                if mismatch.conflicts.is_empty() { known_once.collect() } else { mismatch.conflicts };
            Some(Gap::LostBase { scenario, base: old.label.clone(), differences })
        }
        None => (!is_sound(&own, options)).then_some(Gap::Unsound { scenario }),
    }
}

fn name_of(run: &Run) -> Option<&str> {
    Some(&run.suite.as_ref()?.scenario)
}

/// `night` holds the runs of one track.
fn can_be_base(night: &NightRuns, options: &Options) -> bool {
    // Interleaved runs can clear the version of a rise in failures, but the night's own runs still have it.
    let had_bad_replies = |one: &&StoredRun| match &one.notes.finding {
        Some(Finding::Cleared { metrics, .. }) => {
            metrics.iter().filter_map(|name| Metric::named(name)).any(|metric| metric.is_counted())
        }
        _ => false,
    };
    let is_trusted = is_sound(night, options)
        && !night.has_finding(Finding::NotCompared)
        && !night.runs.iter().any(had_bad_replies);
    night.runs.iter().any(|one| !one.run.all_failed()) && (night.is_accepted() || is_trusted)
}

pub fn is_sound(night: &NightRuns, options: &Options) -> bool {
    let sum = |totals: &[Total]| -> f64 {
        night.runs.iter().flat_map(|one| totals.iter().filter_map(|total| one.run.metric(total))).sum()
    };
    let broken =
        if options.no_reply_check { 0.0 } else { sum(&[EMPTY_REPLIES, CUT_REPLIES, USAGE_MISMATCHES]) };
    let bad = sum(&[FAILED]) + broken;
    bad == 0.0 || bad < UNSOUND_SHARE * sum(&[COMPLETED, FAILED])
}
