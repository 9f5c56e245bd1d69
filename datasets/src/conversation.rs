//! The conversations, turns and messages that a dataset yields.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::Image;

/// The requests of one user or one agent. A turn follows the reply to the one before, unless it has [`Links`].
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
    /// How long it waits after the replies that it follows, for a user to think or a tool to run.
    pub delay: Duration,
    /// Its place among an agent's calls.
    pub links: Option<Links>,
    /// Content that [`Filler::complete`](crate::Filler::complete) makes only when the request is built.
    pub deferred: Option<Deferred>,
    /// If it comes from a request log, the path that it was posted to. Its `fields` are then its whole body.
    pub logged_path: Option<String>,
}

/// The earlier turns that a turn depends on, by their indices.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Links {
    /// The turns that must end first. With none, its delay counts from the start of the conversation.
    pub waits_for: Vec<usize>,
    /// The one of those whose history and reply it continues. With none, its messages are its whole prompt.
    pub continues: Option<usize>,
}

/// A user's message that would take much memory or time to make ahead.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Deferred {
    /// Its generated text, in parts that each have a seed and a length.
    pub text: Vec<(u64, u32)>,
    /// The images that follow the text.
    pub images: Vec<Image>,
    /// For a batch of texts, how many of the parts make each. Every text is then a message of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts_per_text: Option<usize>,
}

impl Turn {
    /// The turns that it depends on, if it is the one at `index`.
    pub fn links_at(&self, index: usize) -> Links {
        let previous = index.checked_sub(1);
        let in_sequence = || Links { waits_for: previous.into_iter().collect(), continues: previous };
        self.links.clone().unwrap_or_else(in_sequence)
    }

    /// A turn whose message is generated.
    pub(crate) fn generated(deferred: Deferred, output_len: u32) -> Self {
        let input_len = deferred.text.iter().fold(0_u32, |sum, part| sum.saturating_add(part.1));
        Self { input_len, output_len, deferred: Some(deferred), ..Self::default() }
    }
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

    /// Whether it holds an image or the like, whose tokens only the server can count.
    pub fn has_media(&self) -> bool {
        self.content.as_array().is_some_and(|parts| parts.iter().any(|part| part.get("text").is_none()))
    }

    /// Puts `text` before its own.
    pub fn prepend(&mut self, text: &str) {
        self.opening_mut().into_iter().for_each(|own| own.insert_str(0, text));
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
