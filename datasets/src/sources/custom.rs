//! The user's own prompts, or OpenAI messages, with or without reply lengths.

use std::ops::ControlFlow;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::shuffle::visit_rows;
use crate::draw::Collector;
use crate::files::{Columns, DataFile, Fields, Row};
use crate::{Conversation, Message, Turn};

/// The same default as vLLM's.
const DEFAULT_OUTPUT_LEN: u32 = 256;

/// `messages`, then the names of a prompt, in order of preference.
const COLUMNS: Columns = Columns {
    names: &[
        "messages",
        "prompt",
        "prompts",
        "text",
        "textinput",
        "question",
        "instruction",
        "query",
        "input",
    ],
    plain_text: true,
    advice: "name the prompts' column `prompt`, or give OpenAI `messages`",
};
const OUTPUT_LEN: &[&str] = &[
    "outputtokens",
    "outputlen",
    "outputlength",
    "outputtokenscount",
    "expectedoutputlen",
    "maxcompletiontokens",
    "maxtokens",
];

struct Request {
    messages: Vec<Message>,
    output_len: Option<u32>,
}

/// Checks every row, and tells whether any needs a chat endpoint.
pub fn needs_chat(file: &DataFile) -> Result<bool> {
    let (mut any, mut chat) = (false, false);
    file.read_whole(&COLUMNS, &mut |row| {
        if let Some(Request { messages, .. }) = request(row)? {
            any = true;
            chat |= !matches!(&messages[..], [only] if only.role == "user" && only.content.is_string());
        }
        Ok(ControlFlow::Continue(()))
    })?;
    ensure!(any, "{} holds no prompts; {}", file.path.display(), COLUMNS.advice);
    Ok(chat)
}

pub fn draw(file: &DataFile, collector: &mut Collector) -> Result<()> {
    visit_rows(file, &COLUMNS, collector, |row, collector| {
        if let Some(Request { messages, output_len }) = request(row)? {
            let input_len =
                messages.iter().map(|message| collector.draw.tokenizer.count(&message.text())).sum();
            let output_len = output_len.unwrap_or(DEFAULT_OUTPUT_LEN);
            collector.offer(Conversation::single(Turn { messages, input_len, output_len }));
        } else {
            collector.note("rows with a blank prompt were left out.".into());
        }
        Ok(())
    })?;
    Ok(())
}

/// The request in a row, unless its prompt is blank.
fn request(row: Row) -> Result<Option<Request>> {
    let place = row.place;
    let parse = |fields: Fields| {
        // A line of OpenAI's batch format holds the request in `body`.
        let fields =
            fields.get(&["body"]).filter(|body| body.is_object()).cloned().map_or(fields, Fields::from);
        let messages = match (fields.list(COLUMNS.names), fields.text(COLUMNS.names)) {
            (Some(list), _) if list.iter().all(Value::is_object) => {
                list.into_iter().map(message).collect::<Result<_>>()?
            }
            (_, Some(prompt)) if fields.get(&["messages"]).is_none() => vec![Message::new("user", prompt)],
            _ if fields.get(COLUMNS.names).is_some() => {
                bail!("a prompt must be text, and `messages` a list of objects")
            }
            _ if fields.has(COLUMNS.names) || fields.is_empty() => Vec::new(),
            _ => bail!("no prompt among {}; {}", fields.names(), COLUMNS.advice),
        };
        let output_len = fields.count(OUTPUT_LEN)?;
        ensure!(output_len != Some(0), "the output length is 0; give 1 or more, or leave it blank");
        Ok((!messages.is_empty()).then_some(Request { messages, output_len }))
    };
    parse(row.fields()?).with_context(|| place.to_string())
}

fn message(value: Value) -> Result<Message> {
    let mut message = Message { content: Value::Null, ..Message::new("", "") };
    // Parquet gives every message every field, as null where it has none.
    for (name, value) in value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match name.trim().to_lowercase().as_str() {
            "role" => message.role = value.as_str().unwrap_or("").trim().to_lowercase(),
            "content" => message.content = value.clone(),
            _ => drop(message.other.insert(name.clone(), value.clone())),
        }
    }
    ensure!(!message.role.is_empty(), "a message has no `role`; give each a `role` and a `content`");
    Ok(message)
}
