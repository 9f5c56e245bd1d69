//! Chooses the runs of a scenario that belong to one comparison, since a label can be used again and again.

use runs::RunData;

use super::SideId::{Base, Candidate};
use super::cautions::Caution;
use super::{Sides, all_runs};
use crate::server_config;

/// Keeps the newest comparison: the pairs of the newest series in step, or the plain runs that came after it.
pub fn keep_newest(sides: &mut Sides) -> Vec<Caution> {
    let mut cautions = Vec::from_iter(keep_newest_settings(sides));
    let all = pairs(sides);
    let Some(&(newest, _)) = all.iter().max_by_key(|(base, _)| base.run.started_at) else { return cautions };
    let (base, candidate): (Vec<_>, Vec<_>) =
        all.into_iter().filter(|(base, _)| series(base) == series(newest)).unzip();
    let ended = base.iter().chain(&candidate).map(|data| data.run.started_at).max();
    let later = sides.clone().map(|mut side| {
        side.retain(|data| data.run.pair.is_none() && Some(data.run.started_at) > ended);
        side
    });
    let (before, is_superseded) = (all_runs(sides).count(), later.iter().any(|side| !side.is_empty()));
    *sides = [base, candidate];
    for (side, later) in sides.iter_mut().zip(later).filter(|(_, later)| !later.is_empty()) {
        *side = later;
    }
    let runs = before - all_runs(sides).count();
    let left_out = if is_superseded { Caution::OlderRuns { runs } } else { Caution::OutsidePairs { runs } };
    cautions.extend((runs > 0).then_some(left_out));
    cautions
}

/// Whether the sides are interleaved pairs, in step.
pub fn are_paired(sides: &Sides) -> bool {
    let (base, candidate) = (&sides[Base], &sides[Candidate]);
    base.len() == candidate.len() && base.iter().zip(candidate).all(|(a, b)| are_partners(a, b))
}

/// Runs with no `--label` share the server's version as one, whatever its flags were.
fn keep_newest_settings(sides: &mut Sides) -> Option<Caution> {
    let before = all_runs(sides).count();
    for side in sides.iter_mut() {
        let settings = |data: &RunData| server_config::of_unlabelled(&data.run);
        if let Some(newest) = side.last().and_then(|data| settings(data)) {
            side.retain(|data| settings(data).is_none_or(|own| own == newest));
        }
    }
    let runs = before - all_runs(sides).count();
    (runs > 0).then_some(Caution::OtherSettings { runs })
}

fn pairs<'a>([base, candidate]: &Sides<'a>) -> Vec<(&'a RunData, &'a RunData)> {
    let with_partner =
        |&data: &&'a RunData| Some((data, *candidate.iter().find(|other| are_partners(data, other))?));
    base.iter().filter(|data| data.run.pair.is_some()).filter_map(with_partner).collect()
}

fn are_partners(base: &RunData, candidate: &RunData) -> bool {
    let repeat = |data: &RunData| data.run.dear_start.as_ref().map(|start| start.repeat);
    base.run.pair.is_some()
        && base.run.pair == candidate.run.pair
        && repeat(base) == repeat(candidate)
        && base.run.id != candidate.run.id
}

fn series(data: &RunData) -> Option<&str> {
    Some(&data.run.pair.as_ref()?.series)
}
