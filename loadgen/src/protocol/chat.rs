//! OpenAI's Chat Completions API, whose prompt is a list of messages.

use serde_json::json;

use super::{Fields, Protocol, openai};

pub const API: Protocol = Protocol {
    names: &["openai-chat"],
    path: "/chat/completions",
    takes_messages: true,
    prompt_fields: |messages| Fields::from_iter([("messages".into(), json!(messages))]),
    stream_fields: openai::stream_fields,
    length_field: "max_tokens",
    alternative_length_field: Some("max_completion_tokens"),
    optional_fields: openai::OPTIONAL_FIELDS,
    decode: openai::decode,
};
