//! The first lines of a comparison: what users of the server will feel, what it costs, and what to do.

use super::blocks::Block;
use super::causes;
use crate::compare::SideId::{self, Base, Candidate};
use crate::compare::{Comparison, Section, SloShares};
use crate::text::shortened;

const MAX_TITLE_CHARS: usize = 60;

pub fn blocks(comparison: &Comparison) -> Vec<Block> {
    let titles = comparison.titles.each_ref().map(|title| shortened(title, MAX_TITLE_CHARS));
    let verdict = comparison.verdict();
    let word = if comparison.missed_limits.is_empty() || verdict.is_alarm() {
        verdict.to_string().to_uppercase()
    } else {
        "LIMIT MISSED".into()
    };
    let sentence = format!("{} against {}: {}", titles[Candidate], titles[Base], comparison.headline());
    let mut blocks = vec![Block::Answer(word, sentence)];
    // The causes belong to the answer, and their tables follow it.
    let (causes, tables): (Vec<_>, Vec<_>) =
        causes::blocks(comparison).into_iter().partition(|block| matches!(block, Block::Answer(..)));
    blocks.extend(causes);

    let mut lines: Vec<_> =
        comparison.missed_limits.iter().map(|miss| format!("Limit missed: {miss}.")).collect();
    for section in &comparison.sections {
        let place = if comparison.sections.len() > 1 {
            format!(" in [{}]", section.heading())
        } else {
            String::new()
        };
        lines.extend(section.slos.map(|slos| format!("SLOs{place}: {}", slos_in_words(slos, &titles))));
        lines.extend(fleets_in_words(section, &titles).map(|words| format!("Replicas{place}: {words}")));
    }
    if !lines.is_empty() {
        blocks.push(Block::List(lines));
    }
    for step in comparison.next_steps() {
        blocks.push(Block::Paragraph(step.sentence));
        blocks.extend(step.command.map(Block::Code));
    }
    blocks.extend(tables);
    blocks
}

fn slos_in_words(
    SloShares { limits, base_percent, candidate_percent }: SloShares,
    titles: &[String; 2],
) -> String {
    if base_percent == 0.0 && candidate_percent == 0.0 {
        return format!(
            "neither version served any request with {limits}. Lower the load, or loosen the SLOs."
        );
    }
    format!(
        "{} of the requests had {limits} on {}, and {} on {}.",
        share(candidate_percent),
        titles[Candidate],
        share(base_percent),
        titles[Base]
    )
}

/// It rounds down, so that 99.96% does not read as all.
fn share(percent: f64) -> String {
    format!("{}%", (10.0 * percent).floor() / 10.0)
}

fn fleets_in_words(section: &Section, titles: &[String; 2]) -> Option<String> {
    let fleets = section.fleets?;
    let [base, candidate] = SideId::BOTH.map(|side| format!("{} needs {}", titles[side], fleets[side]));
    Some(format!("for {} req/s, {candidate}. {base}.", fleets[Base].target_rate))
}
