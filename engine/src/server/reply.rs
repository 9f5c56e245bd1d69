//! A generation in; OpenAI's JSON out, whole or as server-sent events.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::error::ApiError;
use super::generation::{Generation, Piece};
use super::request::{Api, Delivery};
use super::unix_time;

const DONE: &str = "data: [DONE]\n\n";

pub struct Reply {
    api: Api,
    generation: Generation,
    /// The object that is sent. Only its `choices` and `usage` differ between chunks.
    envelope: Value,
    role_sent: bool,
}

impl Reply {
    pub async fn send(api: Api, delivery: Delivery, model: &str, generation: Generation) -> Response {
        let (prefix, object) = match (api, delivery) {
            (Api::Completions, _) => ("cmpl", "text_completion"),
            (Api::Chat, Delivery::Whole) => ("chatcmpl", "chat.completion"),
            (Api::Chat, Delivery::Stream { .. }) => ("chatcmpl", "chat.completion.chunk"),
        };
        let id = format!("{prefix}-{:032x}", rand_chacha::ChaCha8Rng::from_os_rng().random::<u128>());
        let envelope = json!({"id": id, "object": object, "created": unix_time(), "model": model});
        let reply = Self { api, generation, envelope, role_sent: false };
        match delivery {
            Delivery::Whole => reply.whole().await.into_response(),
            Delivery::Stream { include_usage } => reply.stream(include_usage),
        }
    }

    async fn whole(mut self) -> Result<Json<Value>, ApiError> {
        let mut all = Piece { text: String::new(), finish: None };
        while all.finish.is_none() {
            let piece = self.generation.next().await?;
            all = Piece { text: all.text + &piece.text, finish: piece.finish };
        }
        self.set_choice(all, "message");
        self.envelope["usage"] = self.generation.usage();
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
        let piece = match self.generation.next().await {
            Ok(piece) => piece,
            Err(error) => return (event(&error.body()) + DONE, None),
        };
        let last = piece.finish.is_some();
        self.set_choice(piece, "delta");
        let mut events = event(&self.envelope);
        if !last {
            return (events, Some(self));
        }
        if include_usage {
            self.envelope["choices"] = json!([]);
            self.envelope["usage"] = self.generation.usage();
            events += &event(&self.envelope);
        }
        (events + DONE, None)
    }

    /// A chat's text goes under `chat_key`.
    fn set_choice(&mut self, Piece { text, finish }: Piece, chat_key: &str) {
        let (key, content) = match self.api {
            Api::Completions => ("text", text.into()),
            Api::Chat if self.role_sent => (chat_key, json!({"content": text})),
            Api::Chat => (chat_key, json!({"role": "assistant", "content": text})),
        };
        self.role_sent = true;
        self.envelope["choices"] =
            json!([{"index": 0, key: content, "logprobs": null, "finish_reason": finish}]);
    }
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}
