//! The APIs that a benchmark can speak. Each is one file with a [`Protocol`], listed in [`ALL`].

mod anthropic;
mod chat;
mod completions;
mod embeddings;
mod failure;
mod openai;
mod pooling;
mod rerank;
mod responses;

use std::borrow::Cow;

use datasets::Message;
use runs::Cause;
use serde_json::{Map, Value};

pub use failure::Failure;
pub use pooling::POOLING_PROBES;

/// Every API. The first that can carry a dataset's prompts is the default.
pub const ALL: &[&Protocol] =
    &[&completions::API, &chat::API, &responses::API, &anthropic::API, &embeddings::API, &rerank::API];

pub const CHAT: &Protocol = &chat::API;
pub const EMBEDDINGS: &Protocol = &embeddings::API;

/// The fields of a body that hold its prompt, in any API.
pub const PROMPT_FIELDS: [&str; 8] =
    ["prompt", "messages", "input", "query", "documents", "system", "instructions", "tools"];

/// Fields of a request's JSON body.
pub type Fields = Map<String, Value>;

/// All that differs between one API and another.
pub struct Protocol {
    /// The values of `--backend` that select this API. Runs are stored with the first.
    pub names: &'static [&'static str],
    /// The endpoint's path below `/v1`.
    pub path: &'static str,
    /// The headers that every request needs.
    pub headers: &'static [(&'static str, &'static str)],
    /// Whether a request can hold several messages, and so a conversation's history.
    pub takes_messages: bool,
    /// Makes the fields that hold a request's prompt.
    pub prompt_fields: fn(&[Message]) -> Fields,
    /// Decodes the body of a reply that was not streamed.
    pub decode_whole: Decode,
    /// This is `None` for a pooling API, which answers with vectors or scores.
    pub generation: Option<Generation>,
}

pub type Decode = fn(&str) -> Result<Event<'_>, Failure>;

/// What only an API that generates text has.
pub struct Generation {
    /// Makes the fields that ask for a streamed reply with token counts.
    pub stream_fields: fn() -> Fields,
    /// The field that limits the reply's length.
    pub length_field: &'static str,
    /// Another name for `length_field`, which is used if the server's error asks for it.
    pub alternative_length_field: Option<&'static str>,
    /// Fields that the probe leaves out if the server rejects them, in the order that it tries them.
    pub optional_fields: &'static [&'static str],
    /// Decodes the data of one server-sent event.
    pub decode: Decode,
}

/// One event of a streamed reply, or a whole reply, in terms that no API owns.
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
    /// The same calls as the chat API streams them, to go into a conversation's history.
    pub chat_tool_calls: Vec<Value>,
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

    /// What a request log's reader needs to know of this API.
    pub fn for_logs(&self) -> datasets::Api {
        let fields = (self.prompt_fields)(&[]);
        let prompt_field =
            PROMPT_FIELDS.into_iter().find(|&name| fields.contains_key(name)).unwrap_or_default();
        datasets::Api { name: self.name(), path: self.path, prompt_field }
    }

    /// Whether the benchmark must decide `field` itself, so that `--extra-body` may not.
    pub fn reserves(&self, field: &str) -> bool {
        let is_length =
            |own: &Generation| field == own.length_field || Some(field) == own.alternative_length_field;
        field == "stream"
            || self.generation.as_ref().is_some_and(is_length)
            || (self.prompt_fields)(&[]).contains_key(field)
    }
}

impl Default for &'static Protocol {
    fn default() -> Self {
        ALL[0]
    }
}

impl PartialEq for Protocol {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

/// Parses an event or a whole reply, and fails if that reports an error.
fn json_reply(data: &str) -> Result<Value, Failure> {
    let json: Value = serde_json::from_str(data)
        .map_err(|error| Failure::new(Cause::Malformed, format!("not JSON ({error}): {data:.200}")))?;
    if json["type"] == "error" || !json["error"].is_null() {
        return Err(Failure::in_stream(data));
    }
    Ok(json)
}

fn count(tokens: &Value) -> Option<u32> {
    tokens.as_u64()?.try_into().ok()
}

/// The one event of a pooling API's sound `reply`.
fn pooled(reply: &Value) -> Event<'static> {
    let usage = &reply["usage"];
    let input = [&usage["prompt_tokens"], &usage["total_tokens"], &reply[0]["meta_info"]["prompt_tokens"]]
        .into_iter()
        .find_map(count);
    let delta = Delta { finish_reason: Some("stop".into()), ..Delta::default() };
    Event::Chunk { deltas: vec![delta], usage: Some(Usage { input, ..Usage::default() }) }
}

impl Usage {
    /// These counts, with the reasoning in the output. Some servers count it apart, which only their `total` shows.
    fn with_total(self, total: Option<u32>) -> Self {
        let (Some(input @ 1..), Some(output), Some(total)) = (self.input, self.output, total) else {
            return self;
        };
        let beyond = total.saturating_sub(input).saturating_sub(output);
        let is_reasoning = match self.reasoning {
            Some(reasoning) => reasoning == beyond,
            // Some gateways add the cached tokens to the total a second time.
            None => self.cached != Some(beyond),
        };
        if beyond > 0 && is_reasoning {
            Self { output: Some(output + beyond), reasoning: Some(beyond), ..self }
        } else {
            self
        }
    }

    /// These counts, with the `earlier` ones where an event leaves some out.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            input: self.input.filter(|&tokens| tokens > 0).or(earlier.input),
            output: self.output.or(earlier.output),
            cached: self.cached.or(earlier.cached),
            reasoning: self.reasoning.or(earlier.reasoning),
        }
    }
}
