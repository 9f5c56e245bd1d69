//! The APIs that a benchmark can speak. Each is one file with a [`Protocol`], listed in [`ALL`].

mod chat;
mod completions;
mod failure;
mod openai;

use std::borrow::Cow;

use datasets::Message;
use serde_json::{Map, Value};

pub use failure::{Failure, error_message};

/// Every API. The first that can carry a dataset's prompts is the default.
pub const ALL: &[&Protocol] = &[&completions::API, &chat::API];

/// Fields of a request's JSON body.
pub type Fields = Map<String, Value>;

/// All that differs between one API and another.
pub struct Protocol {
    /// The values of `--backend` that select this API. Runs are stored with the first.
    pub names: &'static [&'static str],
    /// The endpoint's path below `/v1`.
    pub path: &'static str,
    /// Whether a request can hold several messages, and so a conversation's history.
    pub takes_messages: bool,
    /// Makes the fields that hold a request's prompt.
    pub prompt_fields: fn(&[Message]) -> Fields,
    /// Makes the fields that ask for a streamed reply with token counts.
    pub stream_fields: fn() -> Fields,
    /// The field that limits the reply's length.
    pub length_field: &'static str,
    /// Another name for `length_field`, which is used if the server's error asks for it.
    pub alternative_length_field: Option<&'static str>,
    /// Fields that the probe leaves out if the server rejects them, in the order that it tries them.
    pub optional_fields: &'static [&'static str],
    /// Decodes the data of one server-sent event.
    pub decode: fn(&str) -> Result<Event<'_>, Failure>,
}

/// One event of a streamed reply, in terms that no API owns.
pub enum Event<'a> {
    /// A chunk has one delta for each of the request's choices, and may have none.
    Chunk { deltas: Vec<Delta<'a>>, usage: Option<Usage> },
    /// The server has said that the stream is over.
    Done,
}

/// What one chunk adds to one choice. A text that is present but empty differs from one that is absent.
#[derive(Default)]
pub struct Delta<'a> {
    /// The choice's index, from 0.
    pub choice: u32,
    pub answer: Option<Cow<'a, str>>,
    pub reasoning: Option<Cow<'a, str>>,
    /// The names and arguments of the tool calls, joined.
    pub tool_calls: Option<String>,
    pub finish_reason: Option<String>,
    /// Whether the chunk names the speaker, as one that only opens a reply does.
    pub has_role: bool,
}

/// The server's token counts for a request so far.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub input: Option<u32>,
    pub output: Option<u32>,
    /// The input tokens that came from a prefix cache.
    pub cached: Option<u32>,
    /// The output tokens that were reasoning.
    pub reasoning: Option<u32>,
}

impl Protocol {
    /// The API that an endpoint's path belongs to, if the path tells.
    pub fn for_path(path: &str) -> Option<&'static Self> {
        ALL.iter().copied().filter(|api| path.ends_with(api.path)).max_by_key(|api| api.path.len())
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Whether the benchmark must decide `field` itself, so that `--extra-body` may not.
    pub fn reserves(&self, field: &str) -> bool {
        [Some("stream"), Some(self.length_field), self.alternative_length_field].contains(&Some(field))
            || (self.prompt_fields)(&[]).contains_key(field)
    }
}

impl PartialEq for Protocol {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}
