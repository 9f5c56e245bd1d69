//! Which of the base's runs answer the same question as which of the candidate's.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use runs::{Amount, Kind, Mismatch, RunData, Scenario, with_testbed};

use super::SideId::{self, Base, Candidate};
use super::cautions::Caution;
use super::{Side, Sides};
use crate::text::{distinct, some_of};

/// A sweep may derive its rates from a measured capacity, so rates within this share of each other match.
const SAME_RATE_WITHIN: f64 = 0.01;
const EMULATED_AND_REAL: &str = "a run on an emulated GPU never compares with one that is not; measure both sides with \
                                 --emulate-gpu, or neither";

/// A scenario, and the server that it was put to if that matters.
type Question<'a> = (&'a Scenario, Option<&'a str>);
type Group<'a> = (Question<'a>, Vec<&'a RunData>);

/// The scenarios that both sides ran, each with its title and its runs.
pub fn by_scenario<'a>(
    sides: [&'a Side; 2],
    force: bool,
    cautions: &mut Vec<Caution>,
) -> Result<Vec<(String, Sides<'a>)>> {
    // Sides of one server each may well be two servers, and comparing them is the point.
    let several = |side: &&Side| distinct(side.runs.iter().map(|data| &data.run.server.testbed)).len() > 1;
    let by_testbed = sides.iter().any(several);
    // Two searches try other rates, so only their answers compare.
    let has_capacity = |side: &&Side| side.runs.iter().any(|data| data.run.scenario.kind == Kind::Capacity);
    let skips_trials = sides.iter().all(has_capacity);
    let runs = |side: &'a Side| {
        side.runs
            .iter()
            .filter(|data| !(skips_trials && data.run.purpose == runs::Purpose::CapacityTrial))
            .collect()
    };
    let [mut bases, mut candidates] = sides.map(|side| groups(runs(side), by_testbed));
    let (mut matches, mut unknown) = (Vec::new(), Vec::new());
    let mut matched = take_twins(&mut bases, &mut candidates);
    while let Some((base, candidate)) = next_match(&bases, &candidates, force) {
        matched.push((bases.remove(base), candidates.remove(candidate)));
    }
    for (((scenario, testbed), base), ((other, _), candidate)) in matched {
        ensure!(scenario.emulated_gpu.is_some() == other.emulated_gpu.is_some(), "{EMULATED_AND_REAL}");
        let gap = mismatch(scenario, other);
        cautions.extend(near_rates(scenario, other).map(|rates| Caution::NearRates { rates }));
        cautions.extend((!gap.conflicts.is_empty()).then_some(Caution::Forced { conflicts: gap.conflicts }));
        unknown.extend([gap.half_known, gap.unknown].concat());
        matches.push(((scenario, testbed), [base, candidate]));
    }
    let left = bases.iter().chain(&candidates).map(|group| group.0);
    let questions: Vec<_> = matches.iter().map(|matched| matched.0).chain(left).collect();
    let mut titles = Scenario::titles(&questions)
        .into_iter()
        .zip(&questions)
        .map(|(title, question)| with_testbed(&title, question.1));
    let matches: Vec<_> =
        matches.into_iter().zip(&mut titles).map(|((_, runs), title)| (title, runs)).collect();
    let unmatched = [&bases, &candidates].map(|groups| {
        titles.by_ref().take(groups.len()).map(|title| format!("[{title}]")).collect::<Vec<_>>()
    });
    if matches.is_empty() {
        bail!(
            "{} and {} have no scenario in common: {}",
            sides[Base].name,
            sides[Candidate].name,
            hint(&bases, &candidates, &unmatched)
        );
    }
    cautions.extend((!unknown.is_empty()).then(|| Caution::AssumedEqual { fields: distinct(unknown) }));
    let on_both_sides = unmatched.iter().all(|titles| !titles.is_empty());
    for (side, titles) in SideId::BOTH.into_iter().zip(unmatched).filter(|(_, titles)| !titles.is_empty()) {
        let name = sides[side].name.clone();
        cautions.push(Caution::UnmatchedScenarios {
            side: name,
            is_base: side == Base,
            titles,
            on_both_sides,
        });
    }
    Ok(matches)
}

fn groups(runs: Vec<&RunData>, by_testbed: bool) -> Vec<Group<'_>> {
    let questions: Vec<_> = runs
        .iter()
        .map(|data| (&data.run.scenario, data.run.server.testbed.as_deref().filter(|_| by_testbed)))
        .collect();
    let groups = Scenario::group(&questions).into_iter().map(|group| {
        let runs = group.members.iter().map(|&index| runs[index]).collect();
        ((group.scenario, questions[group.members[0]].1), runs)
    });
    groups.collect()
}

/// The two rates, if they differ by too little to matter.
fn near_rates(one: &Scenario, other: &Scenario) -> Option<[f64; 2]> {
    let (a, b) =
        one.request_rate.and_then(Amount::finite).zip(other.request_rate.and_then(Amount::finite))?;
    (a != b && (a - b).abs() <= SAME_RATE_WITHIN * a.min(b)).then_some([a, b])
}

fn mismatch(one: &Scenario, other: &Scenario) -> Mismatch {
    match near_rates(one, other) {
        Some(_) => one.mismatch(&Scenario { request_rate: one.request_rate, ..other.clone() }),
        None => one.mismatch(other),
    }
}

/// Takes out the groups that have an equal one on the other side. That is nearly all of them, which spares the slower
/// search for the nearest.
fn take_twins<'a>(
    bases: &mut Vec<Group<'a>>,
    candidates: &mut Vec<Group<'a>>,
) -> Vec<(Group<'a>, Group<'a>)> {
    let key = |group: &Group| format!("{:?}", group.0);
    let mut by_key: BTreeMap<_, _> =
        candidates.drain(..).enumerate().map(|placed| (key(&placed.1), placed)).collect();
    let mut twins = Vec::new();
    for base in std::mem::take(bases) {
        match by_key.remove(&key(&base)) {
            Some((_, candidate)) => twins.push((base, candidate)),
            None => bases.push(base),
        }
    }
    candidates.extend(by_key.into_values().collect::<BTreeMap<_, _>>().into_values());
    twins
}

/// Two groups that are each other's one nearest. A tie matches nothing, since any choice would be a guess.
fn next_match(bases: &[Group], candidates: &[Group], force: bool) -> Option<(usize, usize)> {
    let nearest = |(to, testbed): Question, among: &[Group]| {
        let questions = among.iter().map(|group| group.0).enumerate();
        let alike = questions.filter(|(_, other)| other.0.kind == to.kind && other.1 == testbed);
        let gaps =
            alike.map(|(place, other)| (mismatch(to, other.0), near_rates(to, other.0).is_some(), place));
        let mut ranked: Vec<_> = gaps
            .filter(|(gap, ..)| force || gap.conflicts.is_empty())
            .map(|(gap, is_near, place)| ((gap.conflicts.len(), gap.half_known.len(), is_near), place))
            .collect();
        ranked.sort_unstable();
        let (distance, place) = *ranked.first()?;
        ranked.get(1).is_none_or(|second| second.0 > distance).then_some(place)
    };
    bases.iter().enumerate().find_map(|(base, group)| {
        let candidate = nearest(group.0, candidates)?;
        (nearest(candidates[candidate].0, bases) == Some(base)).then_some((base, candidate))
    })
}

fn hint(bases: &[Group], candidates: &[Group], titles: &[Vec<String>; 2]) -> String {
    let is_emulated = |group: &Group| group.0.0.emulated_gpu.is_some();
    if bases.iter().all(|base| candidates.iter().all(|other| is_emulated(base) != is_emulated(other)))
        && !bases.is_empty()
        && !candidates.is_empty()
    {
        return EMULATED_AND_REAL.into();
    }
    match (bases, candidates) {
        ([((base, _), _)], [((candidate, _), _)]) if base.kind == candidate.kind => {
            let conflicts = base.mismatch(candidate).conflicts.join(", ");
            format!("they differ in {conflicts}; add --force to compare them anyway")
        }
        _ => format!(
            "one has {} and the other {}; name single runs, or add --force to match the nearest of one kind",
            some_of(&titles[Base], 3),
            some_of(&titles[Candidate], 3)
        ),
    }
}
