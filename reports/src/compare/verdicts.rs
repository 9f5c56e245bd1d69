//! Verdicts. A few metrics decide `unchanged`, and all gated metrics of all scenarios can raise an alarm.

use super::change::{Change, Test};
use super::counts::MIN_RISE_POINTS;
use super::doubt::Trust;
use super::evidence::Evidence;
use super::weights::{TESTS_SHARE, Weights, tested};
use super::{Section, Verdict};
use crate::stats::benjamini_hochberg;

/// Gives each change its interval, and each gated one its verdict. The error rate is split evenly among
/// `candidates`, and an interim check uses only the share `spent` of it.
pub fn all(sections: &mut [Section], candidates: usize, spent: f64) {
    let changes = || sections.iter().flat_map(|section| &section.changes);
    let deciding = changes().filter(|change| change.decides && !change.metric.is_counted()).count();
    for section in sections.iter_mut() {
        section.evidence.set_levels(spent, deciding.max(1) * candidates);
    }
    let [worse, better] =
        [|[worse, _]: [f64; 2]| worse, |[_, better]: [f64; 2]| better].map(|pick| corrected(sections, pick));
    let passes =
        |corrected: f64, evidence: &Evidence| corrected <= TESTS_SHARE * evidence.level / candidates as f64;
    let mut tests = worse.into_iter().zip(better);
    for Section { changes, evidence, .. } in sections {
        // Requests that fail are often the slow ones, and a broken reply is often a quick one.
        let replies_worsened = changes.iter().any(|change| match change.test {
            Test::Counts(counts) => change.gated && (counts.alarm.is_some() || counts.is_in_doubt()),
            _ => false,
        });
        for change in changes.iter_mut() {
            change.set_interval(evidence);
            if !change.gated {
                continue;
            }
            let test = change.p_values().and_then(|_| tests.next());
            let [worse, better] =
                test.map_or([true; 2], |(worse, better)| [worse, better].map(|p| passes(p, evidence)));
            change.verdict = match verdict(change, [worse, better], evidence) {
                Verdict::Improved if replies_worsened => Verdict::Inconclusive,
                // Neither the noise between runs nor a slow client explains failures or bad replies.
                alarm if alarm.is_alarm() && change.metric.is_counted() && evidence.trust < Trust::None => {
                    alarm
                }
                // Two pairs show no noise, but a huge regression needs no estimate of it.
                alarm if change.is_huge() && evidence.trust == Trust::Partial => alarm,
                verdict => evidence.trust.allows(verdict),
            };
            change.effect = effect(change, better);
        }
    }
}

/// The p-value of each gated change that has one, corrected for the others.
fn corrected(sections: &[Section], pick: fn([f64; 2]) -> f64) -> Vec<f64> {
    let weights = Weights::among(sections);
    let count = tested(sections).count() as f64;
    // The correction keeps its level if the p-values are divided by numbers whose mean is 1.
    let weighted = tested(sections).filter_map(|(section, change)| {
        Some(pick(change.p_values()?) / (count * weights.of(section, change)))
    });
    benjamini_hochberg(&Vec::from_iter(weighted))
}

/// `worse` and `better` say whether the corrected tests passed. They are true if there were none.
fn verdict(change: &Change, [worse, better]: [bool; 2], evidence: &Evidence) -> Verdict {
    let (loss, threshold) = (change.loss(), change.threshold);
    let [least, most] = change.loss_interval().unwrap_or([f64::NEG_INFINITY, f64::INFINITY]);
    let no_alarm = |is_clear: bool| {
        if is_clear && evidence.sees_noise_between_runs() {
            Verdict::Unchanged
        } else {
            Verdict::Inconclusive
        }
    };
    match change.test {
        _ if change.is_huge() => Verdict::Regression,
        Test::BetweenRuns { .. } if least > threshold || (worse && loss > threshold) => Verdict::Regression,
        Test::BetweenRuns { .. } if most < 0.0 && loss < -threshold => Verdict::Improved,
        Test::BetweenRuns { .. } => no_alarm(most < threshold),
        // These runs cannot carry a regression, so they cannot carry a gain either.
        Test::FewRuns { .. } if least > threshold || (worse && loss > 0.0 && change.stands_out()) => {
            Verdict::Suspected
        }
        Test::FewRuns { .. } => Verdict::Inconclusive,
        Test::Counts(counts) => match counts.rise() {
            rise if rise >= MIN_RISE_POINTS && worse => Verdict::Regression,
            rise if rise <= -MIN_RISE_POINTS && better && loss < 0.0 => Verdict::Improved,
            _ => counts.alarm.unwrap_or(no_alarm(!counts.is_in_doubt())),
        },
        Test::Leaks(leaks) => leaks.concern(threshold).unwrap_or(no_alarm(true)),
        Test::Stalls(stalls) => stalls.alarm.unwrap_or(no_alarm(stalls.stalled_runs == 0)),
    }
}

/// What a change's verdict means for the whole comparison.
fn effect(change: &Change, gain_is_sure: bool) -> Verdict {
    let shows_a_loss = match change.test {
        Test::Stalls(stalls) => stalls.stalled_runs > 1,
        _ => change.loss() > change.threshold && change.loss_interval().is_some_and(|[least, _]| least > 0.0),
    };
    match change.verdict {
        // Among a dozen metrics, one interval often lies below zero by chance.
        Verdict::Improved if !gain_is_sure => Verdict::Unchanged,
        Verdict::Inconclusive if !change.decides && !shows_a_loss => Verdict::Unchanged,
        verdict => verdict,
    }
}
