//! Writes a reply as OpenAI's JSON, whole or as server-sent events.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::error::ApiError;
use super::generation::Generation;
use super::request::{Api, Delivery, Format};
use super::{logprobs, unix_time};
use crate::metrics::Usage;
use crate::output::Delta;

const DONE: &str = "data: [DONE]\n\n";

pub struct Reply {
    format: Format,
    generation: Generation,
    /// The object that is sent. Only its `choices` and `usage` differ between chunks.
    envelope: Value,
    /// How many characters of each choice have been sent, once any chunk of it has.
    sent: Vec<Option<usize>>,
}

impl Reply {
    pub async fn send(format: Format, generation: Generation) -> Response {
        let (prefix, object) = match (format.api, format.delivery) {
            (Api::Completions, _) => ("cmpl", "text_completion"),
            (Api::Chat, Delivery::Whole) => ("chatcmpl", "chat.completion"),
            (Api::Chat, Delivery::Stream { .. }) => ("chatcmpl", "chat.completion.chunk"),
        };
        let id = format!("{prefix}-{:032x}", rand_chacha::ChaCha8Rng::from_os_rng().random::<u128>());
        let model = &generation.app.served.name;
        let envelope = json!({"id": id, "object": object, "created": unix_time(), "model": model});
        let reply = Self { format, generation, envelope, sent: vec![None; format.n] };
        match format.delivery {
            Delivery::Whole => reply.whole().await.into_response(),
            Delivery::Stream { include_usage } => reply.stream(include_usage),
        }
    }

    async fn whole(mut self) -> Result<Json<Value>, ApiError> {
        let mut choices: Vec<Vec<Delta>> = (0..self.format.n).map(|_| Vec::new()).collect();
        let usage = loop {
            let delta = self.generation.next().await?;
            let usage = delta.usage;
            choices[delta.index].push(delta);
            if let Some(usage) = usage {
                break usage;
            }
        };
        self.envelope["choices"] = choices.iter().map(|deltas| self.choice(deltas, "message")).collect();
        self.set_usage(usage);
        Ok(Json(self.envelope))
    }

    fn stream(self, include_usage: bool) -> Response {
        let events = futures_util::stream::unfold(Some(self), move |reply| async move {
            let (events, rest) = reply?.next_events(include_usage).await;
            Some((Ok::<_, Infallible>(events), rest))
        });
        let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
        (headers, Body::from_stream(events)).into_response()
    }

    /// The next token's event, and after the last token whatever closes the stream.
    async fn next_events(mut self, include_usage: bool) -> (String, Option<Self>) {
        let delta = match self.generation.next().await {
            Ok(delta) => delta,
            Err(error) => return (event(&error.body()) + DONE, None),
        };
        let usage = delta.usage;
        self.envelope["choices"] = vec![self.choice(&[delta], "delta")].into();
        let mut events = event(&self.envelope);
        let Some(usage) = usage else { return (events, Some(self)) };
        if include_usage {
            self.envelope["choices"] = json!([]);
            self.set_usage(usage);
            events += &event(&self.envelope);
        }
        (events + DONE, None)
    }

    /// `deltas` are of one choice, and not empty. A chat's text goes under `chat_key`.
    fn choice(&mut self, deltas: &[Delta], chat_key: &str) -> Value {
        let (Delta { index, finish, .. }, api) = (&deltas[deltas.len() - 1], self.format.api);
        let text: String = deltas.iter().map(|delta| delta.text.as_str()).collect();
        let before = self.sent[*index];
        self.sent[*index] = Some(before.unwrap_or(0) + text.chars().count());
        let (key, content) = match api {
            Api::Completions => ("text", text.into()),
            Api::Chat if before.is_some() => (chat_key, json!({"content": text})),
            Api::Chat => (chat_key, json!({"role": "assistant", "content": text})),
        };
        let logprobs =
            logprobs::render(api, deltas, before.unwrap_or(0), &self.generation.app.served.model.tokenizer);
        let mut choice = json!({"index": index, key: content, "logprobs": logprobs, "finish_reason": finish});
        if self.format.token_ids {
            choice["token_ids"] = deltas.iter().map(|delta| delta.token).collect();
        }
        choice
    }

    fn set_usage(&mut self, Usage { prompt_tokens, cached_tokens, completion_tokens }: Usage) {
        self.envelope["usage"] = json!({
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        });
        if self.generation.app.served.prefix_caching {
            self.envelope["usage"]["prompt_tokens_details"] = json!({"cached_tokens": cached_tokens});
        }
    }
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}
