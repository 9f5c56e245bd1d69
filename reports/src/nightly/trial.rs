//! Weighs the interleaved runs that `loadgen suite --confirm` made for a suspect.

use runs::{Cut, StoredRun, legacy};

use super::detection::setup_differences;
use super::regression::Confidence;
use super::suspect::{Suspect, trial_labels};
use crate::compare::{Diff, Options, Side, SideId, Verdict};

/// Returns the suspect with its trial among `stored`, and with the confidence that the trial leaves.
pub fn weigh(suspect: Suspect, stored: &[StoredRun], options: &Options) -> Suspect {
    // A suspect that was never tried, or whose first pair never ended, has nothing to compare.
    let sides = SideId::BOTH.map(|side| read_side(&suspect, side, stored));
    let Ok(trial) = Diff::between(&sides, &suspect.trial_options(options)) else { return suspect };
    Suspect { confidence: confidence_after(&suspect, &trial), trial: Some(trial), ..suspect }
}

fn read_side(suspect: &Suspect, side: SideId, stored: &[StoredRun]) -> Side {
    let metrics = suspect.metrics();
    let mut in_table_order: Vec<_> = suspect.track.series.iter().map(|series| &series.metric.name).collect();
    in_table_order.retain(|name| metrics.contains(name));
    let old_labels = trial_labels(&legacy::trial_id(&suspect.run.id, &suspect.base.label, &in_table_order));
    let labels = suspect.trial_labels();

    let is_of_side = |stored: &&StoredRun| {
        // Without the runs in which a server went down, the rest could clear it.
        let shows_crash = stored.run.cut_short == Some(Cut::ServerLost) && stored.notes.excluded.is_none();
        let has_label = stored.run.label == labels[side] || stored.run.label == old_labels[side];
        has_label && (stored.flaw().is_none() || shows_crash)
    };
    let names = [&suspect.base.label, &suspect.night.label];
    Side::read(names[side].clone(), stored.iter().filter(is_of_side))
}

fn confidence_after(suspect: &Suspect, trial: &Diff) -> Confidence {
    let verdict = trial.verdict();
    if verdict == Verdict::Regression {
        return Confidence::Confirmed;
    }
    let versions_are_alike = verdict <= Verdict::Improved && trial.decision().passes();
    if !versions_are_alike || !could_show_regression(suspect, trial) {
        let stays_in_doubt = suspect.confidence == Confidence::Doubtful && !verdict.is_alarm();
        return if stays_in_doubt { Confidence::Doubtful } else { Confidence::Unsettled };
    }
    // The version is innocent, but users still have a slower server if the nights stay slow.
    match (suspect.has_lasted, suspect.setup.is_known) {
        (false, _) => Confidence::RuledOut,
        (true, true) => Confidence::Environment,
        (true, false) => Confidence::Unsettled,
    }
}

/// A trial starts both versions in today's environment, so a variable that changed between the nights is the same on
/// both its sides. Such a trial tells nothing, unless the regression is gone from tonight's version too.
fn could_show_regression(suspect: &Suspect, trial: &Diff) -> bool {
    let in_trial = setup_differences(trial);
    let has_every_difference =
        suspect.setup.differences.iter().all(|changed| {
            in_trial.iter().any(|tried| tried.kind == changed.kind && tried.name == changed.name)
        });

    let effect = &suspect.effects[0];
    let metric = effect.metric();
    let limit = metric.cost(effect.before) * (1.0 + effect.threshold_percent / 100.0);
    let mut changes = trial.comparisons.iter().flat_map(|comparison| comparison.changes());
    let is_gone =
        changes.any(|(_, change)| change.metric == metric && metric.cost(change.candidate) <= limit);
    has_every_difference || is_gone
}
