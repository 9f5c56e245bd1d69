//! ShareGPT: real conversations, paired by role and filtered by length as vLLM does.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hub::Hub;
use serde_json::Value;

use super::shuffle::visit_rows;
use crate::draw::{Collector, Draw};
use crate::files::{Columns, DataFile, Fields};
use crate::{Conversation, Message, Turn};

const HUB_DATASET: &str = "anon8231489123/ShareGPT_Vicuna_unfiltered";
const HUB_FILE: &str = "ShareGPT_V3_unfiltered_cleaned_split.json";

const MIN_TOKENS: u32 = 4;
const MAX_PROMPT_TOKENS: u32 = 1024;
const MAX_TOTAL_TOKENS: u32 = 2048;
/// No text this long passes the filter, so it need not be tokenised.
const MAX_BYTES: usize = 64 * MAX_TOTAL_TOKENS as usize;

pub const COLUMNS: Columns = Columns {
    names: &["conversations", "conversation", "messages"],
    plain_text: false,
    advice: "ShareGPT records have a `conversations` list; for other files, use --dataset-name custom or trace",
};

/// The path of the full ShareGPT file, which is downloaded unless it is cached.
pub fn download() -> Result<PathBuf> {
    let path = Hub::from_env().dataset(HUB_DATASET).and_then(|repo| repo.file(HUB_FILE));
    path.context("no --dataset-path was given, so ShareGPT must be downloaded")
}

/// Checks that the file's first records look like ShareGPT.
pub fn check(file: &DataFile) -> Result<()> {
    let (mut rows, mut found) = (0, false);
    file.read(&COLUMNS, &mut |row| {
        rows += 1;
        found = row.fields()?.list(COLUMNS.names).is_some();
        Ok(if found || rows == 100 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    ensure!(found, "{} holds no conversations. {}", file.path.display(), COLUMNS.advice);
    Ok(())
}

pub fn draw(file: &DataFile, multi_turn: bool, collector: &mut Collector) -> Result<()> {
    let truncated_at = visit_rows(file, &COLUMNS, collector, |row, collector| {
        let fields = row.fields().with_context(|| file.path.display().to_string())?;
        let (system, pairs) = pair_by_role(fields.list(COLUMNS.names).unwrap_or_default(), collector);
        let pairs = pairs.into_iter().take(if multi_turn { usize::MAX } else { 1 });
        let mut turns: Vec<_> =
            pairs.map_while(|(prompt, reply)| turn(prompt, &reply, 0, collector.draw)).collect();
        let Some(first) = turns.first_mut() else { return Ok(()) };
        if let Some(system) = system.filter(|_| multi_turn) {
            first.input_len += collector.draw.tokenizer.count(&system);
            first.messages.insert(0, Message::new("system", system));
        }
        collector.offer(Conversation::of(turns));
        Ok(())
    })?;
    // A sample of part of the file is still a sample of ShareGPT, so this is no reason to stop.
    if let Some(line) = truncated_at {
        collector.note(format!(
            "{} is cut short at line {line}, so only the conversations before that were drawn from.",
            file.name()
        ));
    }
    Ok(())
}

/// The system prompt, and each user's turn that the assistant answered, with its answer.
fn pair_by_role(entries: Vec<Value>, collector: &mut Collector) -> (Option<String>, Vec<(String, String)>) {
    let (mut system, mut asked, mut pairs) = (None, None, Vec::new());
    for entry in entries.into_iter().map(Fields::from_cell) {
        let Some(text) = entry.text(&["value", "content", "text"]) else { continue };
        match entry.text(&["from", "role"]).unwrap_or_default().trim().to_lowercase().as_str() {
            "human" | "user" => asked = Some(text),
            "gpt" | "chatgpt" | "bing" | "bard" | "assistant" => {
                pairs.extend(asked.take().map(|asked| (asked, text)))
            }
            "system" if pairs.is_empty() => system = Some(text),
            "system" => {}
            _ => collector
                .note("turns whose role is not a user's, an assistant's or `system` were left out.".into()),
        }
    }
    (system, pairs)
}

/// The request for one pair, if it passes the length filter with `special` tokens added to both texts.
pub fn turn(prompt: String, reply: &str, special: u32, draw: &Draw) -> Option<Turn> {
    let count = |text: &str| (text.len() <= MAX_BYTES).then(|| draw.tokenizer.count(text) + special);
    let input_len = count(&prompt).filter(|tokens| (MIN_TOKENS..=MAX_PROMPT_TOKENS).contains(tokens))?;
    let output_len = draw.output_len.or_else(|| {
        count(reply).filter(|&tokens| tokens >= MIN_TOKENS && input_len + tokens <= MAX_TOTAL_TOKENS)
    })?;
    let messages = vec![Message::new("user", prompt)];
    Some(Turn { messages, input_len: input_len - special, output_len, ..Turn::default() })
}
