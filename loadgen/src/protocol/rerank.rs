//! The Rerank API of vLLM, SGLang, llama.cpp, Jina and Cohere, which scores documents against a query.

use datasets::Message;
use runs::Cause;
use serde_json::json;

use super::{Event, Failure, Fields, Protocol, json_reply, pooled};

/// A prompt's first word in so many makes the query.
const WORDS_FOR_EACH_QUERY_WORD: usize = 8;

pub const API: Protocol = Protocol {
    names: &["vllm-rerank"],
    path: "/rerank",
    headers: &[],
    takes_messages: false,
    prompt_fields,
    decode_whole,
    generation: None,
};

/// The start of the prompt is the query, and the rest is one document. Together they have the prompt's tokens.
fn prompt_fields(messages: &[Message]) -> Fields {
    let text: String = messages.iter().map(Message::text).collect();
    let spaces: Vec<_> = text.match_indices(' ').map(|(place, _)| place).filter(|&place| place > 0).collect();
    let split = spaces.get(spaces.len() / WORDS_FOR_EACH_QUERY_WORD).map(|&place| text.split_at(place));
    let (query, document) = split.unwrap_or((&text, &text));
    Fields::from_iter([("query".into(), query.into()), ("documents".into(), json!([document]))])
}

fn decode_whole(body: &str) -> Result<Event<'_>, Failure> {
    let reply = json_reply(body)?;
    // SGLang and TEI answer with a bare list.
    let has_score = reply["results"][0]["relevance_score"].is_number() || reply[0]["score"].is_number();
    if has_score {
        Ok(pooled(&reply))
    } else {
        Err(Failure::new(Cause::Malformed, "the reply has no relevance_score"))
    }
}
