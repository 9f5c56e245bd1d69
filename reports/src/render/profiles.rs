//! How two sides' profiles differ, for people and for programs.

use serde::Serialize;

use super::blocks::{Block, Detail};
use crate::profiles::{FunctionChange, ProfileDiff, Trend, Unit};
use crate::text::{count, from_to, number, shortened_in_middle};

/// A table lists this many functions, and JSON and CSV list them all.
const MAX_ROWS: usize = 10;
const MAX_NAME_CHARS: usize = 48;

/// The answer, and then a section for each source.
pub fn blocks(all: &[ProfileDiff], detail: Detail) -> Vec<Block> {
    let (word, answer) = answer(all);
    [Block::Answer(word.into(), answer)]
        .into_iter()
        .chain(all.iter().flat_map(|diff| section(diff, detail)))
        .collect()
}

pub fn section(diff: &ProfileDiff, detail: Detail) -> Vec<Block> {
    let simulated = diff.simulated.mark();
    let [base, candidate] = diff.repeats;
    let heading = format!(
        "Profile: {}, in {}, from {base} and {}{simulated}",
        diff.source,
        diff.unit.words(),
        count(candidate, "repeat")
    );
    let row = |one: &FunctionChange| {
        vec![
            shortened_in_middle(&one.name, MAX_NAME_CHARS),
            number(one.base, "ms"),
            number(one.candidate, "ms"),
            format!("{:+.2}", one.change),
            one.interval.map_or("-".into(), |[low, high]| format!("{low:+.2} to {high:+.2}")),
            verdict(one),
            one.caller
                .as_ref()
                .map_or("-".into(), |caller| shortened_in_middle(caller, MAX_NAME_CHARS * 3 / 4)),
        ]
    };
    let header = ["Function", "Base", "Candidate", "Change", "90% interval", "Verdict", "Called from"];
    let rows = diff.functions.iter().take(MAX_ROWS).map(row).collect();
    let mut blocks = vec![Block::Heading(heading), Block::Table(header.map(String::from).into(), rows)];
    if detail == Detail::Charts && diff.has_flame_graph() {
        blocks.push(Block::FlameGraph(diff.clone().into()));
    }
    blocks
}

fn answer(all: &[ProfileDiff]) -> (&'static str, String) {
    let firsts = all.iter().filter_map(|diff| Some((diff, diff.functions.first()?)));
    let rose = |(_, one): &(_, &FunctionChange)| one.verdict <= Trend::Untested && one.change > 0.0;
    let Some((diff, first)) = firsts.filter(rose).min_by_key(|(_, one)| one.verdict) else {
        return ("INCONCLUSIVE", "no function is slower beyond the noise between repeats".into());
    };
    let (name, figures) =
        (shortened_in_middle(&first.name, 200), from_to(first.base, first.candidate, diff.unit.words()));
    let simulated = diff.simulated.mark();
    match first.verdict {
        Trend::Slower => ("SLOWER", format!("{name} takes {figures}{simulated}")),
        _ => (
            "UNTESTED",
            format!("{name} rose most, {figures}; give each side repeats to tell that from noise{simulated}"),
        ),
    }
}

fn verdict(one: &FunctionChange) -> String {
    format!("{:?}", one.verdict).to_lowercase()
}

/// What `report profile-diff --format json` prints.
#[derive(Serialize)]
pub struct ProfilesJson<'a> {
    headline: String,
    simulated: bool,
    profiles: Vec<ProfileJson<'a>>,
}

#[derive(Serialize)]
struct ProfileJson<'a> {
    source: &'a str,
    unit: Unit,
    repeats: [usize; 2],
    functions: &'a [FunctionChange],
}

impl<'a> ProfilesJson<'a> {
    pub fn new(all: &'a [ProfileDiff]) -> Self {
        let (word, answer) = answer(all);
        let mut profiles = Vec::new();
        for diff in all {
            profiles.push(ProfileJson {
                source: &diff.source,
                unit: diff.unit,
                repeats: diff.repeats,
                functions: &diff.functions,
            });
        }
        Self {
            headline: format!("{word}: {answer}"),
            simulated: all.iter().any(|diff| diff.simulated.into()),
            profiles,
        }
    }
}

pub fn csv_rows(all: &[ProfileDiff]) -> impl Iterator<Item = Vec<String>> {
    let header = ["source", "name", "base", "candidate", "unit", "verdict", "caller", "simulated"];
    let rows = all.iter().flat_map(|diff| {
        diff.functions.iter().map(|one| {
            vec![
                diff.source.clone(),
                one.name.clone(),
                one.base.to_string(),
                one.candidate.to_string(),
                diff.unit.words().into(),
                verdict(one),
                one.caller.clone().unwrap_or_default(),
                bool::from(diff.simulated).to_string(),
            ]
        })
    });
    [header.map(String::from).into()].into_iter().chain(rows)
}
