//! OpenAI's Embeddings API, which answers a text with one vector.

use datasets::Message;
use runs::Cause;
use serde_json::Value;

use super::{Event, Failure, Fields, Protocol, json_reply, pooled};

pub const API: Protocol = Protocol {
    names: &["openai-embeddings"],
    path: "/embeddings",
    headers: &[],
    takes_messages: false,
    prompt_fields,
    decode_whole,
    generation: None,
};

/// Each message is a text of the batch.
fn prompt_fields(messages: &[Message]) -> Fields {
    let input = match messages {
        [only] => only.text().into(),
        batch => batch.iter().map(Message::text).collect(),
    };
    Fields::from_iter([("input".into(), input)])
}

/// A broken kernel gives zeros, or NaNs that JSON writes as null.
fn decode_whole(body: &str) -> Result<Event<'_>, Failure> {
    let reply = json_reply(body)?;
    let is_sound = match &reply["data"][0]["embedding"] {
        Value::Array(numbers) => {
            numbers.iter().all(Value::is_number) && numbers.iter().any(|number| number.as_f64() != Some(0.0))
        }
        Value::String(base64) => base64.contains(|digit| digit != 'A' && digit != '='),
        _ => false,
    };
    let broken = || Failure::new(Cause::Malformed, "the embedding is missing, all zeros, or not all numbers");
    is_sound.then(|| pooled(&reply)).ok_or_else(broken)
}
