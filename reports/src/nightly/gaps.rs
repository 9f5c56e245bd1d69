//! What a check could not read or compare. Any of it keeps the job from passing.

use anyhow::Result;
use jiff::Timestamp;
use runs::{Listing, Run, Status, StoredRun};

use super::base::{is_reliable, is_sound, was_ever_compared};
use super::comparisons;
use super::tonight::{ScenarioNights, Tonight, Vanished};
use crate::compare::{Diff, Gap, Judge, Options, Rule};
use crate::history::NightRuns;

/// A gap in a night's evidence.
pub struct NightGap {
    pub gap: Gap,
    pub scope: Scope,
    /// Whether `report accept LABEL` answers it, by making the night a new start.
    pub can_be_accepted: bool,
}

/// The scenarios that a gap leaves unjudged.
#[derive(PartialEq)]
pub enum Scope {
    /// The one with this track id.
    Scenario(String),
    AllScenarios,
    /// Something is missing beside the scenarios that were judged.
    NoScenario,
}

impl NightGap {
    /// A gap in the coverage that accepting the night does not answer.
    pub(super) fn missing(scope: Scope, reason: String) -> Self {
        Self { gap: Gap::new(Rule::Coverage, reason), scope, can_be_accepted: false }
    }

    fn in_scenario(scenario: &ScenarioNights, rule: Rule, reason: &str) -> Self {
        Self {
            gap: Gap::new(rule, format!("[{}] {reason}", scenario.track.name)),
            scope: Scope::Scenario(scenario.track.id.clone()),
            can_be_accepted: true,
        }
    }

    /// Whether it leaves the scenario with this track id unjudged.
    pub(super) fn affects(&self, track: &str) -> bool {
        match &self.scope {
            Scope::Scenario(id) => id == track,
            Scope::AllScenarios => true,
            Scope::NoScenario => false,
        }
    }
}

/// Finds every gap. `against_bases` is the comparison of the scenarios that have a base.
pub fn find(
    tonight: &Tonight,
    against_bases: Option<&Result<Diff>>,
    listing: &Listing,
    options: &Options,
) -> Vec<NightGap> {
    let mut gaps = damaged_runs(tonight, listing);
    gaps.extend(partial_runs(tonight, &listing.runs));
    let has_failures = tonight.suite_runs.iter().any(|suite_run| !suite_run.problems().is_empty());
    if !tonight.has_runs && !has_failures {
        gaps.push(NightGap::missing(Scope::NoScenario, "the suite has no whole run; run it again".into()));
    }
    for scenario in tonight.scenarios.iter().filter(|scenario| !scenario.newest.is_accepted()) {
        // The comparison would only repeat that a run is damaged, and less clearly.
        if gaps.iter().any(|gap| gap.scope == Scope::Scenario(scenario.track.id.clone())) {
            continue;
        }
        if let Some(gap) = replaces_vanished(scenario, tonight) {
            gaps.push(gap);
        }
        match (&scenario.base, against_bases) {
            (Some(base), Some(together)) => gaps.extend(in_comparison(scenario, base, together, options)),
            _ => gaps.extend(without_base(scenario, options)),
        }
    }
    gaps.extend(tonight.vanished.iter().filter_map(|vanished| left_out_by_suite(vanished, tonight)));
    gaps
}

/// A damaged run counts if it could be tonight's, or a better base.
fn damaged_runs(tonight: &Tonight, listing: &Listing) -> Vec<NightGap> {
    let base_date =
        |scenario: &ScenarioNights| scenario.passed.last().map_or(Timestamp::MIN, |base| base.date);
    let since = tonight.scenarios.iter().map(base_date).min().unwrap_or(Timestamp::MIN);
    let problems = listing.damaged_since(since).into_iter();
    let mut gaps: Vec<_> = problems.map(|problem| NightGap::missing(Scope::AllScenarios, problem)).collect();
    for scenario in &tonight.scenarios {
        for night in scenario.base.iter().chain([&scenario.newest]) {
            for problem in comparisons::unreadable_runs(night) {
                gaps.push(NightGap::missing(Scope::Scenario(scenario.track.id.clone()), problem));
            }
        }
    }
    gaps
}

/// One gap for each run of tonight or later that was cut short, and not made again.
fn partial_runs(tonight: &Tonight, stored: &[StoredRun]) -> Vec<NightGap> {
    let is_repeated = |run: &Run| {
        let mut whole_runs = tonight.scenarios.iter().flat_map(|scenario| &scenario.newest.runs);
        whole_runs.any(|later| {
            later.run.started_at >= run.started_at
                && later.run.server.testbed == run.server.testbed
                && later.run.scenario.is_same_work(&run.scenario)
        })
    };
    let mut gaps = Vec::new();
    for stored in stored.iter().filter(|stored| stored.run.status == Status::Partial) {
        let run = &stored.run;
        let counts = !run.purpose.is_experiment() && run.shard.is_none() && stored.notes.excluded.is_none();
        let is_tonights =
            run.started_at >= tonight.night.date || NightRuns::new(vec![stored]).key() == tonight.night.key;
        if counts && is_tonights && !is_repeated(run) {
            let reason = format!(
                "the run {0} of {1} did not finish; measure it again, or `report exclude {0}`",
                run.id, run.label
            );
            gaps.push(NightGap::missing(Scope::NoScenario, reason));
        }
    }
    gaps
}

/// The gaps that the judge sees in one scenario. `together` is the comparison of all scenarios.
fn in_comparison(
    scenario: &ScenarioNights,
    base: &NightRuns,
    together: &Result<Diff>,
    options: &Options,
) -> Vec<NightGap> {
    let not_compared = |rule: Rule, reason: &str| {
        NightGap::in_scenario(
            scenario,
            rule,
            &format!("cannot be held against {}, since {reason}", base.label),
        )
    };
    let together = match together {
        Ok(diff) => diff,
        Err(error) => return vec![not_compared(Rule::Coverage, &format!("{error:#}"))],
    };
    if comparisons::section_of(together, scenario).is_none() {
        return vec![not_compared(Rule::Coverage, "its runs match none of the base's")];
    }
    let mut gaps = together.gaps_in_evidence();
    // A comparison of the scenario alone shows which of the gaps are its own.
    if !gaps.is_empty()
        && let Ok(alone) = comparisons::compare(&[(scenario, base)], base, options)
    {
        gaps = alone.gaps_in_evidence();
    }
    gaps.iter().map(|gap| not_compared(gap.rule, &gap.reason)).collect()
}

/// A scenario with no base passes only if it is new and sound.
fn without_base(scenario: &ScenarioNights, options: &Options) -> Vec<NightGap> {
    let had_regression = |night: &NightRuns| night.checked().is_some() && is_reliable(night, options);
    let is_new = !was_ever_compared(&scenario.earlier, &scenario.newest)
        && !scenario.earlier.iter().any(had_regression);
    if !is_new && !scenario.has_ever_passed {
        let reason = "has lost its base, since the nights that passed were deleted or excluded";
        return vec![NightGap::in_scenario(scenario, Rule::Coverage, reason)];
    }
    if !is_sound(&scenario.newest, options) {
        let reason = "has no base, and a tenth or more of its requests failed or came back broken";
        return vec![NightGap::in_scenario(scenario, Rule::EqualWork, reason)];
    }
    if !scenario.newest.client_kept_up() {
        let reason = "has no base, and cannot be one, since the client was the bottleneck";
        return vec![NightGap::in_scenario(scenario, Rule::NoLargeRegression, reason)];
    }
    let runs: Vec<_> = scenario.newest.runs.iter().map(|stored| &stored.run).collect();
    let mut judge = Judge::default();
    judge.add_measurement(&runs, options.gate().checks_replies(scenario.run()));
    let with_name = |gap: &Gap| NightGap::in_scenario(scenario, gap.rule, &format!("has no base, and {gap}"));
    judge.decide().gaps().iter().map(with_name).collect()
}

/// A new scenario beside one that vanished may be that one, edited. Then a regression could hide in the edit.
fn replaces_vanished(scenario: &ScenarioNights, tonight: &Tonight) -> Option<NightGap> {
    let run = scenario.run();
    // A sweep's rates can differ from night to night.
    let is_point_of_known_sweep = tonight.scenarios.iter().any(|other| {
        other.has_ever_passed
            && other.newest.key() == scenario.newest.key()
            && other.track.key.testbed == scenario.track.key.testbed
            && suite_name(run).is_some_and(|name| suite_name(other.run()) == Some(name))
    });
    if scenario.has_ever_passed || is_point_of_known_sweep {
        return None;
    }
    let could_be_this = |vanished: &&Vanished| {
        vanished.last_night.date < scenario.newest.date && vanished.track.key.tool == scenario.track.key.tool
    };
    let distance = |vanished: &&Vanished| {
        let old = &vanished.last_night.runs[0].run;
        let conflicts = old.scenario.mismatch(&run.scenario).conflicts.len();
        (suite_name(old) != suite_name(run), old.server.testbed != run.server.testbed, conflicts)
    };
    let nearest = tonight.vanished.iter().filter(could_be_this).min_by_key(distance)?;

    let old = &nearest.last_night.runs[0].run;
    let mismatch = old.scenario.mismatch(&run.scenario);
    let differences = if !mismatch.conflicts.is_empty() {
        mismatch.conflicts.join(", ")
    } else if !mismatch.half_known.is_empty() {
        mismatch.half_known.join(", ")
    } else {
        "server".into()
    };
    let old_name = suite_name(old).unwrap_or(&nearest.track.title);
    let reason = format!(
        "has no base, and [{old_name}] no longer runs as it did: it differs from {} in {differences}",
        old.label
    );
    Some(NightGap::in_scenario(scenario, Rule::Coverage, &reason))
}

/// A scenario that its suite no longer measures may have been dropped because it got slower, or its runs may be lost.
fn left_out_by_suite(vanished: &Vanished, tonight: &Tonight) -> Option<NightGap> {
    let suite_run = tonight.suite_runs.iter().find(|suite_run| {
        Some(&suite_run.suite) == vanished.suite.as_ref() && suite_run.started_at > vanished.last_night.date
    })?;
    let old = &vanished.last_night.runs[0].run;
    // That is a sweep with other points, or an edited scenario, which has a gap of its own.
    let has_namesake = tonight.scenarios.iter().any(|scenario| {
        scenario.newest.id == suite_run.night
            && suite_name(scenario.run()) == suite_name(old)
            && scenario.track.key.testbed == old.server.testbed
    });
    if has_namesake || !suite_run.is_whole_suite || !suite_run.problems().is_empty() {
        return None;
    }
    let reason =
        format!("[{}] ran on {}, and has no run of {}", vanished.track.name, old.label, suite_run.label);
    Some(NightGap { gap: Gap::new(Rule::Coverage, reason), scope: Scope::NoScenario, can_be_accepted: true })
}

/// The name of the run's scenario in its suite.
fn suite_name(run: &Run) -> Option<&str> {
    Some(&run.suite.as_ref()?.scenario)
}
