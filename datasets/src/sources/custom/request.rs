//! The request in one row of a user's file. Whatever the row holds is sent, or is noted as left out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use formats::numbers;
use serde_json::{Map, Value};

use crate::accounts::{Accounts, LeftOut, Reading};
use crate::files::{Columns, Fields, TokenCount, unpacked};
use crate::{Message, classes};

/// `messages`, then the names of a prompt, in order of preference. `text` comes late, since instruction datasets
/// keep the prompt with its answer there.
pub const COLUMNS: Columns = Columns {
    names: &[
        "messages",
        "prompt",
        "prompts",
        "turns",
        "question",
        "instruction",
        "query",
        "textinput",
        "text",
        "input",
        "problem",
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
    "maxoutputtokens",
];
/// The columns that are sent as request fields. A column such as `n` or `seed` may mean anything, so it is sent only
/// from a batch line's `body`.
const REQUEST_FIELDS: [&str; 10] = [
    "tools",
    "tool_choice",
    "response_format",
    "chat_template_kwargs",
    "temperature",
    "top_p",
    "top_k",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
];
/// These fields of a `body` are the benchmark's to decide.
const RESERVED_FIELDS: [&str; 3] = ["model", "stream", "stream_options"];
/// This is about two million tokens. Tokenising takes a hundred times a text's size in memory.
const MAX_PROMPT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Request {
    /// The messages that each turn adds. There is at least one turn.
    pub turns: Vec<Vec<Message>>,
    pub output_len: Option<TokenCount>,
    /// The answer that the row's messages ended with. It is never sent.
    pub reference_answer: Option<String>,
    pub fields: Map<String, Value>,
    pub session: Option<String>,
    pub class: Option<Arc<str>>,
    pub source_row: Option<u32>,
    pub delay: Duration,
    pub needs_chat: bool,
    /// Whether the row is written as chat messages, even if as only one.
    pub has_messages: bool,
}

impl Request {
    pub fn read(fields: &Fields, accounts: &mut Accounts) -> Result<Reading<Self>> {
        let class = classes::of_row(fields);
        let source_row = fields.source_row;
        let request = match fields.get(&["body"]).filter(|body| body.is_object()) {
            Some(body) => Self::from_batch_line(fields, &body.clone().into(), accounts)?,
            None => Self::from_columns(fields, accounts)?,
        };
        Ok(request.map_or(Reading::LeftOut(LeftOut::Blank), |request| {
            Reading::Used(Self { class, source_row, ..request })
        }))
    }

    /// Reads a line of OpenAI's batch format.
    fn from_batch_line(line: &Fields, body: &Fields, accounts: &mut Accounts) -> Result<Option<Self>> {
        let url = line.text(&["url"]).unwrap_or_default();
        let Some(mut request) = Self::from_prompt(body, accounts)? else { return Ok(None) };
        if url.ends_with("/responses") {
            accounts.note("requests for the Responses API were sent to the chat API.");
        } else {
            ensure!(
                url.is_empty() || url.ends_with("/completions"),
                "the request is for {url:.80}, which generates no text; remove the row"
            );
            let others = body.unread().filter(|(name, _)| !RESERVED_FIELDS.contains(name));
            request.fields = others.map(|(name, value)| (name.into(), value.clone())).collect();
            request.fields.keys().for_each(|name| _ = body.get(&[&Fields::plain_name(name)]));
        }
        request.needs_chat |= url.ends_with("/chat/completions") || url.ends_with("/responses");
        // These two only say how to deliver the line.
        line.ignore(&["customid", "method"]);
        accounts.add_unread(body);
        Ok(Some(request))
    }

    fn from_columns(fields: &Fields, accounts: &mut Accounts) -> Result<Option<Self>> {
        let Some(mut request) = Self::from_prompt(fields, accounts)? else { return Ok(None) };
        for name in REQUEST_FIELDS {
            let Some(cell) = fields.get(&[&Fields::plain_name(name)]) else { continue };
            let number = cell.as_str().and_then(numbers::parse_alone).filter(|number| number.fract() != 0.0);
            request.fields.insert(name.into(), number.map_or_else(|| unpacked(cell.clone()), Value::from));
        }
        request.needs_chat |= request.fields.contains_key("tools");
        request.session = fields.text(&["sessionid", "conversationid"]);
        if let Some(delay) = request.session.as_ref().and_then(|_| fields.text(&["delay", "delayms"])) {
            let seconds = numbers::parse_alone(&delay).filter(|&ms| ms <= 1e9).map(|ms| ms / 1e3);
            request.delay = (seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
                .with_context(|| format!("the delay {delay:?} is not a number of milliseconds"))?;
        }
        Ok(Some(request))
    }

    /// Reads the messages and the output length.
    fn from_prompt(fields: &Fields, accounts: &mut Accounts) -> Result<Option<Self>> {
        let mut turns = turns(fields)?;
        let Some(first) = turns.first_mut().filter(|messages| !messages.is_empty()) else {
            return Ok(None);
        };
        let reference_answer = first.pop_if(|last| last.role == "assistant").map(|last| last.text());
        ensure!(!first.is_empty(), "the only message is the assistant's; give the user's too");
        if reference_answer.is_some() {
            accounts.note("an assistant's message at the end of a row is its answer, and was not sent.");
        }
        let system = fields.text(&["system", "systemprompt", "instructions"]);
        first.splice(0..0, system.map(|text| Message::new("system", text)));
        let bytes: usize = turns.iter().flatten().map(|message| message.text().len()).sum();
        ensure!(
            bytes <= MAX_PROMPT_BYTES,
            "the prompt is over {} MiB of text; shorten it",
            MAX_PROMPT_BYTES >> 20
        );
        let output_len = fields.count(OUTPUT_LEN)?;
        ensure!(
            output_len.is_none_or(|count| count.get(None) > 0),
            "the output length is 0; give 1 or more, or leave it blank"
        );
        let is_bare = |messages: &[Message]| matches!(messages, [only] if only.role == "user" && only.content.is_string());
        let needs_chat = turns.len() > 1 || !is_bare(&turns[0]);
        let has_messages = fields.get(&["messages"]).is_some();
        Ok(Some(Self { turns, output_len, reference_answer, needs_chat, has_messages, ..Self::default() }))
    }
}

/// The messages of each turn. A blank prompt has none.
fn turns(fields: &Fields) -> Result<Vec<Vec<Message>>> {
    let user = |text: &str| vec![Message::new("user", text)];
    let Some(name) = COLUMNS.names.iter().copied().find(|name| fields.get(&[name]).is_some()) else {
        ensure!(
            fields.has(COLUMNS.names) || fields.is_blank(),
            "no prompt among {}; {}",
            fields.names(),
            COLUMNS.advice
        );
        return Ok(Vec::new());
    };
    let list = fields.list(&[if name == "turns" { name } else { "messages" }, name]);
    match (name, list, fields.text(&[name])) {
        // MT-Bench has a user's turns and no answers.
        ("turns", Some(list), _) if list.iter().all(Value::is_string) => {
            Ok(list.iter().filter_map(Value::as_str).map(user).collect())
        }
        (_, Some(list), _) => Ok(vec![list.into_iter().map(message).collect::<Result<_>>()?]),
        // Alpaca and Dolly keep the text that an instruction is about in a second column.
        ("instruction" | "question", _, Some(asked)) => {
            let about =
                fields.text(&["input", "context"]).map_or(String::new(), |text| format!("\n\n{text}"));
            Ok(vec![user(&(asked + &about))])
        }
        (_, _, Some(prompt)) if name != "messages" => Ok(vec![user(&prompt)]),
        _ => bail!("a prompt must be text, and `messages` a list of objects"),
    }
}

pub fn message(value: Value) -> Result<Message> {
    let Value::Object(fields) = unpacked(value) else {
        bail!("a prompt must be text, and `messages` a list of objects")
    };
    let mut message = Message { content: Value::Null, ..Message::new("", "") };
    // Parquet gives every message every field, as null where it has none.
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        match name.trim().to_lowercase().as_str() {
            "role" => message.role = value.as_str().unwrap_or("").trim().to_lowercase(),
            "content" => message.content = value,
            _ => drop(message.other.insert(name, value)),
        }
    }
    ensure!(!message.role.is_empty(), "a message has no `role`; give each a `role` and a `content`");
    Ok(message)
}
