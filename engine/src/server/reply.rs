//! Writes a reply as OpenAI's JSON, whole or as server-sent events.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use rand::{Rng, SeedableRng};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::api::Api;
use super::error::ApiError;
use super::generation::Generation;
use super::logprobs::Logprobs;
use super::request::{Delivery, Format};
use super::{off_thread_if, unix_time};
use crate::metrics::Usage;
use crate::output::Delta;
use crate::quota::Charge;
use crate::sampling::Token;
use crate::scheduler::Finish;

const DONE: &str = "data: [DONE]\n\n";
/// A whole reply of up to this many tokens is written in a few milliseconds, even with its log-probabilities.
const SMALL_REPLY: usize = 256;

pub struct Reply {
    format: Format,
    generation: Generation,
    /// The fields that every chunk repeats.
    envelope: Value,
    /// How much of each choice has been sent.
    sent: Vec<Sent>,
    in_flight: watch::Receiver<()>,
}

#[derive(Clone, Copy, Default)]
struct Sent {
    tokens: usize,
    characters: usize,
}

/// A whole reply, or one chunk of a stream.
#[derive(Serialize)]
struct Object<'a> {
    #[serde(flatten)]
    envelope: &'a Value,
    choices: Choices<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

/// The deltas of each choice. Only one choice at a time is built, since log-probabilities are large.
struct Choices<'a>(&'a Reply, &'a [Vec<Delta>]);

#[derive(Serialize)]
struct Choice {
    index: usize,
    #[serde(flatten)]
    content: Value,
    logprobs: Option<Logprobs>,
    finish_reason: Option<Finish>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<Vec<Token>>,
}

/// The last bytes of a reply. Until they are written they count as memory, and SIGTERM waits for them.
struct Ending {
    text: String,
    _charges: Vec<Charge>,
    _in_flight: watch::Receiver<()>,
}

impl Reply {
    pub async fn send(format: Format, generation: Generation, in_flight: watch::Receiver<()>) -> Response {
        let (prefix, object) = match (format.api, format.delivery) {
            (Api::Completions, _) => ("cmpl", "text_completion"),
            (Api::Chat, Delivery::Whole) => ("chatcmpl", "chat.completion"),
            (Api::Chat, Delivery::Stream { .. }) => ("chatcmpl", "chat.completion.chunk"),
        };
        let id = format!("{prefix}-{:032x}", rand_chacha::ChaCha8Rng::from_os_rng().random::<u128>());
        let model = &generation.app.served.name;
        let envelope = json!({"id": id, "object": object, "created": unix_time(), "model": model});
        let reply = Self { format, generation, envelope, sent: vec![Sent::default(); format.n], in_flight };
        match format.delivery {
            Delivery::Whole => reply.whole().await.into_response(),
            Delivery::Stream { include_usage, continuous_usage } => {
                reply.stream(include_usage, continuous_usage)
            }
        }
    }

    async fn whole(mut self) -> Result<impl IntoResponse, ApiError> {
        let mut choices: Vec<Vec<Delta>> = (0..self.format.n).map(|_| Vec::new()).collect();
        let usage = loop {
            let delta = self.generation.next().await?;
            let usage = delta.usage;
            choices[delta.index].push(delta);
            if let Some(usage) = usage {
                break usage;
            }
        };
        let write = move || {
            let json = self.json(&choices, Some(self.final_usage(usage)));
            self.end(json, choices.into_iter().flatten().map(|delta| delta.charge).collect())
        };
        let json = off_thread_if(usage.completion_tokens > SMALL_REPLY, write).await?;
        Ok(([(CONTENT_TYPE, "application/json")], json))
    }

    fn stream(self, include_usage: bool, continuous_usage: bool) -> Response {
        let events = futures_util::stream::unfold(Some(self), move |reply| async move {
            let (events, rest) = reply?.next_events(include_usage, continuous_usage).await;
            Some((Ok::<_, Infallible>(events), rest))
        });
        let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
        (headers, Body::from_stream(events)).into_response()
    }

    /// The next token's event, and after the last token whatever closes the stream.
    async fn next_events(mut self, include_usage: bool, continuous_usage: bool) -> (Bytes, Option<Self>) {
        let delta = match self.generation.next().await {
            Ok(delta) => delta,
            Err(error) => return (self.end(event(error.body().to_string()) + DONE, Vec::new()), None),
        };
        let Delta { index, usage, .. } = delta;
        let Sent { tokens, characters } = self.sent[index];
        let sent = Sent { tokens: tokens + 1, characters: characters + delta.text.chars().count() };
        // As in vLLM, a chunk's usage counts the tokens of its own choice.
        let so_far = continuous_usage.then(|| token_counts(self.generation.prompt_tokens, sent.tokens));
        let mut events = event(self.json(&[vec![delta]], so_far));
        self.sent[index] = sent;
        let Some(usage) = usage else { return (events.into(), Some(self)) };
        if include_usage {
            events += &event(self.json(&[], Some(self.final_usage(usage))));
        }
        (self.end(events + DONE, Vec::new()), None)
    }

    fn end(self, text: String, _charges: Vec<Charge>) -> Bytes {
        Bytes::from_owner(Ending { text, _charges, _in_flight: self.in_flight })
    }

    fn json(&self, choices: &[Vec<Delta>], usage: Option<Value>) -> String {
        let object = Object { envelope: &self.envelope, choices: Choices(self, choices), usage };
        serde_json::to_string(&object).expect("every key is a string")
    }

    /// `deltas` are of one choice, and not empty.
    fn choice(&self, deltas: &[Delta]) -> Choice {
        let (Delta { index, finish, .. }, Format { api, delivery, .. }) =
            (&deltas[deltas.len() - 1], self.format);
        let (text, sent) =
            (String::from_iter(deltas.iter().map(|delta| delta.text.as_str())), self.sent[*index]);
        let content = match (api, delivery) {
            (Api::Completions, _) => json!({"text": text}),
            (Api::Chat, Delivery::Whole) => json!({"message": {"role": "assistant", "content": text}}),
            (Api::Chat, _) if sent.tokens == 0 => json!({"delta": {"role": "assistant", "content": text}}),
            (Api::Chat, _) => json!({"delta": {"content": text}}),
        };
        Choice {
            index: *index,
            content,
            logprobs: Logprobs::new(
                api,
                deltas,
                sent.characters,
                &self.generation.app.served.model.tokenizer,
            ),
            finish_reason: *finish,
            token_ids: self.format.token_ids.then(|| deltas.iter().map(|delta| delta.token).collect()),
        }
    }

    fn final_usage(&self, Usage { prompt_tokens, cached_tokens, completion_tokens }: Usage) -> Value {
        let mut usage = token_counts(prompt_tokens, completion_tokens);
        if self.generation.app.served.prefix_caching {
            usage["prompt_tokens_details"] = json!({"cached_tokens": cached_tokens});
        }
        usage
    }
}

impl Serialize for Choices<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.iter().map(|deltas| self.0.choice(deltas)))
    }
}

impl AsRef<[u8]> for Ending {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

fn token_counts(prompt: usize, completion: usize) -> Value {
    json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion})
}

fn event(data: String) -> String {
    format!("data: {data}\n\n")
}
