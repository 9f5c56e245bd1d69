//! What else differs between the two sides of a comparison.

use super::blocks::Block;
use crate::causes::Suspicion;
use crate::compare::Difference;
use crate::text::{count, shortened};

/// So many suspicious differences are shown, and the rest on request.
const MAX_SHOWN: usize = 6;
/// More than this are cut short even then. JSON has them all.
const MAX_LISTED: usize = 200;
const MAX_VALUE_CHARS: usize = 60;

/// `all` has the most suspicious first, and `names` head the two columns of values.
pub fn blocks(all: &[Difference], names: [String; 2]) -> Vec<Block> {
    if all.is_empty() {
        return Vec::new();
    }
    let table = |differences: &[&Difference]| {
        let header = ["Key".into()].into_iter().chain(names.clone()).collect();
        Block::Table(header, differences.iter().copied().map(difference).collect())
    };
    let matters = |found: &Difference| found.suspicion < Suspicion::Low || all.len() <= MAX_SHOWN;
    let mut shown: Vec<&Difference> = Vec::new();
    let mut rest = Vec::new();
    for found in all {
        // A new build changes many of its libraries at once, so one stands for them all.
        let is_repeat =
            is_library(found) && shown.iter().any(|other| is_library(other)) && all.len() > MAX_SHOWN;
        if shown.len() < MAX_SHOWN && matters(found) && !is_repeat {
            shown.push(found);
        } else {
            rest.push(found);
        }
    }
    let mut blocks = vec![Block::Heading("What else differs".into())];
    if !shown.is_empty() {
        blocks.push(table(&shown));
    }
    if !rest.is_empty() {
        let mut listed = vec![table(&rest[..rest.len().min(MAX_LISTED)])];
        if rest.len() > MAX_LISTED {
            listed.push(Block::Paragraph("`--format json` lists them all.".into()));
        }
        blocks.push(Block::Details(count(rest.len(), "lesser difference"), listed));
    }
    blocks
}

fn is_library(found: &Difference) -> bool {
    found.key.ends_with(".so")
}

/// Long values, such as two commands, are shown from the first word that differs.
fn difference(found: &Difference) -> Vec<String> {
    let values = [&found.base, &found.candidate]
        .map(|value| value.as_deref().unwrap_or("-").chars().collect::<Vec<_>>());
    let [base, candidate] = &values;
    let shared = base.iter().zip(candidate).take_while(|(a, b)| a == b).count();
    let mut start = 0;
    if values.iter().any(|value| value.len() > MAX_VALUE_CHARS) {
        let last_flag = base[..shared].windows(2).rposition(|pair| pair == [' ', '-']).unwrap_or(0);
        start = last_flag.max(shared.saturating_sub(MAX_VALUE_CHARS / 2));
    }
    let cell = |value: Vec<char>| {
        let end = value.len().min(start + MAX_VALUE_CHARS);
        let dots = |cut: bool| cut.then_some(&'…');
        dots(start > 0).into_iter().chain(&value[start..end]).chain(dots(end < value.len())).collect()
    };
    [shortened(&found.key, MAX_VALUE_CHARS)].into_iter().chain(values.map(cell)).collect()
}
