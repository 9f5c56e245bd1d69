//! Request bodies, serialised ahead of their time.

use bytes::Bytes;
use datasets::{Message, Turn};
use serde_json::{Map, Value};

/// A prompt's tokens are computed several times faster than a reply's.
const PROMPT_TOKENS_PER_WORK: u32 = 4;

/// What every body of a run has in common.
#[derive(Clone, Debug)]
pub struct Template {
    pub chat: bool,
    /// The field that holds the output length.
    pub length_field: &'static str,
    /// The model, the sampling settings and so on.
    pub fields: Map<String, Value>,
}

/// One request, ready to send.
#[derive(Clone, Debug)]
pub struct Request {
    /// JSON whose last field is the prompt, or the list of messages.
    pub body: Bytes,
    /// Where in `body` the first message starts.
    messages_at: usize,
    /// The prompt's length as the server should count it.
    pub input_len: u32,
    pub max_tokens: u32,
    work: u64,
}

impl Template {
    /// The request for `turn`, to whose prompt the server adds `overhead` tokens.
    pub fn request(&self, turn: &Turn, overhead: u32) -> Request {
        let mut fields = self.fields.clone();
        fields.insert(self.length_field.into(), turn.output_len.into());
        let head = Value::Object(fields).to_string();
        let (name, prompt) = match self.chat {
            true => ("messages", serde_json::to_string(&turn.messages).expect("messages are JSON")),
            false => (
                "prompt",
                Value::from(turn.messages.iter().map(Message::text).collect::<String>()).to_string(),
            ),
        };
        let head = format!("{},\"{name}\":", &head[..head.len() - 1]);
        Request {
            body: [&head, &prompt, "}"].concat().into(),
            messages_at: head.len() + "[".len(),
            input_len: turn.input_len + overhead,
            max_tokens: turn.output_len,
            work: work(turn.input_len, turn.output_len),
        }
    }
}

/// The rough cost to a server of a prompt and a reply of these lengths.
pub fn work(input_len: u32, output_len: u32) -> u64 {
    u64::from(input_len / PROMPT_TOKENS_PER_WORK) + u64::from(output_len)
}

impl Request {
    /// This chat request with a history ahead of it: the request `before`, and the server's `answer`
    /// to that, which together are `tokens` long.
    pub fn after(&self, before: &Self, answer: &str, tokens: u32) -> Self {
        let history = &before.body[before.messages_at..before.body.len() - "]}".len()];
        let answer = serde_json::to_vec(&Message::new("assistant", answer)).expect("a message is JSON");
        let (head, own) = self.body.split_at(self.messages_at);
        let body = [head, history, b",", &answer, b",", own].concat().into();
        Self { body, input_len: tokens.saturating_add(self.input_len), ..*self }
    }

    /// Its rough cost to a server, for a progress bar.
    pub fn work(&self) -> u64 {
        self.work
    }

    /// How much of that is done once this many chunks have come.
    pub fn work_after(&self, chunks: usize) -> u64 {
        if chunks == 0 { 0 } else { self.work - u64::from(self.max_tokens).saturating_sub(chunks as u64) }
    }
}
