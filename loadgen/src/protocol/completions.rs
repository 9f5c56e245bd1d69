//! OpenAI's Completions API, whose prompt is plain text.

use datasets::Message;

use super::{Fields, Protocol, openai};

pub const API: Protocol = Protocol {
    names: &["openai", "vllm", "sglang"],
    path: "/completions",
    takes_messages: false,
    prompt_fields: |messages| {
        Fields::from_iter([("prompt".into(), messages.iter().map(Message::text).collect::<String>().into())])
    },
    stream_fields: openai::stream_fields,
    length_field: "max_tokens",
    alternative_length_field: Some("max_completion_tokens"),
    optional_fields: openai::OPTIONAL_FIELDS,
    decode: openai::decode,
};
