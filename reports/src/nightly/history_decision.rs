//! The decision of `report history --fail-on-loss`.
//!
//! A change point needs two nights on its new level, and knows nothing of failures or replies. So the newest night is
//! judged too.

use anyhow::Result;
use runs::Listing;

use super::changes::state_of_change;
use super::check::Check;
use super::regression::{Regression, State};
use super::suite_run::SuiteRun;
use crate::compare::{Decision, Diff, Gap, Judge, Options, Rule, Side};
use crate::history::{History, NightRuns, Order, RunTable};

/// Decides on the scenarios that `history` has. It was made from `listing` and `alerts`, in this `order`.
pub fn decide_on_history(
    history: &History,
    order: Order,
    listing: &Listing,
    alerts: &[Regression],
    suite_runs: Vec<SuiteRun>,
    options: &Options,
) -> Result<Decision> {
    let mut judge = Judge::default();
    for (track, series, change) in history.changes() {
        if state_of_change(change, alerts) == Some(State::Open) {
            judge.add_failure(format!("{} in [{}]", change.in_words(&series.metric), track.name));
        }
    }
    for problem in &listing.skipped {
        judge.add_gap(Gap::new(Rule::Coverage, problem));
    }
    match order {
        Order::Date => {
            if let Some(check) = Check::from_parts(listing, alerts.to_vec(), suite_runs, None, options)? {
                check.add_evidence(&mut judge, |track| history.track(track).is_some());
            }
        }
        Order::Version => add_highest_versions(&mut judge, history, listing, alerts, options)?,
    }
    Ok(judge.decide())
}

/// Holds each scenario's highest version against the one before it, whenever the two were measured.
fn add_highest_versions(
    judge: &mut Judge,
    history: &History,
    listing: &Listing,
    alerts: &[Regression],
    options: &Options,
) -> Result<()> {
    let options = Options { history: history.clone(), ..options.clone() };
    let side = |night: &NightRuns| Side::read(night.label.clone(), night.runs.iter().copied());
    for means in RunTable::new(&listing.runs, Order::Version)?.nights_by_track(&[])? {
        let nights: Vec<_> = means.into_iter().map(|means| means.night).collect();
        let highest = &nights[nights.len() - 1];
        let Some(track) = history.tracks.iter().find(|track| track.contains(&highest.runs[0].run)) else {
            continue;
        };

        let own_alerts = || alerts.iter().filter(|alert| alert.is_present_in(&track.id));
        for alert in own_alerts().filter(|alert| alert.state() == State::Open) {
            judge.add_failure(format!("{} {}", alert.id(), alert.headline()));
        }
        let is_on_record =
            highest.is_accepted() || own_alerts().any(|alert| alert.first_bad.label == highest.label);
        match nights.iter().rfind(|night| night.label != highest.label) {
            Some(previous) if !is_on_record => {
                judge.add_comparison(&Diff::between(&[side(previous), side(highest)], &options)?);
            }
            _ => {
                let runs: Vec<_> = highest.runs.iter().map(|stored| &stored.run).collect();
                judge.add_measurement(&runs, options.gate().checks_replies(runs[0]));
            }
        }
    }
    Ok(())
}
