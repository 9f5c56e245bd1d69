//! The conversations, turns and messages that a dataset yields.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};

/// One user's requests. Each turn after the first follows the server's reply to the one before.
#[derive(Clone, Debug, PartialEq)]
pub struct Conversation {
    /// At least one turn.
    pub turns: Vec<Turn>,
    /// When a trace has it arrive.
    pub recorded_at: Option<Duration>,
    /// Whether its text is generated, so that a salt can replace its first tokens.
    pub generated: bool,
    /// How many times the dataset had been repeated before this was drawn.
    pub lap: u64,
}

/// One request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    /// The messages that it adds to the history.
    pub messages: Vec<Message>,
    /// Their length, without the tokens that a server adds.
    pub input_len: u32,
    /// The length of the reply to ask for.
    pub output_len: u32,
    /// Request fields of its own, such as `tools` or `temperature`.
    pub fields: Map<String, Value>,
    /// How long its user waits after the reply before.
    pub delay: Duration,
}

/// An OpenAI chat message.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
    /// Such as `user`.
    pub role: String,
    /// A string, or a list of parts.
    pub content: Value,
    /// Any other fields, such as `tool_calls`, to be sent as they are.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Conversation {
    /// A conversation of one request.
    pub fn single(turn: Turn) -> Self {
        Self::of(vec![turn])
    }

    /// A conversation of real text.
    pub fn of(turns: Vec<Turn>) -> Self {
        Self { turns, recorded_at: None, generated: false, lap: 0 }
    }
}

impl Message {
    /// A message of plain text.
    pub fn new(role: &str, text: impl Into<String>) -> Self {
        Self { role: role.into(), content: Value::String(text.into()), other: Map::new() }
    }

    /// Its text, or the text among its parts.
    pub fn text(&self) -> String {
        match &self.content {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            content => content.as_str().unwrap_or("").into(),
        }
    }

    /// The string that its text begins with.
    pub(crate) fn opening_mut(&mut self) -> Option<&mut String> {
        let text = match &mut self.content {
            Value::Array(parts) => parts.iter_mut().find_map(|part| part.get_mut("text"))?,
            content => content,
        };
        if let Value::String(text) = text { Some(text) } else { None }
    }
}
