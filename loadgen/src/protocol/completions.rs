//! OpenAI's Completions API, whose prompt is plain text.

use datasets::Message;

use super::{Fields, Protocol, openai};

pub const API: Protocol = Protocol {
    names: &["openai", "vllm", "sglang"],
    path: "/completions",
    headers: &[],
    takes_messages: false,
    prompt_fields: |messages| {
        Fields::from_iter([("prompt".into(), messages.iter().map(Message::text).collect::<String>().into())])
    },
    decode_whole: openai::decode,
    generation: Some(openai::GENERATION),
};
