//! A document's blocks as one page that needs nothing else. maud escapes every text.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::blocks::{Block, Card, Link};
use crate::charts::Chart;
use crate::text::printable;

/// A longer cell of a table is text, which may wrap.
const MAX_UNWRAPPED_CHARS: usize = 40;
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
            Block::Table(header, rows) => (table(header, rows.iter().map(|row| (None, row)), false)),
            Block::LinkedTable(header, rows) => (table(header, linked(rows), false)),
            Block::PickableTable(header, rows) => div.pickable {
                label { input.picked-only type="checkbox"; " Show only the ticked rows" }
                (table(header, linked(rows), true))
            },
            Block::Code(lines) => pre { @for line in lines.lines() { (printable(line)) "\n" } },
            Block::Markup(markup) => (markup),
            Block::Card(one) => (card(one)),
            Block::List(items) => ul { @for item in items { li { (printable(item)) } } },
            Block::Folded(title, inner) | Block::Details(title, inner) => details { summary { (printable(title)) } (all(inner)?) },
            Block::Link(one) => p { (link(one)) },
            Block::Charts(charts) => div.charts { @for chart in charts { (figure(chart)?) } },
            Block::FlameGraph(diff) => div.scrolls.flames tabindex="0" { (PreEscaped(diff.still_flame_graph()?)) },
        }
    })
}

fn link(Link { text, address }: &Link) -> Markup {
    html! { a href=(address) { (printable(text)) } }
}

fn card(Card { word, title, lines, links }: &Card) -> Markup {
    html! {
        section.card.(tone(word)) {
            h4 { strong { (word) } " " (printable(title)) }
            @for line in lines { p { (printable(line)) } }
            @if !links.is_empty() { p.links { @for one in links { (link(one)) } } }
        }
    }
}

/// A row's cells, with the file that the first of them leads to, if any.
type Row<'a> = (Option<&'a String>, &'a Vec<String>);

fn linked(rows: &[(String, Vec<String>)]) -> impl Iterator<Item = Row<'_>> {
    rows.iter().map(|(file, row)| (Some(file), row))
}

fn table<'a>(header: &[String], rows: impl Iterator<Item = Row<'a>>, has_ticks: bool) -> Markup {
    html! {
        div.scrolls tabindex="0" {
            table {
                thead { tr { @for title in header { th scope="col" { (printable(title)) } } } }
                tbody {
                    @for (file, row) in rows {
                        tr {
                            @for (place, (cell, title)) in row.iter().zip(header).enumerate() {
                                td class=[class_of(title, cell)] {
                                    @if has_ticks && place == 0 { input type="checkbox" aria-label=(printable(cell)); }
                                    @match file.filter(|_| place == 0) {
                                        Some(file) => (link(&Link::new(cell, file))),
                                        None => (printable(cell)),
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn class_of(title: &str, cell: &str) -> Option<&'static str> {
    if title == "Verdict" {
        Some(tone(cell))
    } else if cell.chars().count() > MAX_UNWRAPPED_CHARS {
        Some("long")
    } else {
        None
    }
}

fn figure(chart: &Chart) -> Result<Markup> {
    Ok(html! {
        figure.wide[chart.width.is_some()] {
            figcaption {
                @match &chart.link {
                    Some(file) => a href=(file) { (printable(&chart.title)) },
                    None => (printable(&chart.title)),
                }
            }
            div role=(if chart.spots.is_empty() { "img" } else { "group" }) aria-label=(printable(&chart.title)) tabindex=[chart.width.map(|_| 0)] { (PreEscaped(chart.svg()?)) }
            ul.legend {
                @for (name, swatch) in chart.legend()? { li { (PreEscaped(swatch)) (printable(name)) } }
            }
        }
    })
}

/// Colour only repeats the word, so nothing is lost without it.
fn tone(word: &str) -> &'static str {
    match word.to_lowercase().as_str() {
        "regression" | "suspected" | "slower" | "failed" | "incomplete" | "new" | "open" | "cause"
        | "limit missed" | "stopped" | "not passed" => "bad",
        "improved" | "faster" | "unchanged" | "no worse" | "steady" | "cleared" | "accepted"
        | "recovered" | "ok" => "good",
        _ => "plain",
    }
}
