//! Compares tonight's scenarios with their bases, with the last good night and with the last release.

use anyhow::Result;
use formats::pattern;
use runs::{RunData, StoredRun};

use super::regression::{Regression, State};
use super::tonight::{ScenarioNights, Tonight};
use crate::compare::{Diff, Options, Section, Side, SideId};
use crate::history::NightRuns;

/// A scenario, and the earlier night to compare its newest with.
pub type Pairing<'t, 'a> = (&'t ScenarioNights<'a>, &'t NightRuns<'a>);

/// The comparison with the last release.
#[derive(Default)]
pub struct Release {
    /// The key of the night that measured the release.
    pub night_key: String,
    pub diff: Option<Diff>,
    /// What a reader should know about it.
    pub remarks: Vec<String>,
}

/// Compares each scenario that has a base with it. Returns `None` if none has.
pub fn with_bases(tonight: &Tonight, options: &Options) -> Option<Result<Diff>> {
    let mut pairings = Vec::new();
    for scenario in &tonight.scenarios {
        if let Some(base) = &scenario.base {
            pairings.push((scenario, base));
        }
    }
    let newest_base = pairings.iter().map(|&(_, base)| base).max_by_key(|base| base.date)?;
    Some(compare(&pairings, newest_base, options))
}

/// Whether the scenario's base may have the regression of an alert that was unresolved before tonight.
pub fn has_earlier_alert(scenario: &ScenarioNights, alerts: &[Regression]) -> bool {
    oldest_earlier_alert(scenario, alerts).is_some()
}

fn oldest_earlier_alert<'r>(scenario: &ScenarioNights, alerts: &'r [Regression]) -> Option<&'r Regression> {
    let track = &scenario.track.id;
    let is_earlier = |alert: &&Regression| {
        let recovered_tonight =
            alert.state() == State::Recovered && alert.recovery_date(track) == Some(scenario.newest.date);
        (alert.is_unresolved() || recovered_tonight) && alert.touches(track) && !scenario.opened(alert)
    };
    alerts.iter().filter(is_earlier).min_by_key(|alert| alert.last_good.date)
}

/// Shows what the unresolved alerts of earlier nights add up to. Returns `None` if no night from before them is left.
pub fn with_last_good(tonight: &Tonight, alerts: &[Regression], options: &Options) -> Option<Diff> {
    let mut pairings = Vec::new();
    let mut last_good_nights = Vec::new();
    for scenario in &tonight.scenarios {
        if let Some(alert) = oldest_earlier_alert(scenario, alerts) {
            // The last good night may have been deleted, and then the one before it serves.
            let exact = scenario.earlier.iter().find(|night| night.key() == alert.last_good.key);
            let before = || scenario.passed.iter().rfind(|night| night.date < alert.last_good.date);
            if let Some(night) = exact.or_else(before) {
                pairings.push((scenario, night));
                last_good_nights.push(night);
            }
        } else if let Some(base) = &scenario.base {
            pairings.push((scenario, base));
        }
    }
    let oldest = last_good_nights.into_iter().min_by_key(|night| night.date)?;
    compare(&pairings, oldest, options).ok()
}

/// Compares tonight with the night among `nights` that measured the release with this `label`.
pub fn with_release(label: &str, tonight: &Tonight, nights: &[NightRuns], options: &Options) -> Release {
    let mut release = Release::default();
    if label == tonight.night.label || !tonight.has_runs {
        return release;
    }
    let is_judged =
        |night: &NightRuns| tonight.scenarios.iter().any(|scenario| scenario.newest.key() == night.key());
    let earlier: Vec<_> = nights.iter().filter(|night| !is_judged(night)).collect();
    let Some(night) = night_of_release(label, &earlier) else {
        release.remarks.push(format!("No night measured the release {label}, so it is not compared."));
        return release;
    };
    release.night_key = night.key();
    let bases = tonight.scenarios.iter().filter_map(|scenario| scenario.base.as_ref());
    if bases.max_by_key(|base| base.date).is_some_and(|base| base.key() == release.night_key) {
        return release;
    }
    if night.label != label {
        release.remarks.push(format!("{} stands in for {label}, as the first night after it.", night.label));
    }
    // A release that ran other scenarios is no error, since suites change.
    let mut pairings = Vec::new();
    for scenario in &tonight.scenarios {
        if let Some(measured) = scenario.earlier.iter().find(|night| night.key() == release.night_key) {
            pairings.push((scenario, measured));
        }
    }
    if pairings.is_empty() {
        release
            .remarks
            .push(format!("The release {label} ran none of these scenarios, so it is not compared."));
        return release;
    }
    match compare(&pairings, night, options) {
        Ok(diff) => release.diff = Some(diff),
        Err(error) => release.remarks.push(format!("{error:#}.")),
    }
    release
}

/// A job seldom runs on the very commit of a tag, but `git describe` names the later ones after it.
fn night_of_release<'n, 'a>(release: &str, nights: &[&'n NightRuns<'a>]) -> Option<&'n NightRuns<'a>> {
    let follows_release = |night: &&&NightRuns| {
        night.label.strip_prefix(release).is_some_and(|rest| pattern!(r"^-\d+-g").is_match(rest))
    };
    let exact = nights.iter().rfind(|night| night.label == release);
    exact.or_else(|| nights.iter().find(follows_release)).copied()
}

/// Compares the scenarios together, so that they share one chance of a false alarm. `named` gives the base its name.
/// There is at least one pairing.
pub fn compare(pairings: &[Pairing], named: &NightRuns, options: &Options) -> Result<Diff> {
    let newest_nights = pairings.iter().map(|(scenario, _)| &scenario.newest);
    let newest = newest_nights.max_by_key(|night| night.date).expect("there is a pairing");
    let mut base = Side { name: named.name_beside(&newest.label), ..Side::default() };
    let mut candidate = Side { name: newest.name_beside(&named.label), ..Side::default() };
    for (scenario, night) in pairings {
        add_runs(&mut base, &night.runs);
        add_runs(&mut candidate, &scenario.newest.runs);
        let name = &scenario.track.name;
        if night.label != named.label {
            base.warnings.push(format!("[{name}] is compared with {}.", night.label));
        }
        if scenario.newest.label != newest.label {
            candidate.warnings.push(format!("[{name}] was last measured on {}.", scenario.newest.label));
        }
    }
    Diff::between(&[base, candidate], options)
}

/// Why each of the night's runs cannot be read, if any cannot.
pub fn unreadable_runs(night: &NightRuns) -> Vec<String> {
    let mut side = Side::default();
    add_runs(&mut side, &night.runs);
    side.unreadable
}

fn add_runs(side: &mut Side, runs: &[&StoredRun]) {
    for stored in runs {
        // `report history FILE` reads runs that are in no store, and those have no folder.
        if stored.folder.as_os_str().is_empty() {
            side.runs.push(RunData { run: stored.run.clone(), records: Vec::new() });
        } else {
            side.add(stored);
        }
    }
}

/// The section of `diff` that compares this scenario's newest night.
pub fn section_of<'d>(diff: &'d Diff, scenario: &ScenarioNights) -> Option<&'d Section> {
    let mut sections = diff.comparisons.iter().flat_map(|comparison| &comparison.sections);
    sections.find(|section| {
        scenario.newest.runs.iter().any(|stored| section.runs[SideId::Candidate].contains(&stored.run.id))
    })
}
