//! A document's blocks as terminal text or Markdown. Whatever a user or a server named stays text.

use super::blocks::{Block, Card};
use crate::text::{self, printable};

pub fn terminal(blocks: &[Block]) -> String {
    as_text(blocks, false)
}

pub fn terminal_with_details(blocks: &[Block]) -> String {
    as_text(blocks, true)
}

fn as_text(blocks: &[Block], has_details: bool) -> String {
    let block = |block: &Block| match block {
        Block::Answer(verdict, answer) => format!("{verdict}: {}\n", printable(answer)),
        Block::Title(title) => format!("\n== {}\n", printable(title)),
        Block::Heading(heading) => format!("\n{}\n", printable(heading)),
        Block::Details(title, _) if !has_details => format!("({}: add --format full)\n", printable(title)),
        Block::Folded(title, inner) | Block::Details(title, inner) => {
            format!("\n== {}\n{}", printable(title), as_text(inner, has_details))
        }
        Block::Card(Card { word, title, lines, links }) => {
            let links = links.iter().map(|link| format!("{}: {}", link.text, link.address));
            let lines: String = lines
                .iter()
                .cloned()
                .chain(links)
                .map(|line| format!("    {}\n", printable(&line)))
                .collect();
            format!("\n{word} {}\n{lines}", printable(title))
        }
        Block::Link(_)
        | Block::LinkedTable(..)
        | Block::PickableTable(..)
        | Block::Charts(_)
        | Block::Markup(_)
        | Block::FlameGraph(_) => String::new(),
        Block::Code(lines) => indented(lines),
        Block::Paragraph(paragraph) => format!("{}\n", printable(paragraph)),
        Block::Table(header, rows) => {
            let header: Vec<_> = header.iter().map(|cell| printable(cell)).collect();
            text::table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows)
        }
        Block::List(items) => items.iter().map(|item| format!("- {}\n", printable(item))).collect(),
    };
    blocks.iter().map(block).collect()
}

pub fn markdown(blocks: &[Block]) -> String {
    let row = |cells: &Vec<String>| {
        format!("| {} |\n", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
    };
    let block = |block: &Block| match block {
        Block::Answer(verdict, answer) => format!("**{verdict}:** {}\n", escaped(answer)),
        Block::Heading(heading) => format!("### {}\n", escaped(heading)),
        Block::Title(title) => format!("## {}\n", escaped(title)),
        // A summary is HTML, where Markdown's escapes would show. Between blank lines it is Markdown again.
        Block::Folded(title, inner) | Block::Details(title, inner) => {
            format!(
                "<details>\n<summary>\n\n{}\n\n</summary>\n\n{}\n</details>\n",
                escaped(title),
                markdown(inner)
            )
        }
        Block::Card(Card { word, title, lines, links }) => {
            let links: Vec<_> =
                links.iter().map(|link| format!("[{}](<{}>)", escaped(&link.text), link.address)).collect();
            let lines =
                lines.iter().map(|line| escaped(line)).chain((!links.is_empty()).then(|| links.join(" · ")));
            format!(
                "**{word}** {}\n{}",
                escaped(title),
                lines.map(|line| format!("- {line}\n")).collect::<String>()
            )
        }
        Block::Link(_)
        | Block::LinkedTable(..)
        | Block::PickableTable(..)
        | Block::Charts(_)
        | Block::Markup(_)
        | Block::FlameGraph(_) => String::new(),
        Block::Code(lines) => indented(lines),
        // Paragraphs hold only our own words, code spans included.
        Block::Paragraph(paragraph) => format!("{paragraph}\n"),
        Block::Table(header, rows) => {
            format!(
                "{}{}|\n{}",
                row(header),
                "|---".repeat(header.len()),
                rows.iter().map(row).collect::<String>()
            )
        }
        Block::List(items) => items.iter().map(|item| format!("- {}\n", escaped(item))).collect(),
    };
    blocks.iter().map(block).collect::<Vec<_>>().join("\n")
}

/// Markdown takes such lines as code, whatever they hold.
fn indented(lines: &str) -> String {
    lines.lines().map(|line| format!("    {}\n", printable(line))).collect()
}

fn escaped(text: &str) -> String {
    let letters: Vec<char> = printable(text).chars().collect();
    let in_word = |place: usize| {
        let is_letter =
            |place: Option<usize>| place.and_then(|at| letters.get(at)).is_some_and(|c| c.is_alphanumeric());
        is_letter(place.checked_sub(1)) && is_letter(Some(place + 1))
    };
    let escape = |(place, &letter): (usize, &char)| match letter {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        // GitHub would notify whoever is named after it, backslash or not.
        '@' => "@&#8203;".into(),
        // It would link these too: to an issue, which shows the mention, and to any site.
        '#' => "\\#&#8203;".into(),
        ':' if letters.get(place + 1) == Some(&'/') => ":&#8203;".into(),
        '_' if in_word(place) => "_".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    letters.iter().enumerate().map(escape).collect()
}
