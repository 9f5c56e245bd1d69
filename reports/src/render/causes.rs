//! The causes of a regression, for people.

use runs::metrics::Metric;

use super::blocks::Block;
use crate::causes::{Cause, Explanation};
use crate::compare::{Comparison, Section};
use crate::text::{in_mid_sentence, shortened_in_middle};

const MAX_NAME_CHARS: usize = 70;

/// For each scenario that was explained, its first cause as an answer, and then all of them.
pub fn blocks(comparison: &Comparison) -> Vec<Block> {
    let explained = |section: &Section, found: &Explanation| {
        let place = if comparison.sections.len() > 1 {
            format!(" in [{}]", section.heading())
        } else {
            String::new()
        };
        let simulated = section.simulated.mark();
        let (word, answer) = match found.causes.first() {
            Some(cause) if cause.proven => ("CAUSE", cause.to_string()),
            Some(cause) => ("SUSPECT", format!("{cause}; no experiment has shown it")),
            None => ("NO CAUSE", "nothing that was tried explains the regression".into()),
        };
        let metric =
            Metric::named(&found.metric).map_or(found.metric.clone(), |own| in_mid_sentence(&own.title));
        let answer = Block::Answer(word.into(), format!("{answer}{place}{simulated}"));
        [answer]
            .into_iter()
            .chain(details(found, format!("Causes of the regression in {metric}{place}{simulated}")))
    };
    comparison
        .sections
        .iter()
        .filter_map(|section| Some(explained(section, section.explanation.as_ref()?)))
        .flatten()
        .collect()
}

/// A table of the causes under `heading`, and the notes on how they were sought.
pub fn details(found: &Explanation, heading: String) -> Vec<Block> {
    let row = |cause: &Cause| {
        let [base, candidate] = cause.values();
        vec![
            format!("{} {}", cause.kind, shortened_in_middle(&cause.name, MAX_NAME_CHARS)),
            base,
            candidate,
            cause.explains_percent.map_or("-".into(), |percent| format!("{percent:.0}%")),
            cause.interval_percent.map_or("-".into(), |[low, high]| format!("{low:.0}% to {high:.0}%")),
            if cause.proven { "yes" } else { "no" }.into(),
        ]
    };
    let header = ["Cause", "Base", "Candidate", "Explains", "90% interval", "Proven"].map(String::from);
    let table = (!found.causes.is_empty())
        .then(|| Block::Table(header.into(), found.causes.iter().map(row).collect()));
    [Block::Heading(heading)].into_iter().chain(table).chain([Block::List(found.notes.clone())]).collect()
}
