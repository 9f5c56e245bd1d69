//! Finds at most one suspect in each scenario: against its base, in its history, as creep, or against the release.

use runs::Run;

use super::base::is_reliable;
use super::changes::state_of_change;
use super::comparisons::{self, Release};
use super::creep;
use super::effect::Effect;
use super::regression::{Confidence, Regression, State};
use super::scatter::has_lasted;
use super::suspect::{SetupChange, Suspect};
use super::tonight::ScenarioNights;
use crate::causes::{Cause, CauseKind};
use crate::compare::{Change, Diff, Options, Verdict};
use crate::history::{ChangePoint, NightRef, NightRuns, Series, version_identity};
use crate::text::distinct_by;

/// A night with this share of a regression has it.
const MOST_OF_IT: f64 = 0.75;
/// A night with no more than this share of a regression does not have it.
const LITTLE_OF_IT: f64 = 0.25;

/// What suspects are found with.
pub struct Detector<'d> {
    pub against_bases: Option<&'d Diff>,
    pub release: &'d Release,
    pub alerts: &'d [Regression],
    pub options: &'d Options,
}

/// A regression as one way of looking found it.
struct Sighting {
    /// The first speaks for the rest.
    effects: Vec<Effect>,
    nights: Span,
    confidence: Confidence,
    is_large: bool,
    has_lasted: bool,
}

/// The nights between which a regression came.
struct Span {
    last_good: NightRef,
    first_bad: NightRef,
}

impl Detector<'_> {
    /// Returns the scenario's suspect, as it stands before any interleaved runs.
    pub fn suspect_in(&self, scenario: &ScenarioNights) -> Option<Suspect> {
        if scenario.newest.is_accepted() {
            return None;
        }
        let sightings = [
            self.against_base(scenario),
            self.in_history(scenario),
            self.as_creep(scenario),
            self.against_release(scenario),
        ];
        // Of equally grave sightings, the first in that list is the most exact about when the regression came.
        let gravity = |sighting: &Sighting| {
            (sighting.confidence.is_alarm(), sighting.is_large && !sighting.confidence.is_alarm())
        };
        let sighting = sightings.into_iter().flatten().rev().max_by_key(gravity)?;

        let setup = self.setup_change(scenario, &sighting.nights.last_good);
        let nothing_changed = setup.is_one_version && setup.is_known && setup.differences.is_empty();
        // A slower machine explains no failures or bad replies.
        let is_speed = !sighting.effects[0].metric().is_counted();
        let blames_environment = sighting.confidence.is_alarm() && nothing_changed && is_speed;
        Some(Suspect {
            base: sighting.nights.last_good,
            first_bad: sighting.nights.first_bad,
            night: scenario.newest.reference(),
            run: scenario.run().clone(),
            effects: sighting.effects,
            confidence: if blames_environment { Confidence::Environment } else { sighting.confidence },
            track: scenario.track.clone(),
            is_large: sighting.is_large,
            has_lasted: sighting.has_lasted,
            setup,
            trial: None,
        })
    }

    fn against_base(&self, scenario: &ScenarioNights) -> Option<Sighting> {
        self.in_comparison(scenario, self.against_bases?, scenario.base.as_ref()?)
    }

    fn against_release(&self, scenario: &ScenarioNights) -> Option<Sighting> {
        let release = scenario.earlier.iter().find(|night| night.key() == self.release.night_key)?;
        // Whoever accepted a later version, or has an alert since, knows that the release was faster.
        let was_accepted =
            scenario.earlier.iter().any(|night| night.date > release.date && night.is_accepted());
        let has_alert = self.earlier_alerts(scenario).any(|alert| alert.seen.date > release.date);
        if was_accepted || has_alert || !is_reliable(release, self.options) {
            return None;
        }
        self.in_comparison(scenario, self.release.diff.as_ref()?, release)
    }

    /// The scenario's alarms in a comparison with `base`, and the changes that came near to being one.
    fn in_comparison(&self, scenario: &ScenarioNights, diff: &Diff, base: &NightRuns) -> Option<Sighting> {
        let section = comparisons::section_of(diff, scenario)?;
        let mut changes = section.concerns();
        let total = changes.len();
        changes.retain(|change| !self.is_on_record(scenario, base, change));
        if changes.len() < total {
            // Small changes beside a recorded regression are taken to be part of it.
            changes.retain(|change| !is_small(change));
        }
        let worst = changes.iter().map(|change| change.verdict).max()?;

        // A false alarm against a lucky first night would stand for good, since no night after it passes.
        let mut alarms = changes.iter().filter(|change| change.verdict.is_alarm());
        let may_be_luck = section.evidence.noise.is_empty() && alarms.all(|change| is_small(change));
        let confidence = match worst {
            _ if may_be_luck => Confidence::Doubtful,
            Verdict::Regression => Confidence::BeyondNoise,
            Verdict::Suspected => Confidence::Suspected,
            _ => Confidence::Doubtful,
        };
        let effect = |change: &&Change| {
            let threshold = if change.metric.is_counted() { 1.0 } else { change.threshold };
            scenario.effect(&change.metric.name, change.base, change.candidate, threshold)
        };
        let large = changes
            .iter()
            .filter(|change| change.is_large_and_unsettled() || (change.decides && !is_small(change)));
        let large: Vec<_> = large.map(effect).collect();
        let has_lasted = large.iter().any(|effect| has_lasted(scenario, effect, &base.reference()));

        let mut effects: Vec<_> = changes.iter().map(effect).collect();
        let (nights, partial_nights) = self.locate(scenario, &effects[0], &base.reference());
        effects[0].is_creep = partial_nights > 1;
        Some(Sighting::new(effects, nights, confidence, !large.is_empty(), has_lasted))
    }

    /// Whether an alert since `base` records this change. That is so where the alert's nights cannot be a base, as
    /// when many of their requests failed.
    fn is_on_record(&self, scenario: &ScenarioNights, base: &NightRuns, change: &Change) -> bool {
        let covers = |effect: &Effect| {
            effect.metric == change.metric.name
                && effect.recovered_at.is_none()
                && !effect.is_exceeded_by(change.candidate)
        };
        self.earlier_alerts(scenario)
            .any(|alert| alert.seen.date > base.date && alert.effects_in(&scenario.track.id).any(covers))
    }

    /// The alerts of earlier nights whose regression the scenario still has.
    fn earlier_alerts(&self, scenario: &ScenarioNights) -> impl Iterator<Item = &Regression> {
        self.alerts.iter().filter(|alert| scenario.inherits(alert))
    }

    fn had_earlier_alert(&self, scenario: &ScenarioNights, night: &NightRuns) -> bool {
        self.earlier_alerts(scenario)
            .any(|alert| alert.was_present_on(&scenario.track.id, &night.key(), night.date))
    }

    /// The largest open change point that no earlier alert records, such as a step too small for one night to show.
    fn in_history(&self, scenario: &ScenarioNights) -> Option<Sighting> {
        let track = &scenario.track;
        let is_news = |change: &ChangePoint| match change.alert {
            Some(number) => self.alerts.iter().any(|alert| alert.number == number && scenario.opened(alert)),
            None => true,
        };
        let mut open: Vec<_> = track.changes().collect();
        open.retain(|(_, change)| {
            is_news(change) && state_of_change(change, self.alerts) == Some(State::Open)
        });
        open.sort_by(|a, b| b.1.percent().abs().total_cmp(&a.1.percent().abs()));
        let &(_, largest) = open.first()?;
        open.retain(|(_, change)| change.settled >= largest.previous && change.previous <= largest.settled);

        let effect = |(series, change): (&Series, &ChangePoint)| {
            let threshold = track.tolerance.percent_for(&series.metric, change.before);
            let effect = scenario.effect(&series.metric.name, change.before, change.after, threshold);
            Effect { is_creep: change.is_creep(), ..effect }
        };
        let effects = distinct_by(open.into_iter().map(effect), |effect| effect.metric.clone());
        let nights = Span {
            last_good: track.nights[largest.previous].reference(),
            first_bad: track.nights[largest.night].reference(),
        };
        let is_large = !effects[0].is_small();
        // A change point has lasted by definition.
        Some(Sighting::new(effects, nights, Confidence::Suspected, is_large, true))
    }

    fn as_creep(&self, scenario: &ScenarioNights) -> Option<Sighting> {
        let section = comparisons::section_of(self.against_bases?, scenario)?;
        let mut found = Vec::new();
        for change in section.changes.iter().filter(|change| change.decides && !change.metric.is_counted()) {
            if let Some(creep) = creep::find(scenario, &change.metric, self.alerts, self.options) {
                found.push(creep);
            }
        }
        found.sort_by(|a, b| b.effect.loss().total_cmp(&a.effect.loss()));
        let largest = found.first()?;

        let is_beyond_noise = found.iter().any(|creep| creep.is_beyond_noise);
        let confidence = if is_beyond_noise { Confidence::BeyondNoise } else { Confidence::Doubtful };
        let has_lasted = found.iter().any(|creep| has_lasted(scenario, &creep.effect, &creep.best_night));
        let (nights, partial_nights) = self.locate(scenario, &largest.effect, &largest.best_night);
        let effects = found.into_iter().map(|creep| Effect { is_creep: partial_nights > 0, ..creep.effect });
        Some(Sighting::new(effects.collect(), nights, confidence, true, has_lasted))
    }

    /// Finds the nights since `base` between which `effect` came, and counts those that had only a part of it.
    fn locate(&self, scenario: &ScenarioNights, effect: &Effect, base: &NightRef) -> (Span, usize) {
        let metric = effect.metric();
        let mut last_good = base.clone();
        // Each night after the last good one, with its share of the effect.
        let mut since = Vec::new();
        for night in scenario.earlier.iter().filter(|night| night.date > base.date && night.client_kept_up())
        {
            let Some(share) = night.figure(&metric).map(|value| effect.share_in(value)) else { continue };
            let did_not_pass = night.checked().is_some() && !night.has_passed();
            if share <= LITTLE_OF_IT && !did_not_pass && is_reliable(night, self.options) {
                last_good = night.reference();
                since.clear();
            } else if share < MOST_OF_IT && self.had_earlier_alert(scenario, night) {
                // What that night had is an earlier alert's, so this regression came later.
                since.clear();
            } else {
                since.push((night, share));
            }
        }
        let first_with_some = since.iter().rev().take_while(|(_, share)| *share > LITTLE_OF_IT).last();
        let first_bad = first_with_some.map_or(&scenario.newest, |(night, _)| night).reference();
        let is_partial =
            |(night, share): &&(&NightRuns, f64)| night.date >= first_bad.date && *share < MOST_OF_IT;
        let partial_nights = since.iter().filter(is_partial).count();
        (Span { last_good, first_bad }, partial_nights)
    }

    /// How the server of `last_good` differs from that of the scenario's newest night.
    fn setup_change(&self, scenario: &ScenarioNights, last_good: &NightRef) -> SetupChange {
        let Some(night) = scenario.earlier.iter().find(|night| night.key() == last_good.key) else {
            return SetupChange::default();
        };
        let version = version_identity(scenario.run());
        let is_one_version = version.is_some() && version_identity(&night.runs[0].run) == version;
        let Ok(diff) = comparisons::compare(&[(scenario, night)], night, self.options) else {
            return SetupChange { is_one_version, ..SetupChange::default() };
        };
        let is_known = [night, &scenario.newest]
            .iter()
            .all(|night| night.runs[0].run_with_snapshot().is_ok_and(|run| knows_its_process(&run)));
        SetupChange { is_known, is_one_version, differences: setup_differences(&diff) }
    }
}

impl Sighting {
    /// A doubt that has lasted is an alarm.
    fn new(
        effects: Vec<Effect>,
        nights: Span,
        confidence: Confidence,
        is_large: bool,
        has_lasted: bool,
    ) -> Self {
        let confidence = if has_lasted { confidence.max(Confidence::Suspected) } else { confidence };
        Self { effects, nights, confidence, is_large, has_lasted }
    }
}

/// Whether it is a speed that is worse by no more than twice its threshold.
fn is_small(change: &Change) -> bool {
    !change.metric.is_counted() && change.loss() <= 2.0 * change.threshold
}

/// A process may have no flags or variables, but one that could be read always has its CPUs.
fn knows_its_process(run: &Run) -> bool {
    run.server.snapshot.as_ref().is_some_and(|snapshot| snapshot.cpus.is_some())
}

/// The flags, variables and packages that differ between the sides of `diff`, the most suspicious first.
pub fn setup_differences(diff: &Diff) -> Vec<Cause> {
    let mut causes = Vec::new();
    for difference in diff.differences() {
        if let Some(kind @ (CauseKind::Flag | CauseKind::Variable | CauseKind::Package)) = difference.kind {
            let values = [difference.base.clone(), difference.candidate.clone()];
            causes.push(Cause::suspected(kind, &difference.key, values));
        }
    }
    causes
}
