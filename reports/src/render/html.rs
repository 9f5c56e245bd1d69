//! A document's blocks as one page that needs nothing else. maud escapes every text.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::document::Block;
use crate::charts::Chart;
use crate::text::printable;

const STYLE: &str = include_str!("page.css");
/// A second fence: were a text to slip through unescaped, it could still run and load nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub fn page(title: &str, blocks: &[Block]) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (printable(title)) }
                style { (PreEscaped(STYLE)) }
            }
            body { main { (all(blocks)?) } }
        }
    };
    Ok(page.into_string() + "\n")
}

fn all(blocks: &[Block]) -> Result<Markup> {
    Ok(html! { @for block in blocks { (one(block)?) } })
}

fn one(block: &Block) -> Result<Markup> {
    Ok(html! {
        @match block {
            Block::Answer(word, answer) => p.answer.(tone(word)) { strong { (word) } " " (printable(answer)) },
            Block::Title(title) => h2 { (printable(title)) },
            Block::Heading(heading) => h3 { (printable(heading)) },
            Block::Paragraph(text) => p {
                @for (place, part) in text.split('`').enumerate() {
                    @if place % 2 == 1 { code { (part) } } @else { (part) }
                }
            },
            Block::Table(header, rows) => (table(header, rows)),
            Block::List(items) => ul { @for item in items { li { (printable(item)) } } },
            Block::Folded(title, inner) => details { summary { (printable(title)) } (all(inner)?) },
            Block::Link { text, file } => p { a href=(file) { (printable(text)) } },
            Block::Charts(charts) => div.charts { @for chart in charts { (figure(chart)?) } },
        }
    })
}

fn table(header: &[String], rows: &[Vec<String>]) -> Markup {
    html! {
        div.scrolls tabindex="0" {
            table {
                thead { tr { @for title in header { th scope="col" { (printable(title)) } } } }
                tbody {
                    @for row in rows {
                        tr {
                            @for (cell, title) in row.iter().zip(header) {
                                td class=[(title == "Verdict").then(|| tone(cell))] { (printable(cell)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn figure(chart: &Chart) -> Result<Markup> {
    Ok(html! {
        figure {
            figcaption {
                @match &chart.link {
                    Some(file) => a href=(file) { (printable(&chart.title)) },
                    None => (printable(&chart.title)),
                }
            }
            div role="img" aria-label=(printable(&chart.title)) { (PreEscaped(chart.svg()?)) }
            ul.legend {
                @for (name, swatch) in chart.legend()? { li { (PreEscaped(swatch)) (printable(name)) } }
            }
        }
    })
}

/// Colour only repeats the word, so nothing is lost without it.
fn tone(word: &str) -> &'static str {
    match word.to_lowercase().as_str() {
        "regression" | "suspected" | "slower" | "failed" | "incomplete" => "bad",
        "improved" | "unchanged" | "no worse" | "steady" | "cleared" | "accepted" => "good",
        _ => "plain",
    }
}
