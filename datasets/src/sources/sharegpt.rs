//! ShareGPT: real conversations, paired by role and filtered by length as vLLM does.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hub::Hub;

use super::shuffle::visit_rows;
use crate::accounts::{Accounts, LeftOut, Reading};
use crate::draw::{Collector, Draw};
use crate::files::{Columns, DataFile, Fields};
use crate::{Conversation, Message, Turn};

const HUB_DATASET: &str = "anon8231489123/ShareGPT_Vicuna_unfiltered";
const HUB_FILE: &str = "ShareGPT_V3_unfiltered_cleaned_split.json";

/// So much of a file is parsed when it is checked. Of the rest only the syntax is checked, since the whole can be 670 MB.
const CHECKED_BYTES: usize = 32 << 20;

const MIN_TOKENS: u32 = 4;
const MAX_PROMPT_TOKENS: u32 = 1024;
const MAX_TOTAL_TOKENS: u32 = 2048;
/// No text this long passes the filter, so it need not be tokenised.
const MAX_BYTES: usize = 64 * MAX_TOTAL_TOKENS as usize;

pub const COLUMNS: Columns = Columns {
    names: &["conversations", "conversation", "messages"],
    plain_text: false,
    advice: "ShareGPT records have a `conversations` list, prompts a `prompt` or `messages`, and traces a `timestamp`; for other files, use --dataset-name custom or trace",
};

/// The path of the full ShareGPT file, which is downloaded unless it is cached.
pub fn download() -> Result<PathBuf> {
    let path = Hub::from_env().dataset(HUB_DATASET).and_then(|repo| repo.file(HUB_FILE));
    path.context("no --dataset-path was given, so ShareGPT must be downloaded")
}

/// Checks that the file is sound, and holds conversations. vLLM's sample ignores roles, so it needs no answer.
pub fn check(file: &DataFile, needs_an_answer: bool) -> Result<()> {
    let mut bytes = 0;
    let mut has_lists = false;
    let mut is_usable = false;
    file.read(&COLUMNS, &mut |row| {
        if bytes < CHECKED_BYTES {
            bytes += row.size();
            let fields = row.fields()?;
            has_lists = has_lists || fields.list(COLUMNS.names).is_some();
            is_usable = is_usable || has_an_answer(&fields) || (has_lists && !needs_an_answer);
        } else {
            row.check_syntax()?;
        }
        let is_refused = bytes >= CHECKED_BYTES && !is_usable;
        Ok(if is_refused { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let path = file.path.display();
    ensure!(has_lists, "{path} holds no conversations. {}", COLUMNS.advice);
    ensure!(is_usable, "{path} has no usable prompt; ShareGPT needs a user's turn and the reply to it");
    Ok(())
}

/// Whether a row is a conversation in which a user's turn was answered.
pub fn has_an_answer(row: &Fields) -> bool {
    let (_, pairs) = pair_by_role(row, &mut Accounts::default());
    !pairs.is_empty()
}

pub fn draw(file: &DataFile, multi_turn: bool, collector: &mut Collector) -> Result<()> {
    let mut accounts = Accounts::default();
    let truncated_at = visit_rows(file, &COLUMNS, collector, &mut accounts, |row, collector, accounts| {
        let source_row = row.number;
        let read =
            accounts.read_row(row, |fields, accounts| Ok(read(fields, multi_turn, collector.draw, accounts)));
        if let Some(conversation) = read.with_context(|| file.path.display().to_string())? {
            collector.offer_row(conversation, source_row, accounts);
        }
        Ok(())
    })?;
    collector.close(accounts);
    collector.note_sample();
    // A sample of part of the file is still a sample of ShareGPT, so this is no reason to stop.
    if let Some(line) = truncated_at {
        collector.note(format!(
            "{} is cut short at line {line}, so only the conversations before that were drawn from.",
            file.name()
        ));
    }
    Ok(())
}

fn read(row: &Fields, multi_turn: bool, draw: &Draw, accounts: &mut Accounts) -> Reading<Conversation> {
    row.ignore(&["id"]);
    let (system, pairs) = pair_by_role(row, accounts);
    if pairs.is_empty() {
        return Reading::LeftOut(LeftOut::NoAnswer);
    }
    let pairs = pairs.into_iter().take(if multi_turn { usize::MAX } else { 1 });
    let mut turns: Vec<_> = pairs.map_while(|(prompt, reply)| turn(prompt, &reply, 0, draw)).collect();
    let Some(first) = turns.first_mut() else { return Reading::LeftOut(LeftOut::LengthFilter) };
    match system {
        Some(system) if multi_turn => {
            first.input_len += draw.tokenizer.count(&system);
            first.messages.insert(0, Message::new("system", system));
        }
        Some(_) => {
            accounts.note("system prompts were not sent. --multi-turn and --dataset-name custom send them.")
        }
        None => {}
    }
    Reading::Used(Conversation::of(turns))
}

/// The system prompt, and each user's turn that the assistant answered, with its answer.
fn pair_by_role(row: &Fields, accounts: &mut Accounts) -> (Option<String>, Vec<(String, String)>) {
    let mut system = None;
    let mut asked = None;
    let mut pairs = Vec::new();
    for entry in row.list(COLUMNS.names).unwrap_or_default().into_iter().map(Fields::from_cell) {
        let Some(text) = entry.text(&["value", "content", "text"]) else { continue };
        match entry.text(&["from", "role"]).unwrap_or_default().trim().to_lowercase().as_str() {
            "human" | "user" => asked = Some(text),
            "gpt" | "chatgpt" | "bing" | "bard" | "assistant" => {
                pairs.extend(asked.take().map(|asked| (asked, text)))
            }
            "system" if pairs.is_empty() => system = Some(text),
            "system" => {}
            _ => accounts.note("turns whose role is not a user's, an assistant's or `system` were left out."),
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
