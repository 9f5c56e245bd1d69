//! A message to an incoming webhook: the answer, the reasons, and the tables as far as they fit.

use anyhow::{Context, Result, bail};
use reqwest::Url;
use serde_json::{Value, json};

use super::{http, variable, without_secrets};
use crate::render::{self, Block, Card};
use crate::text::printable;

/// Slack refuses a section of over 3,000 characters. This leaves room for a fence.
const MAX_SECTION_BYTES: usize = 2_900;
/// Slack takes 50, but a channel is no place for a long report.
const MAX_SECTIONS: usize = 12;

pub fn post(blocks: &[Block]) -> Result<String> {
    let url = variable("SLACK_WEBHOOK_URL")
        .context("SLACK_WEBHOOK_URL is not set; set it to an incoming webhook's URL")?;
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("SLACK_WEBHOOK_URL is no URL; copy it again from the Slack app's settings")?;
    let (client, message) = (http::client(&url)?, message(blocks));
    let answer = http::with_retries(|| http::send(client.post(url.clone()).json(&message)))?;
    let fix = match answer.body.trim() {
        "ok" | "" if answer.status.is_success() => return Ok("Posted to Slack.".into()),
        "channel_is_archived" | "channel_not_found" => "make a webhook for a channel that is in use",
        "action_prohibited" | "posting_to_general_channel_denied" => {
            "ask an admin to allow it, or choose another channel"
        }
        _ => "check SLACK_WEBHOOK_URL, and that its app is still installed",
    };
    bail!("it answered {} ({:.100}); {fix}", answer.status, without_secrets(answer.body.trim()))
}

fn message(blocks: &[Block]) -> Value {
    let mut texts: Vec<_> = blocks.iter().flat_map(sections).collect();
    if texts.len() > MAX_SECTIONS {
        texts.truncate(MAX_SECTIONS - 1);
        texts.push("_Cut short. The job's log has all of it._".into());
    }
    // `verbatim` keeps Slack from making mentions and links of words.
    let section = |text: &String| json!({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}});
    json!({"text": texts.first(), "blocks": texts.iter().map(section).collect::<Vec<_>>(), "unfurl_links": false})
}

/// Slack has no tables, so they go in as the terminal shows them.
fn sections(block: &Block) -> Vec<String> {
    match block {
        Block::Answer(word, answer) => vec![format!("*{word}:* {}", escaped(answer))],
        Block::Title(title) | Block::Heading(title) | Block::Folded(title, _) => {
            vec![format!("*{}*", escaped(title))]
        }
        Block::List(items) => packed(items.iter().map(|item| format!("• {}", escaped(item)))),
        Block::Table(..) | Block::Code(_) => {
            let table = render::terminal(std::slice::from_ref(block));
            packed(table.lines().map(escaped)).into_iter().map(|part| format!("```\n{part}```")).collect()
        }
        Block::Paragraph(text) => vec![text.clone()],
        Block::Card(Card { word, title, lines, links }) => {
            let links = links.iter().map(|link| {
                format!(
                    "<{}|{}>",
                    link.address.replace('|', "%7C").replace('&', "&amp;"),
                    escaped(&link.text)
                )
            });
            let links = Some(links.collect::<Vec<_>>().join(" · ")).filter(|links| !links.is_empty());
            packed(
                [format!("*{word}* {}", escaped(title))]
                    .into_iter()
                    .chain(lines.iter().map(|line| escaped(line)))
                    .chain(links),
            )
        }
        Block::Details(..)
        | Block::PickableTable(..)
        | Block::Link(_)
        | Block::LinkedTable(..)
        | Block::Charts(_)
        | Block::Markup(_)
        | Block::FlameGraph(_) => Vec::new(),
    }
}

/// Whole lines, in as few sections as hold them.
fn packed(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut sections: Vec<String> = Vec::new();
    for line in lines.map(|line| line + "\n") {
        match sections.last_mut().filter(|last| last.len() + line.len() <= MAX_SECTION_BYTES) {
            Some(last) => last.push_str(&line),
            None => sections.push(line),
        }
    }
    sections
}

/// One line that mentions nobody, cannot end a fence, and fits a section.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for letter in printable(text).chars() {
        match letter {
            _ if safe.len() > MAX_SECTION_BYTES - 20 => return safe + "…",
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '@' => safe.push_str("@\u{200b}"),
            '`' => safe.push('\''),
            _ => safe.push(letter),
        }
    }
    safe
}
