//! OpenAI's Chat Completions API, whose prompt is a list of messages.

use serde_json::json;

use super::{Fields, Protocol, openai};

pub const API: Protocol = Protocol {
    names: &["openai-chat"],
    path: "/chat/completions",
    headers: &[],
    takes_messages: true,
    prompt_fields: |messages| Fields::from_iter([("messages".into(), json!(messages))]),
    decode_whole: openai::decode,
    generation: Some(openai::GENERATION),
};
