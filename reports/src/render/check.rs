//! A night's check, for people. What it says of a regression comes from that regression's record alone.

use super::blocks::{Block, Detail};
use super::links::Links;
use super::{alerts, document};
use crate::compare::Diff;
use crate::compare::SideId::Base;
use crate::nightly::{Check, Confidence, NightGap, Regression, State, Suspect};
use crate::text::{count, distinct};

/// The first line of a check.
pub struct Answer {
    /// The outcome in one word.
    pub word: String,
    pub sentence: String,
}

pub fn answer(check: &Check) -> Answer {
    let (word, mut sentence) = outcome(check);
    let mark = simulated(check).mark();
    if !sentence.contains(&mark) {
        sentence += &mark;
    }
    Answer { word: word.to_uppercase(), sentence }
}

/// The gravest thing that the check found, in a word and in a sentence.
fn outcome(check: &Check) -> (String, String) {
    let label = &check.night.label;
    if let Some(newest) = check.open_alerts().next() {
        return (word_for_open_alerts(check).into(), open_alerts_in_words(check, newest));
    }
    if !check.failures.is_empty() {
        return ("failed".into(), format!("{label} had {}", count(check.failures.len(), "failure")));
    }
    if let Some(NightGap { gap, .. }) = check.gaps.first() {
        return ("incomplete".into(), format!("{label} was not fully judged: {gap}"));
    }
    if let Some(suspect) = without_alert(check).next() {
        let base = &suspect.base.label;
        if suspect.confidence == Confidence::RuledOut {
            return (
                "cleared".into(),
                format!("{label} looked slower than {base}, but run side by side it is not"),
            );
        }
        let consequence = if suspect.cannot_be_told() { ", and does not pass" } else { "" };
        let sentence =
            format!("{label} may be slower than {base}{consequence}. {}", suspect_in_words(suspect));
        return ("inconclusive".into(), sentence);
    }
    let acknowledged = check.alerts.iter().filter(|alert| alert.state() == State::Acknowledged);
    let ids: Vec<_> = acknowledged.map(Regression::id).collect();
    if !ids.is_empty() {
        return (
            "acknowledged".into(),
            format!("{label} has no new regression; not fixed yet: {}", ids.join(", ")),
        );
    }
    let was_accepted_tonight =
        |alert: &Regression| check.judged(&alert.seen) && alert.state() == State::Accepted;
    if check.is_accepted() || check.alerts.iter().any(was_accepted_tonight) {
        return ("accepted".into(), format!("later nights are held to the speed of {label}"));
    }
    match check.since_alerts.as_ref().or(check.last_good.as_ref()) {
        Some(diff) if diff.verdict().is_alarm() => {
            ("accepted".into(), format!("{label} has no regression but those that were accepted"))
        }
        Some(diff) => {
            (diff.verdict().to_string(), format!("{label} against {}: {}", base_name(diff), diff.headline()))
        }
        None => ("baseline".into(), format!("{label} has no earlier night to be compared with")),
    }
}

pub fn simulated(check: &Check) -> runs::Simulated {
    runs::Simulated::of(check.runs.iter().map(|stored| &stored.run))
}

fn base_name(diff: &Diff) -> &str {
    &diff.comparisons[0].names[Base]
}

/// The suspects that are in doubt or were ruled out. An alert speaks for each of the others.
fn without_alert(check: &Check) -> impl Iterator<Item = &Suspect> {
    check.suspects.iter().filter(|suspect| !suspect.confidence.is_alarm())
}

fn word_for_open_alerts(check: &Check) -> &'static str {
    let confidences: Vec<_> = check.open_alerts().map(|alert| alert.confidence).collect();
    if confidences.contains(&Confidence::Confirmed) || confidences.contains(&Confidence::BeyondNoise) {
        "regression"
    } else if confidences.iter().all(|&confidence| confidence == Confidence::Environment) {
        "environment"
    } else {
        "suspected"
    }
}

fn open_alerts_in_words(check: &Check, newest: &Regression) -> String {
    // A night holds many commits, so only a search can name one.
    let origin = match newest.commit() {
        Some(commit) => format!("from {commit}"),
        None => alerts::between_nights(newest),
    };
    let mut sentence = format!("{} {}, {origin}", newest.id(), newest.headline());
    let older = check.open_alerts().count() - 1;
    if older > 0 {
        sentence += &format!("; and {}", count(older, "older alert"));
    }
    sentence
}

fn suspect_in_words(suspect: &Suspect) -> String {
    format!("[{}] has {}. {}", suspect.track.name, suspect.effects[0], suspect.confidence)
}

/// The alerts that are unresolved or that tonight changed, with the newest of the open ones first.
pub fn news(check: &Check) -> Vec<&Regression> {
    let changed_tonight =
        |alert: &Regression| alert.last_event().night.as_ref().is_some_and(|night| check.judged(night));
    let mut shown: Vec<_> =
        check.alerts.iter().rev().filter(|alert| alert.is_unresolved() || changed_tonight(alert)).collect();
    shown.sort_by_key(|alert| (alert.state() != State::Open, !alert.is_unresolved()));
    shown
}

/// What is new, what is still open and what has recovered.
pub fn cards(check: &Check, links: &Links) -> Vec<Block> {
    let nights = check.history.nights();
    let mut cards = Vec::new();
    for alert in news(check) {
        let is_new = check.judged(&alert.seen) && alert.state() == State::Open;
        let word = if is_new { "new".into() } else { alert.state().to_string() };
        let mut card = alerts::card(alert, &word, alert.last_event(), links);
        let lasted = nights.iter().filter(|night| night.date >= alert.first_bad.date).count();
        if alert.is_unresolved() && lasted > 1 {
            card.title += &format!(", for {}", count(lasted, "night"));
        }
        cards.push(Block::Card(card));
    }
    cards
}

/// What else a reader must know, in a few lines.
pub fn remarks(check: &Check, links: &Links) -> Option<Block> {
    let mut lines = check.failures.clone();
    lines.extend(distinct(check.gaps.iter().map(|night_gap| format!("Not judged: {}.", night_gap.gap))));
    for suspect in without_alert(check) {
        lines.push(format!("Against {}: {}.", suspect.base.label, suspect_in_words(suspect)));
    }
    lines.extend(check.remarks.iter().cloned());

    if let Some(id) = check.open_alerts().next().map(Regression::id) {
        lines.push(format!(
            "To own the regression, {}. If it is intended, {}.",
            links.caller.how_to("acknowledge", &id),
            links.caller.how_to("accept", &id)
        ));
    }
    let undecided: Vec<_> = check.suspects.iter().filter(|suspect| suspect.cannot_be_told()).collect();
    if undecided.iter().any(|suspect| suspect.needs_trial()) {
        lines.push("To settle it, run loadgen suite FILE --confirm, which interleaves both versions.".into());
    } else if !undecided.is_empty() {
        lines.push("Both nights ran one version. To settle it, run the suite again.".into());
    }
    if check.gaps.iter().any(|night_gap| night_gap.can_be_accepted) {
        let accept = links.caller.how_to("accept", &check.night.label);
        lines.push(format!("If the change is intended, {accept}. Later nights then start from it."));
    }
    if lines.is_empty() { None } else { Some(Block::List(lines)) }
}

pub fn blocks(check: &Check, detail: Detail, links: &Links) -> Vec<Block> {
    let Answer { word, sentence } = answer(check);
    let mut blocks = vec![Block::Answer(word, sentence)];
    blocks.extend(check.staleness().map(Block::Paragraph));
    blocks.extend(cards(check, links));
    if let Some(remarks) = remarks(check, links) {
        blocks.push(remarks);
    }
    if let Some(diff) = &check.last_good {
        blocks.push(Block::Title(format!("Against the last good night, {}", base_name(diff))));
        if check.open_alerts().any(|alert| alert.confidence == Confidence::Confirmed) {
            let scope = "These figures are from the two nights' own runs, without the interleaved runs that confirmed the alert.";
            blocks.push(Block::Paragraph(scope.into()));
        }
        blocks.extend(document::figures(diff, detail));
    }

    let folded = |title: String, diff: &Diff| Block::Folded(title, document::figures(diff, detail));
    for suspect in &check.suspects {
        if let Some(trial) = &suspect.trial {
            blocks.push(folded(format!("The interleaved runs of [{}]", suspect.track.name), trial));
        }
    }
    if let Some(diff) = &check.since_alerts {
        let title = format!(
            "Against {}, which already had the known regressions: {}",
            base_name(diff),
            diff.verdict()
        );
        blocks.push(folded(title, diff));
    }
    if let Some(diff) = &check.release {
        blocks
            .push(folded(format!("Against the last release, {}: {}", base_name(diff), diff.verdict()), diff));
    }
    blocks
}
