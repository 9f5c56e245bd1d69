//! Turns a lead into a finding, or drops it, by a comparison on fresh starts.

use anyhow::Result;
use reports::compare::hunt::{Hunt, Lead};
use reports::compare::{Diff, Gap, Judge, Options, Rule, Verdict};
use reports::text::in_mid_sentence;

use super::search::MAX_LEADS;
use super::trials::{Slowdown, metrics};
use crate::experiment::{Arm, Budget, Experiment};
use crate::search::explain;

/// The gate for one lead. It tests only the metric that the search saw, and shares its chance of error with the other
/// leads. A lead of failures or broken replies is tested on both.
pub fn gate_for(slowdown: Slowdown, options: &Options) -> Options {
    let metric = &metrics()[slowdown.metric];
    Options {
        gate_on: vec![metric.name.clone()],
        no_reply_check: options.no_reply_check || !metric.is_counted(),
        other_tries: MAX_LEADS - 1,
        ..options.clone()
    }
}

/// Compares the arms on the experiment's load. With `explains`, a regression is explained within a budget of its own.
pub fn compare(experiment: &mut Experiment, arms: &[Arm; 2], gate: &Options, explains: bool) -> Result<Diff> {
    let comparison = experiment.compare(arms, gate)?;
    if !explains || comparison.diff.verdict() != Verdict::Regression {
        return Ok(comparison.diff);
    }
    experiment.set_budget(Budget::UNLIMITED);
    Ok(explain::explain(experiment, arms, gate, comparison)?.diff)
}

/// Adds a lead to the findings of `hunt`, to its open leads or to its warnings, by the `diff` of its confirmation.
pub fn add(hunt: &mut Hunt, judge: &mut Judge, mut lead: Lead, diff: Option<Diff>) {
    let unconfirmed = Gap::new(Rule::NoLargeRegression, format!("a lead for {} is still open", lead.words));
    let Some(diff) = diff else {
        judge.add_gap(unconfirmed);
        hunt.unconfirmed.push(lead);
        return;
    };
    if let Some((change_percent, interval_percent)) = diff.size_of_loss() {
        lead.change_percent = change_percent;
        lead.interval_percent = interval_percent;
    }
    lead.headline = diff.headline();
    if let Some(explanation) = diff.explanation() {
        lead.causes.clone_from(&explanation.causes);
    }
    // The worst of many trials led here, so a suspicion is not enough to blame the candidate.
    if diff.verdict() == Verdict::Suspected {
        judge.add_gap(unconfirmed);
    } else {
        judge.add_comparison(&diff);
    }
    match diff.verdict() {
        Verdict::Regression => hunt.findings.push(lead),
        Verdict::Suspected | Verdict::Inconclusive => hunt.unconfirmed.push(lead),
        Verdict::Unchanged | Verdict::Improved => {
            let reason = in_mid_sentence(&lead.headline);
            hunt.warnings.push(format!("A lead for {} was ruled out: {reason}.", lead.words));
        }
    }
}
