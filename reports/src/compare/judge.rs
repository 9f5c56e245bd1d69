//! Verdicts. All gated metrics of all scenarios share one chance of a false alarm.

use super::SideId::{Base, Candidate};
use super::change::{Change, Test};
use super::evidence::{ERROR_RATE, Evidence, MIN_RUNS, Method, Trust};
use super::{Section, Verdict};
use crate::stats::holm;

/// The smallest rise in the failure rate that matters, in points, less a margin for floating point.
pub const FAILURE_POINTS: f64 = 1.0 - 1e-9;
/// Past this many runs a side, more runs are not the answer.
pub const MOST_RUNS: usize = 200;

/// Gives each gated change its verdict. The error rate is split evenly among `candidates`.
pub fn all(sections: &mut [Section], candidates: usize) {
    let level = ERROR_RATE / candidates as f64;
    let [worse, better] = [0, 1].map(|direction| corrected(sections, direction));
    let strictest_level = level / worse.len().max(1) as f64;
    let mut passed = worse.into_iter().zip(better).map(|(worse, better)| [worse <= level, better <= level]);
    for Section { changes, evidence, threshold_percent, .. } in sections {
        let threshold = *threshold_percent;
        // Requests that fail are often the slow ones, so losing them flatters the rest.
        let failures_rose =
            changes.iter().any(|change| change.is_failure_rate() && change.loss() >= FAILURE_POINTS);
        for change in changes.iter_mut().filter(|change| change.gated) {
            let passed = change.p_values().and_then(|_| passed.next());
            change.verdict = match evidence.trust.allows(verdict(change, passed, evidence, threshold)) {
                Verdict::Improved if failures_rose => Verdict::Inconclusive,
                verdict => verdict,
            };
            if change.verdict == Verdict::Inconclusive && evidence.trust <= Trust::Partial {
                change.more_runs = more_runs(change, evidence, threshold, strictest_level / evidence.looks());
            }
        }
    }
}

/// The p-value of each gated change that has one, corrected for the looks and for the others.
fn corrected(sections: &[Section], direction: usize) -> Vec<f64> {
    let p_values = sections.iter().flat_map(|section| {
        let gated = section.changes.iter().filter(|change| change.gated);
        gated.filter_map(move |change| Some(change.p_values()?[direction] * section.evidence.looks()))
    });
    holm(&p_values.collect::<Vec<_>>())
}

/// `passed` says whether the tests for a loss and for a gain passed, if there were any.
fn verdict(change: &Change, passed: Option<[bool; 2]>, evidence: &Evidence, threshold: f64) -> Verdict {
    let loss = change.loss();
    let (large, alarm, ruled_out) = match change.test {
        Test::BetweenRuns { .. } => {
            let within = |ends: [f64; 2]| ends.iter().all(|end| end * change.worse_sign() < threshold);
            (loss.abs() > threshold, Verdict::Regression, change.interval_percent.is_some_and(within))
        }
        Test::FewRuns { loss: noise, apart } => {
            let needed = if noise.is_some() { threshold } else { 2.0 * threshold };
            (apart && loss.abs() > needed, Verdict::Suspected, false)
        }
        Test::Failures(_) => {
            let ruled_out = loss < FAILURE_POINTS && evidence.sees_noise_between_runs();
            (loss.abs() >= FAILURE_POINTS, Verdict::Regression, ruled_out)
        }
    };
    match passed.unwrap_or([true, true]) {
        [true, _] if large && loss > 0.0 => alarm,
        [_, true] if large && loss < 0.0 => Verdict::Improved,
        _ if ruled_out => Verdict::Unchanged,
        _ => Verdict::Inconclusive,
    }
}

/// How many more runs a side would settle a change, if its size and the noise stayed as they are.
fn more_runs(change: &Change, evidence: &Evidence, threshold: f64, level: f64) -> Option<usize> {
    let runs = evidence.runs[Base].min(evidence.runs[Candidate]);
    // More runs on one night say nothing more of what differs between nights.
    if matches!(evidence.method, Method::History { .. }) {
        return None;
    }
    if !evidence.sees_noise_between_runs() {
        return Some(MIN_RUNS - runs);
    }
    let settles = |total: usize| match change.test {
        Test::BetweenRuns { loss, scale, runs } => {
            let loss = loss.with_more(total as f64 / runs as f64);
            let limit = change.worse_sign() * scale.of(1.0 + change.worse_sign() * threshold / 100.0);
            if loss.value > limit {
                loss.p_above(0.0) <= level
            } else {
                loss.negated().p_above(-limit) <= evidence.tail()
            }
        }
        Test::Failures(shares) => {
            let grown = |count: u64| count * total as u64 / runs as u64;
            let [base, candidate] = shares.map(|share| crate::stats::Share {
                events: grown(share.events),
                trials: grown(share.trials),
            });
            candidate.p_above(base) <= level
        }
        Test::FewRuns { .. } => true,
    };
    let totals: Vec<_> = (runs + 1..=MOST_RUNS).collect();
    totals.get(totals.partition_point(|&total| !settles(total))).map(|total| total - runs)
}
