//! A hunt as people read it.

use maud::{Markup, html};

use super::blocks::{Block, Detail};
use crate::compare::hunt::{Hunt, Lead, Searched};
use crate::text::{count, in_mid_sentence};

/// A cell has its full colour from this ratio on, or its inverse.
const FULL_RATIO: f64 = 1.5;

pub fn headline(hunt: &Hunt) -> String {
    let stopped = if hunt.interrupted { "; the hunt was interrupted" } else { "" };
    let simulated = hunt.simulated.mark();
    match (hunt.findings.first(), hunt.unconfirmed.len()) {
        (Some(worst), _) => format!("{}{stopped}", sentence(worst)),
        (None, 0) if !hunt.gaps.is_empty() && !hunt.interrupted => {
            format!("no verdict, since {}{simulated}", hunt.gaps[0])
        }
        (None, 0) => format!("no regression was found{stopped}{simulated}"),
        (None, leads) => {
            format!(
                "no regression was confirmed, and {} stayed open{stopped}{simulated}",
                count(leads, "lead")
            )
        }
    }
}

pub fn blocks(hunt: &Hunt, detail: Detail) -> Vec<Block> {
    let word = if !hunt.findings.is_empty() {
        "REGRESSION"
    } else if !hunt.gaps.is_empty() {
        "INCONCLUSIVE"
    } else {
        "NOTHING FOUND"
    };
    let mut blocks = vec![Block::Answer(word.into(), headline(hunt))];
    for (number, finding) in (1..).zip(&hunt.findings) {
        blocks.push(Block::Heading(format!("Finding {number}: {}", sentence(finding))));
        blocks.extend(
            finding.causes.iter().take(1).map(|cause| Block::Answer("CAUSE".into(), cause.to_string())),
        );
        blocks.extend([
            Block::Paragraph("This command shows it:".into()),
            Block::Code(finding.command.clone()),
        ]);
        blocks.extend([
            Block::Paragraph("To guard it, add this to a suite:".into()),
            Block::Code(finding.suite.clone()),
        ]);
    }
    for lead in &hunt.unconfirmed {
        blocks.push(Block::Heading(format!("Not confirmed: {}", sentence(lead))));
        blocks.extend([
            Block::Paragraph("This command tests it further:".into()),
            Block::Code(lead.command.clone()),
        ]);
    }
    blocks.extend([Block::Heading("What was searched".into()), Block::List(coverage(hunt))]);
    if detail == Detail::Charts && !hunt.searched.properties.is_empty() {
        blocks.push(Block::Paragraph(
            "Each cell says how many times as slow the candidate was, in the mildest workload that had both properties. \
             A regression behind one property fills its row and its column. These are short trials, and no verdicts."
                .into(),
        ));
        blocks.push(Block::Markup(map(&hunt.searched)));
    }
    blocks
}

fn sentence(lead: &Lead) -> String {
    format!("for {}, {}", lead.words, in_mid_sentence(&lead.headline))
}

fn coverage(Hunt { searched, warnings, .. }: &Hunt) -> Vec<String> {
    let Searched { trials, properties, not_tried, pairs, pairs_covered, visible_percent, .. } = searched;
    let hidden = match visible_percent {
        Some(percent) => {
            format!("A regression of up to {percent:.0}% could hide behind a pair that was covered")
        }
        None => "There were too few trials to know their noise, so a regression of any size could hide here"
            .into(),
    };
    let lines = [
        format!(
            "{} covered {pairs_covered} of {pairs} pairs of these: {}.",
            count(*trials, "trial"),
            properties.join(", ")
        ),
        format!(
            "{hidden}. One of any size could hide behind another pair, three properties together, or a larger load."
        ),
    ];
    let refused = not_tried
        .iter()
        .map(|(feature, reason)| format!("Not tried: {feature}, which the base refuses ({reason:.160})."));
    lines.into_iter().chain(refused).chain(warnings.iter().cloned()).collect()
}

fn map(Searched { properties, ratios, .. }: &Searched) -> Markup {
    let style = |ratio: f64| {
        let strength = 70.0 * (ratio.ln().abs() / FULL_RATIO.ln()).min(1.0);
        format!(
            "background: color-mix(in srgb, var(--{}) {strength:.0}%, transparent)",
            if ratio > 1.0 { "red" } else { "blue" }
        )
    };
    html! {
        div.scrolls tabindex="0" {
            table.map {
                tbody {
                    @for (name, row) in properties.iter().zip(ratios) {
                        tr {
                            th scope="row" { (name) }
                            @for (other, ratio) in properties.iter().zip(row) {
                                td title={ (name) " and " (other) } style=[ratio.map(style)] {
                                    (ratio.map_or("·".into(), |ratio| format!("{ratio:.2}")))
                                }
                            }
                        }
                    }
                }
                tfoot { tr { th {} @for name in properties { th scope="col" { span { (name) } } } } }
            }
        }
    }
}
