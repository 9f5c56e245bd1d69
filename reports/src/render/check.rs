//! A night's check, for people and for programs.

use serde_json::{Value, json};

use super::data;
use super::document::{self, Block, Detail};
use crate::check::{Check, Standing, Suspect};
use crate::compare::SideId::Base;
use crate::text::count;

/// The verdict in one word, and the answer in a sentence.
pub fn answer(check: &Check) -> (String, String) {
    let label = &check.label;
    let (word, sentence) = match (check.culprit(), check.suspects.first(), &check.last_good) {
        (Some(culprit), ..) => (culprit.verdict.to_string(), blame(culprit, label)),
        _ if !check.failures.is_empty() => {
            ("failed".into(), format!("the suite on {label} had {}", count(check.failures.len(), "failure")))
        }
        _ if !check.gaps.is_empty() => {
            ("incomplete".into(), format!("{label} was not fully judged: {}", check.gaps[0]))
        }
        (_, Some(Suspect { standing: Standing::Doubtful, base, loss, .. }), _) => (
            "inconclusive".into(),
            format!("{label} may be slower than {base}, but it could be noise. {loss}"),
        ),
        (_, Some(Suspect { standing: Standing::Environment, loss, .. }), _) => {
            ("environment".into(), format!("the version is still {label}, so something else changed. {loss}"))
        }
        (_, Some(Suspect { base, .. }), _) => {
            ("cleared".into(), format!("{label} looked slower than {base}, but run side by side it is not"))
        }
        _ if check.runs.iter().any(|one| one.notes.accepted.is_some()) => {
            ("accepted".into(), format!("later nights are held to the speed of {label}"))
        }
        (_, _, Some(diff)) => {
            let base = &diff.comparisons[0].names[Base];
            (diff.verdict().to_string(), format!("{label} against {base}: {}", diff.headline()))
        }
        _ => ("baseline".into(), format!("{label} has no earlier night to be compared with")),
    };
    let unmarked = is_simulated(check) && !sentence.ends_with("[simulated]");
    (word.to_uppercase(), if unmarked { sentence + " [simulated]" } else { sentence })
}

fn is_simulated(check: &Check) -> bool {
    check.runs.iter().any(|one| one.run.server.is_simulated())
}

fn blame(Suspect { base, first_bad, loss, .. }: &Suspect, tonight: &str) -> String {
    let lasts = if first_bad == tonight { String::new() } else { format!(", and {tonight} still is") };
    format!("{first_bad} was the first to be slower than {base}{lasts}. {loss}")
}

/// The answer, and what lies behind it in a few lines.
pub fn summary(check: &Check) -> Vec<Block> {
    let (word, sentence) = answer(check);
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
        format!("Against {}: {}. {outcome}.", suspect.base, suspect.loss)
    };
    let advice = check.culprit().map(|_| {
        format!("If the loss is meant, accept {} with report accept or nightly.sh accept.", check.label)
    });
    let new_start = check.gaps.iter().any(|gap| gap.can_be_accepted()).then(|| {
        format!("If the change is meant, accept {} with report accept or nightly.sh accept, and later nights start from it.", check.label)
    });
    let advice = advice.or(new_start);
    let gaps = check.gaps.iter().map(|gap| format!("Not judged: {gap}."));
    let lines = check.failures.iter().cloned().chain(gaps).chain(check.suspects.iter().map(case));
    let lines: Vec<_> = lines.chain(check.remarks.clone()).chain(advice).collect();
    [Block::Answer(word, sentence)]
        .into_iter()
        .chain((!lines.is_empty()).then_some(Block::List(lines)))
        .collect()
}

pub fn of(check: &Check, detail: Detail) -> Vec<Block> {
    let mut blocks = summary(check);
    if let Some(diff) = &check.last_good {
        let title = format!("Against the last good night, {}", diff.comparisons[0].names[Base]);
        blocks.push(Block::Title(title));
        blocks.extend(document::of(diff, detail));
    }
    if let Some(diff) = &check.release {
        let title =
            format!("Against the last release, {}: {}", diff.comparisons[0].names[Base], diff.verdict());
        blocks.push(Block::Folded(title, document::of(diff, detail)));
    }
    blocks
}

pub fn json(check: &Check) -> Value {
    let suspect = |suspect: &Suspect| {
        json!({
            "scenario": suspect.track.title,
            "base": suspect.base,
            "first_bad": suspect.first_bad,
            "metrics": suspect.metrics,
            "standing": suspect.standing,
            "trial": suspect.trial.as_ref().map(data::json),
        })
    };
    let (word, headline) = answer(check);
    json!({
        "outcome": word.to_lowercase(),
        "headline": headline,
        "label": check.label,
        "date": check.date,
        "first_bad": check.culprit().map(|culprit| &culprit.first_bad),
        "simulated": is_simulated(check),
        "failures": check.failures,
        "not_compared": check.gaps.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "suspects": check.suspects.iter().map(suspect).collect::<Vec<_>>(),
        "last_good": check.last_good.as_ref().map(data::json),
        "release": check.release.as_ref().map(data::json),
        "warnings": check.remarks,
    })
}
