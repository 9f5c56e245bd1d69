//! Anthropic's Messages API. The system prompt is a field of its own, and a reply is a series of content blocks.

use datasets::Message;
use runs::Cause;
use serde_json::{Value, json};

use super::{Delta, Event, Failure, Fields, Generation, Protocol, Usage, count, json_reply};

pub const API: Protocol = Protocol {
    names: &["anthropic"],
    path: "/messages",
    headers: &[("anthropic-version", "2023-06-01")],
    takes_messages: true,
    prompt_fields,
    decode_whole,
    generation: Some(Generation {
        stream_fields: || Fields::from_iter([("stream".into(), true.into())]),
        length_field: "max_tokens",
        alternative_length_field: None,
        optional_fields: &["ignore_eos", "temperature"],
        decode,
    }),
};

fn prompt_fields(messages: &[Message]) -> Fields {
    let (system, others): (Vec<_>, Vec<_>) =
        messages.iter().partition(|one| matches!(&*one.role, "system" | "developer"));
    let system = system.into_iter().map(Message::text).reduce(|all, next| all + "\n\n" + &next);
    [("messages".into(), json!(others))]
        .into_iter()
        .chain(system.map(|text| ("system".into(), text.into())))
        .collect()
}

fn decode(data: &str) -> Result<Event<'_>, Failure> {
    if data == "[DONE]" {
        return Ok(Event::Done);
    }
    let event = json_reply(data)?;
    let (delta, usage) = match event["type"].as_str().unwrap_or_default() {
        // The output that the first event counts has not been sent yet.
        "message_start" => (Delta::default(), Some(Usage { output: None, ..usage_of(&event["message"]) })),
        "content_block_start" => {
            let tool_calls = event["content_block"]["name"].as_str().map(String::from);
            (Delta { tool_calls, ..Delta::default() }, None)
        }
        "content_block_delta" => (output_of(std::slice::from_ref(&event["delta"])), None),
        "message_delta" => (
            Delta { finish_reason: finish_reason(&event["delta"])?, ..Delta::default() },
            Some(usage_of(&event)),
        ),
        "message_stop" => return Ok(Event::Done),
        _ => (Delta::default(), None),
    };
    Ok(Event::Chunk { deltas: vec![delta], usage })
}

fn decode_whole(body: &str) -> Result<Event<'_>, Failure> {
    let message = json_reply(body)?;
    let output = output_of(message["content"].as_array().map_or(&[], Vec::as_slice));
    let delta = Delta { finish_reason: finish_reason(&message)?, ..output };
    Ok(Event::Chunk { deltas: vec![delta], usage: Some(usage_of(&message)) })
}

/// The output in whole content blocks, or in their deltas.
fn output_of(blocks: &[Value]) -> Delta<'static> {
    let joined = |keys: &[&str]| {
        let values = blocks.iter().flat_map(|block| keys.iter().filter_map(|&key| block.get(key)));
        let texts = values
            .filter(|value| !value.is_null())
            .map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
        texts.reduce(|all, next| all + &next)
    };
    Delta {
        answer: joined(&["text"]).map(Into::into),
        reasoning: joined(&["thinking"]).map(Into::into),
        tool_calls: joined(&["name", "input", "partial_json"]),
        ..Delta::default()
    }
}

/// The stop reason, under OpenAI's name for it.
fn finish_reason(message: &Value) -> Result<Option<String>, Failure> {
    Ok(match message["stop_reason"].as_str() {
        Some("refusal") => return Err(Failure::new(Cause::Filtered, "the stop reason was \"refusal\"")),
        Some("max_tokens" | "model_context_window_exceeded") => Some("length".into()),
        Some("tool_use") => Some("tool_calls".into()),
        other => other.map(|_| "stop".into()),
    })
}

/// This API counts the tokens that a cache gave or took apart from `input_tokens`.
fn usage_of(message: &Value) -> Usage {
    let [fresh, read, written, output] =
        ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"]
            .map(|key| count(&message["usage"][key]));
    let input = fresh.map(|fresh| [read, written].into_iter().flatten().fold(fresh, u32::saturating_add));
    Usage { input, output, cached: read, reasoning: None }
}
