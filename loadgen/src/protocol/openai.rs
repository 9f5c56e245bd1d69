//! The format of replies that OpenAI's Completions and Chat Completions APIs share.

use std::borrow::Cow;

use runs::Cause;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Delta, Event, Failure, Fields, Generation, Usage};

pub const GENERATION: Generation = Generation {
    stream_fields: || {
        Fields::from_iter([
            ("stream".into(), true.into()),
            ("stream_options".into(), json!({"include_usage": true})),
        ])
    },
    length_field: "max_tokens",
    alternative_length_field: Some("max_completion_tokens"),
    optional_fields: &["stream_options", "ignore_eos", "temperature"],
    decode,
};

/// A whole reply has the form of one chunk.
pub fn decode(data: &str) -> Result<Event<'_>, Failure> {
    if data == "[DONE]" {
        return Ok(Event::Done);
    }
    let chunk: Chunk = serde_json::from_str(data).map_err(|error| {
        Failure::new(Cause::Malformed, format!("not a completion ({error}): {data:.200}"))
    })?;
    // Old vLLM marks an error with `object`, and the others with `error`.
    if chunk.error.is_some() || chunk.object.is_some_and(|object| object.0.get() == "\"error\"") {
        return Err(Failure::in_stream(data));
    }
    let deltas = chunk.choices.unwrap_or_default().into_iter().map(Choice::into_delta);
    Ok(Event::Chunk { deltas: deltas.collect::<Result<_, _>>()?, usage: chunk.usage.map(Usage::from) })
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<ChunkUsage>,
    error: Option<IgnoredAny>,
    #[serde(borrow)]
    object: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(borrow, alias = "message")]
    delta: Option<ChatDelta<'a>>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct ChatDelta<'a> {
    role: Option<IgnoredAny>,
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    refusal: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning_content: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning_details: Option<Text<'a>>,
    #[serde(borrow)]
    thinking: Option<Text<'a>>,
    tool_calls: Option<Vec<Value>>,
    function_call: Option<Value>,
}

#[derive(Deserialize)]
struct ChunkUsage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    total_tokens: Option<u32>,
    prompt_tokens_details: Option<UsageDetails>,
    completion_tokens_details: Option<UsageDetails>,
}

#[derive(Deserialize)]
struct UsageDetails {
    cached_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
}

/// A JSON string, or a list of parts that each have a `text`. Most strings are borrowed, not copied.
#[derive(Clone, Copy, Deserialize)]
struct Text<'a>(#[serde(borrow)] &'a RawValue);

impl<'a> Choice<'a> {
    fn into_delta(self) -> Result<Delta<'a>, Failure> {
        match self.finish_reason.as_deref() {
            Some("abort" | "cancelled") => {
                Err(Failure::new(Cause::Aborted, "the server gave up the request"))
            }
            Some("content_filter") => {
                Err(Failure::new(Cause::Filtered, "the finish reason was \"content_filter\""))
            }
            Some("error") => Err(Failure::new(Cause::StreamError, "the finish reason was \"error\"")),
            _ => {
                let chat = self.delta.unwrap_or_default();
                let reasoning =
                    longest([chat.reasoning_content, chat.reasoning, chat.reasoning_details, chat.thinking]);
                Ok(Delta {
                    has_role: chat.role.is_some(),
                    choice: self.index.unwrap_or(0),
                    answer: longest([self.text, chat.content, chat.refusal]),
                    reasoning: chat.content.and_then(Text::thinking).or(reasoning),
                    tool_calls: chat.tool_call_text(),
                    chat_tool_calls: chat.tool_calls.unwrap_or_default(),
                    // TGI sends an empty finish reason until the end.
                    finish_reason: self.finish_reason.filter(|reason| !reason.is_empty()),
                })
            }
        }
    }
}

impl ChatDelta<'_> {
    fn tool_call_text(&self) -> Option<String> {
        let functions = self.tool_calls.iter().flatten().map(|call| &call["function"]);
        let text =
            |function: &Value| ["name", "arguments"].map(|key| function[key].as_str().unwrap_or("")).concat();
        functions.chain(&self.function_call).map(text).reduce(|all, next| all + &next)
    }
}

impl From<ChunkUsage> for Usage {
    fn from(usage: ChunkUsage) -> Self {
        Self {
            input: usage.prompt_tokens,
            output: usage.completion_tokens,
            cached: usage.prompt_tokens_details.and_then(|details| details.cached_tokens),
            reasoning: usage.completion_tokens_details.and_then(|details| details.reasoning_tokens),
        }
        .with_total(usage.total_tokens)
    }
}

/// Servers fill one of several fields, and may leave the others empty or repeat the text in them.
fn longest<const N: usize>(texts: [Option<Text<'_>>; N]) -> Option<Cow<'_, str>> {
    texts.into_iter().flatten().map(Text::decode).max_by_key(|text| text.len())
}

/// A part of a reasoning's details may be a summary.
fn text_of_part(part: &Value) -> Option<&str> {
    part["text"].as_str().or(part["summary"].as_str())
}

impl<'a> Text<'a> {
    /// The reasoning among a content's parts, where Mistral and Databricks put it.
    fn thinking(self) -> Option<Cow<'a, str>> {
        let raw = self.0.get();
        if !raw.starts_with('[') {
            return None;
        }
        let mut text = String::new();
        for part in serde_json::from_str::<Vec<Value>>(raw).ok()? {
            text += part["thinking"].as_str().unwrap_or_default();
            let pieces =
                [&part["thinking"], &part["summary"]].into_iter().filter_map(Value::as_array).flatten();
            text.extend(pieces.filter_map(text_of_part));
        }
        if text.is_empty() { None } else { Some(text.into()) }
    }

    fn decode(self) -> Cow<'a, str> {
        let raw = self.0.get();
        if let Some(plain) = raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
            && !plain.contains('\\')
        {
            return plain.into();
        }
        match serde_json::from_str(raw) {
            Ok(Value::String(text)) => text.into(),
            Ok(Value::Array(parts)) => parts.iter().filter_map(text_of_part).collect(),
            // Half of a surrogate pair is not valid text, but it still counts as output.
            _ => char::REPLACEMENT_CHARACTER.to_string().into(),
        }
    }
}
