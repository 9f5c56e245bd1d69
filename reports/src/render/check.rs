//! A night's check, for people and for programs.

use serde_json::{Value, json};

use super::blocks::{Block, Detail};
use super::document;
use super::links::Links;
use super::{alerts, data};
use crate::compare::Diff;
use crate::compare::SideId::Base;
use crate::nightly::alerts::{Confidence, Regression, State};
use crate::nightly::{Check, Standing, Suspect};
use crate::text::{count, distinct_by};

/// The verdict in one word, and the answer in a sentence.
pub fn answer(check: &Check) -> (String, String) {
    let label = &check.night.label;
    let doubt = check.suspects.iter().find(|suspect| !suspect.standing.is_alarm());
    let acknowledged: Vec<_> = check
        .alerts
        .iter()
        .filter(|alert| alert.state() == State::Acknowledged)
        .map(Regression::id)
        .collect();
    let (word, sentence) = match (check.open_alert(), doubt, &check.against_base) {
        (Some(alert), ..) => (verdict(check).into(), blame(check, alert)),
        _ if !check.failures.is_empty() => {
            ("failed".into(), format!("{label} had {}", count(check.failures.len(), "failure")))
        }
        _ if !check.gaps.is_empty() => {
            ("incomplete".into(), format!("{label} was not fully judged: {}", check.gaps[0]))
        }
        (_, Some(Suspect { standing: Standing::Doubtful, base, loss, .. }), _) => (
            "inconclusive".into(),
            format!("{label} may be slower than {}, but it could be noise. {loss}", base.label),
        ),
        (_, Some(Suspect { standing: Standing::Environment, loss, .. }), _) => {
            ("environment".into(), format!("the version is still {label}, so something else changed. {loss}"))
        }
        (_, Some(Suspect { base, .. }), _) => (
            "cleared".into(),
            format!("{label} looked slower than {}, but run side by side it is not", base.label),
        ),
        _ if !acknowledged.is_empty() => (
            "acknowledged".into(),
            format!("{label} has no new loss; not mended yet: {}", acknowledged.join(", ")),
        ),
        _ if check.is_accepted()
            || check
                .alerts
                .iter()
                .any(|alert| alert.seen == check.night && alert.state() == State::Accepted) =>
        {
            ("accepted".into(), format!("later nights are held to the speed of {label}"))
        }
        (_, _, Some(diff)) => {
            (diff.verdict().to_string(), format!("{label} against {}: {}", base_of(diff), diff.headline()))
        }
        _ => ("baseline".into(), format!("{label} has no earlier night to be compared with")),
    };
    let unmarked = is_simulated(check) && !sentence.contains("[simulated]");
    (word.to_uppercase(), if unmarked { sentence + " [simulated]" } else { sentence })
}

fn is_simulated(check: &Check) -> bool {
    check.runs.iter().any(|one| one.run.server.is_simulated())
}

fn base_of(diff: &Diff) -> &str {
    &diff.comparisons[0].names[Base]
}

fn open(check: &Check) -> impl Iterator<Item = &Regression> {
    check.alerts.iter().filter(|alert| alert.state() == State::Open)
}

fn verdict(check: &Check) -> &'static str {
    let is_shown =
        open(check).any(|alert| matches!(alert.confidence, Confidence::Confirmed | Confidence::BeyondNoise));
    if is_shown { "regression" } else { "suspected" }
}

/// A night holds many commits, so only a search can name one.
fn blame(check: &Check, alert: &Regression) -> String {
    let range = || format!("after {} and by {}", alert.last_good.label, alert.first_bad.label);
    let place = alert.commit().map_or_else(range, |commit| format!("from {commit}"));
    let others = open(check)
        .count()
        .checked_sub(2)
        .map_or(String::new(), |more| format!("; and {}", count(more + 1, "older alert")));
    format!("{} {}, {place}{others}", alert.id(), alert.headline())
}

/// The alerts that are unresolved or that tonight changed, with the newest of the open ones first.
fn news(check: &Check) -> Vec<&Regression> {
    let was_tonight = |alert: &Regression| {
        alert.last_event().night.as_ref().is_some_and(|night| night.key == check.night.key)
    };
    let mut shown: Vec<_> =
        check.alerts.iter().rev().filter(|alert| alert.is_unresolved() || was_tonight(alert)).collect();
    shown.sort_by_key(|alert| (alert.state() != State::Open, !alert.is_unresolved()));
    shown
}

/// What is new, what is still open and what has recovered.
pub fn cards(check: &Check, links: &Links) -> Vec<Block> {
    let nights = check.history.nights();
    let card = |alert: &Regression| {
        let is_new = alert.seen.key == check.night.key && alert.state() == State::Open;
        let mut card = alerts::card(
            alert,
            &if is_new { "new".into() } else { alert.state().to_string() },
            alert.last_event(),
            links,
        );
        let lasted = nights.iter().filter(|night| night.date >= alert.first_bad.date).count();
        if alert.is_unresolved() && lasted > 1 {
            card.title += &format!(", for {}", count(lasted, "night"));
        }
        Block::Card(card)
    };
    news(check).into_iter().map(card).collect()
}

/// What else a reader must know, in a few lines.
pub fn remarks(check: &Check) -> Option<Block> {
    let case = |suspect: &Suspect| {
        let trial = suspect
            .trial
            .as_ref()
            .map(|trial| (trial.comparisons[0].sections[0].evidence.size(), trial.headline()));
        let outcome = match (suspect.standing, trial) {
            (Standing::Confirmed, Some((size, found))) => format!("Confirmed by {size}: {found}"),
            (Standing::Cleared, Some((size, found))) => format!("Cleared by {size}: {found}"),
            (_, Some((size, found))) => format!("Not settled by {size}: {found}"),
            (Standing::Environment, _) => "The version and its settings are the same on both sides".into(),
            _ => "Not tested side by side".into(),
        };
        format!("Against {}: {}. {outcome}.", suspect.base.label, suspect.loss)
    };
    let advice = check.open_alert().map(|alert| {
        let id = alert.id();
        format!("To own the loss, run report acknowledge {id} --reason TEXT. If it is meant, run report accept {id} --reason TEXT.")
    });
    let new_start = check.gaps.iter().any(|gap| gap.can_be_accepted()).then(|| {
        format!(
            "If the change is meant, run report accept {}, and later nights start from it.",
            check.night.label
        )
    });
    let gaps = check.gaps.iter().map(|gap| format!("Not judged: {gap}."));
    let lines = check.failures.iter().cloned().chain(gaps).chain(check.suspects.iter().map(case));
    let lines: Vec<_> = lines.chain(check.remarks.clone()).chain(advice).chain(new_start).collect();
    (!lines.is_empty()).then_some(Block::List(lines))
}

pub fn of(check: &Check, detail: Detail, links: &Links) -> Vec<Block> {
    let (word, sentence) = answer(check);
    let mut blocks = vec![Block::Answer(word, sentence)];
    blocks.extend(cards(check, links).into_iter().chain(remarks(check)));
    if let Some(diff) = check.last_good() {
        blocks.push(Block::Title(format!("Against the last good night, {}", base_of(diff))));
        blocks.extend(document::of(diff, detail));
    }
    let since_alerts = check.against_base.as_ref().filter(|_| check.before_alerts.is_some());
    for (what, diff) in
        [("the level that the alerts left", since_alerts), ("the last release", check.release.as_ref())]
    {
        let fold = |diff| {
            Block::Folded(
                format!("Against {what}, {}: {}", base_of(diff), diff.verdict()),
                document::of(diff, detail),
            )
        };
        blocks.extend(diff.map(fold));
    }
    blocks
}

pub fn json(check: &Check) -> Value {
    let new = check.suspects.iter().map(|suspect| {
        json!({
            "scenario": suspect.track.title,
            "base": suspect.base.label,
            "first_bad": suspect.first_bad.label,
            "metrics": suspect.metrics(),
            "standing": suspect.standing,
            "trial": suspect.trial.as_ref().map(data::json),
        })
    });
    let known = open(check)
        .filter(|alert| alert.seen.key != check.night.key)
        .flat_map(|alert| known_suspects(check, alert));
    let (word, headline) = answer(check);
    json!({
        "outcome": word.to_lowercase(),
        "headline": headline,
        "label": check.night.label,
        "date": check.night.date,
        "first_bad": check.open_alert().map(|alert| &alert.first_bad.label),
        "simulated": is_simulated(check),
        "alerts": news(check).into_iter().map(alerts::json).collect::<Vec<_>>(),
        "failures": check.failures,
        "not_compared": check.gaps.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "suspects": new.chain(known).collect::<Vec<_>>(),
        "last_good": check.last_good().map(data::json),
        "release": check.release.as_ref().map(data::json),
        "warnings": check.remarks,
    })
}

/// An entry of `suspects` for each scenario of an alert from an earlier night.
fn known_suspects(check: &Check, alert: &Regression) -> Vec<Value> {
    let entry = |track: &String| {
        let metrics =
            alert.effects.iter().filter(|effect| effect.track == *track).map(|effect| &effect.metric);
        json!({
            "scenario": check.history.track(track).map(|track| &track.title),
            "base": alert.last_good.label,
            "first_bad": alert.first_bad.label,
            "metrics": metrics.collect::<Vec<_>>(),
            "standing": match alert.confidence {
                Confidence::Confirmed => Standing::Confirmed,
                Confidence::Unsettled => Standing::Unsettled,
                Confidence::Suspected | Confidence::BeyondNoise => Standing::Untested,
            },
            "trial": null,
        })
    };
    distinct_by(alert.effects.iter().map(|effect| &effect.track), |&track| track)
        .into_iter()
        .map(entry)
        .collect()
}
