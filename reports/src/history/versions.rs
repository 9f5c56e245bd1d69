//! Orders labels by the version numbers in them, as SemVer, PEP 440 and `git describe` write those.

use std::collections::{BTreeMap, BTreeSet};

use formats::pattern;
use runs::StoredRun;

use crate::text::some_of;

/// What a history runs along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// When the runs were made.
    Date,
    /// The version number in their labels.
    Version,
}

/// What follows the numbers of a release, from the earliest to the latest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// Development, alpha, beta or release candidate.
    Before(u8),
    End,
    Word(String),
    Number(u64),
}

/// Each run with the rank of its label, which is 0 for all if dates decide, and what was left out.
pub fn ranked(runs: Vec<&StoredRun>, order: Order) -> (Vec<(&StoredRun, u32)>, Vec<String>) {
    if order == Order::Date {
        return (runs.into_iter().map(|stored| (stored, 0)).collect(), Vec::new());
    }
    let labels: BTreeSet<_> = runs.iter().map(|&stored| stored.run.label.as_str()).collect();
    let mut keyed: Vec<_> = labels.iter().filter_map(|&label| Some((key(label)?, label))).collect();
    keyed.sort();
    let ranks: BTreeMap<_, u32> = keyed.into_iter().map(|(_, label)| label).zip(0..).collect();
    let left: Vec<_> =
        labels.into_iter().filter(|label| !ranks.contains_key(label)).map(String::from).collect();
    let warning = (!left.is_empty())
        .then(|| format!("Left out, since the label has no version number: {}.", some_of(&left, 5)));
    let kept = runs.into_iter().filter_map(|stored| Some((stored, *ranks.get(stored.run.label.as_str())?)));
    (kept.collect(), warning.into_iter().collect())
}

pub fn has_version_number(label: &str) -> bool {
    key(label).is_some()
}

/// Whether both labels hold a version number, and the first is the lower.
pub fn is_older(label: &str, other: &str) -> bool {
    key(label).zip(key(other)).is_some_and(|(first, second)| first < second)
}

/// `None` for a label such as a commit's hash.
fn key(label: &str) -> Option<(Vec<u64>, Vec<Part>)> {
    let label = label.to_lowercase();
    let found = pattern!(r"(\d+(?:\.\d+)+)(.*)").captures(&label);
    let is_hash = pattern!(r"^[0-9a-f]{7,}$").is_match(&label) && label.contains(char::is_alphabetic);
    let found =
        found.or_else(|| pattern!(r"^[a-z_-]*(\d+)((?:-.*)?)$").captures(&label).filter(|_| !is_hash))?;
    let mut release: Vec<u64> =
        found[1].split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    while release.last() == Some(&0) {
        release.pop();
    }
    let part = |word: &str| match word {
        "dev" => Part::Before(0),
        "a" | "alpha" => Part::Before(1),
        "b" | "beta" => Part::Before(2),
        "rc" | "pre" => Part::Before(3),
        _ => word.parse().map_or_else(|_| Part::Word(word.into()), Part::Number),
    };
    let rest = pattern!(r"\d+|[a-z]+").find_iter(&found[2]).map(|word| part(word.as_str()));
    Some((release, rest.chain([Part::End]).collect()))
}

#[cfg(test)]
mod tests {
    use super::key;

    #[test]
    fn versions_sort_as_their_schemes_say() {
        let ladders = [
            "v0.9.2 0.10.0.dev3 v0.10.0a1 0.10.0-beta.2 v0.10.0rc1 v0.10.0rc10 v0.10 v0.10.0.post1 vllm-0.10.1",
            "v1.2 v1.2-9-gabc1234 v1.2-10-g0123abc v1.2.1",
            "b998 b4521",
            "2024-09-30 2024-10-01",
        ];
        for ladder in ladders {
            let keys: Vec<_> = ladder.split(' ').map(|label| key(label).expect(label)).collect();
            assert!(keys.is_sorted_by(|a, b| a < b), "{ladder}");
        }
        assert!(["9daca33", "f437621", "main"].into_iter().all(|label| key(label).is_none()));
    }
}
