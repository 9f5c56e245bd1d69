//! Which of the base's runs answer the same question as which of the candidate's.

use anyhow::{Result, bail};
use runs::Scenario;

use super::{Observation, Side, Sides};
use crate::text::{distinct, some_of};

/// A scenario, and the server that it was put to if that matters.
type Question<'a> = (&'a Scenario, Option<&'a str>);
type Group<'a> = (Question<'a>, Vec<&'a Observation>);

/// How two scenarios of one kind differ.
#[derive(Default)]
struct Gap {
    /// Fields that both know, in words.
    conflicts: Vec<String>,
    /// Fields that only one knows.
    half_known: Vec<&'static str>,
    /// Fields that neither knows.
    unknown: Vec<&'static str>,
}

/// The scenarios that both sides ran, each with its title and its runs.
pub fn by_scenario<'a>(
    sides: [&'a Side; 2],
    force: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<(String, Sides<'a>)>> {
    // Sides of one server each may well be two servers, and comparing them is the point.
    let several = |side: &&Side| distinct(side.runs.iter().map(|seen| &seen.run.server.testbed)).len() > 1;
    let by_testbed = sides.iter().any(several);
    let [mut bases, mut candidates] = sides.map(|side| groups(side, by_testbed));
    let (mut matches, mut unknown) = (Vec::new(), Vec::new());
    while let Some((base, candidate)) = next_match(&bases, &candidates, force) {
        let (((scenario, testbed), base), ((other, _), candidate)) =
            (bases.remove(base), candidates.remove(candidate));
        let gap = Gap::between(scenario, other);
        if !gap.conflicts.is_empty() {
            warnings
                .push(format!("Compared by force, though the sides differ in {}.", gap.conflicts.join(", ")));
        }
        unknown.extend([gap.half_known, gap.unknown].concat());
        matches.push((scenario.on(testbed), [base, candidate]));
    }
    if matches.is_empty() {
        bail!(
            "{} and {} have no scenario in common: {}",
            sides[0].name,
            sides[1].name,
            hint(&bases, &candidates)
        );
    }
    if !unknown.is_empty() {
        warnings
            .push(format!("Taken to be equal, since a side does not say: {}.", distinct(unknown).join(", ")));
    }
    for (side, left) in sides.iter().zip([bases, candidates]).filter(|(_, left)| !left.is_empty()) {
        warnings.push(format!("Not compared, since only {} has it: {}.", side.name, listed(&left)));
    }
    Ok(matches)
}

fn groups(side: &Side, by_testbed: bool) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    for seen in &side.runs {
        let question = (&seen.run.scenario, seen.run.server.testbed.as_deref().filter(|_| by_testbed));
        match groups.iter_mut().find(|group| group.0 == question) {
            Some((_, runs)) => runs.push(seen),
            None => groups.push((question, vec![seen])),
        }
    }
    groups
}

/// Two groups that are each other's one nearest. A tie matches nothing: a guess would be silent.
fn next_match(bases: &[Group], candidates: &[Group], force: bool) -> Option<(usize, usize)> {
    let nearest = |(to, testbed): Question, among: &[Group]| {
        let questions = among.iter().map(|group| group.0).enumerate();
        let alike = questions.filter(|(_, other)| other.0.kind == to.kind && other.1 == testbed);
        let gaps = alike.map(|(place, other)| (Gap::between(to, other.0), place));
        let mut ranked: Vec<_> = gaps
            .filter(|(gap, _)| force || gap.conflicts.is_empty())
            .map(|(gap, place)| ((gap.conflicts.len(), gap.half_known.len()), place))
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

fn hint(bases: &[Group], candidates: &[Group]) -> String {
    match (bases, candidates) {
        ([((base, _), _)], [((candidate, _), _)]) if base.kind == candidate.kind => {
            let conflicts = Gap::between(base, candidate).conflicts.join(", ");
            format!("they differ in {conflicts}; add --force to compare them anyway")
        }
        _ => format!(
            "one has {} and the other {}; name single runs, or add --force to match the nearest of one kind",
            listed(bases),
            listed(candidates)
        ),
    }
}

fn listed(groups: &[Group]) -> String {
    some_of(
        &groups
            .iter()
            .map(|((scenario, testbed), _)| format!("[{}]", scenario.on(*testbed)))
            .collect::<Vec<_>>(),
        3,
    )
}

impl Gap {
    fn between(a: &Scenario, b: &Scenario) -> Self {
        let mut gap = Self::default();
        for ((name, a), (_, b)) in fields(a).into_iter().zip(fields(b)) {
            match (a, b) {
                (None, None) => gap.unknown.push(name),
                (Some(a), Some(b)) if a == b => {}
                (Some(a), Some(b)) if !(name == "dataset" && only_one_names_its_file(&a, &b)) => {
                    gap.conflicts.push(format!("{name} ({a} and {b})"));
                }
                _ => gap.half_known.push(name),
            }
        }
        gap
    }
}

/// As in `sharegpt` and `sharegpt:FILE`.
fn only_one_names_its_file(a: &str, b: &str) -> bool {
    a.split(':').next() == Some(b) || b.split(':').next() == Some(a)
}

/// The fields that matter to a scenario of this kind.
fn fields(scenario: &Scenario) -> Vec<(&'static str, Option<String>)> {
    fn text(field: &Option<impl ToString>) -> Option<String> {
        field.as_ref().map(ToString::to_string)
    }
    let mut fields = vec![
        ("model", text(&scenario.model)),
        ("dataset", text(&scenario.dataset)),
        ("input length", text(&scenario.input_len)),
        ("output length", text(&scenario.output_len)),
        ("concurrency", text(&scenario.max_concurrency)),
    ];
    if scenario.kind == runs::Kind::Serving {
        fields.push(("request rate", text(&scenario.request_rate)));
        fields.push(("burstiness", text(&scenario.burstiness)));
    }
    fields
}
