//! Request bodies. All but a conversation's later turns are serialised ahead of their time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datasets::{Filler, Message, Turn};
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::protocol::{Fields, Protocol};
use crate::spec::features::{HANG_UP_EVERY, PREFIX_TOKENS, SYSTEM_PROMPT_TOKENS, UNICODE_TEXT};
use crate::spec::{Feature, Features};

/// A prompt's tokens are computed several times faster than a reply's.
const PROMPT_TOKENS_PER_WORK: u32 = 4;
/// The adapters have random streams of their own, from this one on.
const FIRST_ADAPTER_STREAM: u64 = 1 << 32;

/// What every body of a run has in common.
#[derive(Clone)]
pub struct BodyTemplate {
    pub protocol: &'static Protocol,
    /// The name that this server takes for the output length, unless the API generates nothing.
    pub length_field: Option<&'static str>,
    /// The model, the sampling settings and so on.
    pub fields: Fields,
}

/// Turns the outline of a conversation into requests.
#[derive(Clone)]
pub struct BodyBuilder {
    pub template: BodyTemplate,
    pub filler: Filler,
    pub salt: Option<u64>,
    /// The tokens that the server adds to a prompt.
    pub overhead: u32,
    /// Fields that every body gets last of all. A logged request gets no others.
    pub overrides: Fields,
    pub adapters: Adapters,
    /// The features whose changes are no fields of the template.
    pub features: Features,
}

/// The LoRA adapters that conversations ask for in place of the model.
#[derive(Clone, Default)]
pub struct Adapters {
    pub names: Vec<String>,
    /// The seed of a random choice among them. With none, they take turns.
    pub seed: Option<u64>,
}

/// One request, ready to send.
#[derive(Clone, Default)]
pub struct Request {
    pub protocol: &'static Protocol,
    pub body: Bytes,
    /// The prompt's length as the server should count it.
    pub input_len: u32,
    /// Whether that length is only a guess, as it is for an image or a logged request.
    pub input_is_rough: bool,
    pub max_tokens: Option<u32>,
    pub is_streamed: bool,
    /// Whether the client is to close its connection after the first token.
    pub hangs_up: bool,
    /// How many replies it asks for.
    pub choices: u32,
    /// How long to wait before it, if it is a later turn.
    pub delay: Duration,
    /// The request's rough cost to a server, which the progress bar counts.
    pub work: u64,
}

/// Builds the requests of one conversation.
pub(super) struct TurnBuilder {
    pub builder: Arc<BodyBuilder>,
    pub index: usize,
    pub is_generated: bool,
    pub salt: Option<u64>,
}

/// The messages of a conversation so far.
#[derive(Clone, Default)]
pub(super) struct History {
    pub messages: Vec<Message>,
    pub tokens: u32,
}

impl BodyTemplate {
    /// How many replies each request asks for, which `--extra-body` can raise with `n`.
    pub fn choices(&self) -> u32 {
        choices(&self.fields)
    }
}

impl BodyBuilder {
    /// A builder that adds nothing to the template.
    pub fn plain(template: BodyTemplate, filler: &Filler) -> Self {
        Self {
            template,
            filler: filler.clone(),
            salt: None,
            overhead: 0,
            overrides: Fields::new(),
            adapters: Adapters::default(),
            features: Features::default(),
        }
    }
}

impl TurnBuilder {
    /// Adds the messages of `turn` to `history`, and returns the request that sends them all.
    pub fn request(&self, mut turn: Turn, history: &mut History) -> Request {
        let BodyBuilder { template, filler, overhead, overrides, adapters, features, .. } = &*self.builder;
        let planned_work = work(turn.input_len, turn.output_len);
        filler.complete(&mut turn, self.is_generated, self.salt.filter(|_| history.messages.is_empty()));
        if history.messages.is_empty() {
            self.add_features(&mut turn);
        }
        history.messages.append(&mut turn.messages);
        let logged = turn.logged_path.as_deref().and_then(Protocol::for_path);
        let protocol = logged.unwrap_or(template.protocol);
        let mut body = turn.fields;
        if logged.is_none() {
            body = template.fields.clone().into_iter().chain(body).collect();
            body.extend(template.length_field.map(|field| (field.into(), turn.output_len.into())));
            body.extend((protocol.prompt_fields)(&history.messages));
        }
        body.extend(overrides.clone());
        body.extend(adapters.of_conversation(self.index).map(|name| ("model".into(), name.as_str().into())));
        Request {
            protocol,
            body: serde_json::to_vec(&body).expect("the fields are JSON").into_boxed_slice().into(),
            input_len: history.tokens.saturating_add(turn.input_len.saturating_add(*overhead)),
            hangs_up: features.has(Feature::HangUp) && self.index % HANG_UP_EVERY == 1,
            input_is_rough: logged.is_some()
                || features.has(Feature::Unicode)
                || features.has(Feature::Tools)
                || history.messages.iter().any(Message::has_media),
            max_tokens: Some(turn.output_len).filter(|&cap| cap > 0 && protocol.generation.is_some()),
            is_streamed: body.get("stream") == Some(&true.into()) && protocol.generation.is_some(),
            choices: choices(&body),
            delay: turn.delay,
            work: planned_work,
        }
    }

    /// Opens a prompt with the text of the features. All conversations share that text, and it is new with each salt.
    fn add_features(&self, turn: &mut Turn) {
        let BodyBuilder { filler, features, salt, .. } = &*self.builder;
        let Some(first) = turn.messages.first_mut() else { return };
        let seed = !salt.unwrap_or(0);
        if features.has(Feature::Unicode) {
            first.prepend(UNICODE_TEXT);
        }
        if features.has(Feature::Prefix) {
            first.prepend(&(filler.text(seed, PREFIX_TOKENS) + " "));
            turn.input_len += PREFIX_TOKENS;
        }
        if features.has(Feature::SystemPrompt) {
            turn.messages.insert(0, Message::new("system", filler.text(seed - 1, SYSTEM_PROMPT_TOKENS)));
            turn.input_len += SYSTEM_PROMPT_TOKENS;
        }
    }
}

impl Adapters {
    fn of_conversation(&self, index: usize) -> Option<&String> {
        let Some(seed) = self.seed else { return self.names.get(index.checked_rem(self.names.len())?) };
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(FIRST_ADAPTER_STREAM + index as u64);
        self.names.choose(&mut rng)
    }
}

impl Request {
    /// How much of the request's work is done once this many chunks have come.
    pub fn work_after(&self, chunks: usize) -> u64 {
        let left = u64::from(self.max_tokens.unwrap_or(0)).saturating_sub(chunks as u64);
        if chunks == 0 { 0 } else { self.work - left }
    }
}

/// A completion may have a list of prompts, each of which gets `n` replies.
fn choices(body: &Fields) -> u32 {
    let prompts =
        body.get("prompt").and_then(Value::as_array).filter(|all| !all.iter().all(Value::is_number));
    let n = body.get("n").and_then(Value::as_u64).unwrap_or(1).max(1);
    n.saturating_mul(prompts.map_or(1, Vec::len) as u64).try_into().unwrap_or(1)
}

/// The rough cost to a server of a prompt and a reply of these lengths.
pub fn work(input_len: u32, output_len: u32) -> u64 {
    u64::from(input_len / PROMPT_TOKENS_PER_WORK) + u64::from(output_len)
}
