//! How far each side's replies to the fixed probes agree with the base's.

use runs::{PoolingProbes, ReplyCheck, RunData};

use super::SideId::{Base, Candidate};
use super::{Sides, pairs};
use crate::stats::Share;

/// One side's agreement.
#[derive(Clone, Copy)]
pub struct Agreement {
    /// The words, embeddings or rankings that agreed, over all its checks.
    pub pooled: Share,
    /// How many checks those are. Each asks the same probes, so together they are no larger a sample than one.
    pub checks: usize,
}

/// The agreement of both sides in each check that they have: that of generated text, and that of the pooling APIs.
pub fn checks(sides: &Sides) -> Vec<[Agreement; 2]> {
    [text(sides), pooling(sides)].into_iter().flatten().collect()
}

/// The name of a pooling API whose probes the base did not answer, so that the candidate cannot be held against it.
pub fn unanswered_probe(sides: &Sides) -> Option<String> {
    let unanswered = reference(sides)?.iter().find(|(_, answer)| answer.check(None).positions == 0);
    unanswered.map(|(api, _)| api.clone())
}

/// Only the runs of one interleaved comparison share a reference text.
fn text(sides: &Sides) -> Option<[Agreement; 2]> {
    if !pairs::are_paired(sides) {
        return None;
    }
    let of_side = |side: &[&RunData]| {
        let checks = side.iter().filter_map(|data| data.run.reply_check).filter(|check| check.positions > 0);
        let shares: Vec<_> = checks.map(share).collect();
        if shares.is_empty() {
            return None;
        }
        Some(Agreement { pooled: Share::pooled(&shares), checks: shares.len() })
    };
    Some([of_side(&sides[Base])?, of_side(&sides[Candidate])?])
}

/// Every run stores its own answers, and a side is as good as its worst start.
fn pooling(sides: &Sides) -> Option<[Agreement; 2]> {
    let reference = reference(sides)?;
    let of_run = |probes: &PoolingProbes| {
        let shares: Vec<_> =
            reference.iter().map(|(api, answer)| share(answer.check(probes.get(api)))).collect();
        Share::pooled(&shares)
    };
    let of_side = |side: &[&RunData]| {
        let probed = side.iter().map(|data| &data.run.pooling_probes).filter(|probes| !probes.is_empty());
        let worst = probed.map(of_run).filter(|share| share.trials > 0).min_by_key(|share| share.events)?;
        Some(Agreement { pooled: worst, checks: 1 })
    };
    Some([of_side(&sides[Base])?, of_side(&sides[Candidate])?])
}

fn reference<'a>(sides: &Sides<'a>) -> Option<&'a PoolingProbes> {
    sides[Base].iter().map(|data| &data.run.pooling_probes).rfind(|probes| !probes.is_empty())
}

fn share(check: ReplyCheck) -> Share {
    Share { events: check.agreed.min(check.positions).into(), trials: check.positions.into() }
}
