//! Request bodies. All but a conversation's later turns are serialised ahead of their time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datasets::{Filler, Message, Outline, Turn};

use crate::protocol::{Fields, Protocol};

/// A prompt's tokens are computed several times faster than a reply's.
const PROMPT_TOKENS_PER_WORK: u32 = 4;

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
pub struct BodyBuilder {
    pub template: BodyTemplate,
    pub filler: Filler,
    pub salt: Option<u64>,
    /// The tokens that the server adds to a prompt.
    pub overhead: u32,
}

/// One request, ready to send.
#[derive(Clone, Default)]
pub struct Request {
    pub body: Bytes,
    /// The prompt's length as the server should count it.
    pub input_len: u32,
    pub max_tokens: u32,
    pub is_streamed: bool,
    /// How many replies it asks for.
    pub choices: u32,
    /// How long to wait before it, if it is a later turn.
    pub delay: Duration,
    /// The request's rough cost to a server, which the progress bar counts.
    pub work: u64,
}

/// One conversation, ready to start.
pub struct PlannedConversation {
    /// The conversation's index in the whole plan.
    pub index: usize,
    pub first: Request,
    /// This is `None` for a single turn, so that a large plan keeps no prompt twice.
    pub follow_ups: Option<Box<FollowUps>>,
}

/// The later turns of a conversation, whose bodies depend on the server's replies.
pub struct FollowUps {
    builder: Arc<BodyBuilder>,
    history: Vec<Message>,
    turns: std::vec::IntoIter<Turn>,
}

/// What the next turn needs of a reply.
pub struct Answer {
    pub text: String,
    /// The length of the history, with this reply.
    pub total_tokens: u32,
}

impl BodyTemplate {
    /// How many replies each request asks for, which `--extra-body` can raise with `n`.
    pub fn choices(&self) -> u32 {
        choices(&self.fields)
    }
}

impl BodyBuilder {
    pub(super) fn conversation(self: &Arc<Self>, index: usize, outline: &Outline) -> PlannedConversation {
        let mut conversation = outline.write(&self.filler);
        if let Some(salt) = self.salt {
            self.filler.salt(&mut conversation, salt);
        }
        let mut turns = conversation.turns.into_iter();
        let turn = turns.next().expect("a conversation has a turn");
        let first = self.request(&turn.messages, &turn, 0);
        let follow_ups = (turns.len() > 0)
            .then(|| Box::new(FollowUps { builder: self.clone(), history: turn.messages, turns }));
        PlannedConversation { index, first, follow_ups }
    }

    /// The request that sends `messages`, which are those of `turn` after a history of `history_len` tokens.
    fn request(&self, messages: &[Message], turn: &Turn, history_len: u32) -> Request {
        let BodyTemplate { protocol, length_field, fields } = &self.template;
        let mut body = fields.clone();
        body.extend(turn.fields.clone());
        body.extend(length_field.map(|field| (field.into(), turn.output_len.into())));
        body.extend((protocol.prompt_fields)(messages));
        Request {
            body: serde_json::to_vec(&body).expect("the fields are JSON").into_boxed_slice().into(),
            input_len: history_len.saturating_add(turn.input_len + self.overhead),
            max_tokens: turn.output_len,
            is_streamed: body.get("stream") == Some(&true.into()),
            choices: choices(&body),
            delay: turn.delay,
            work: work(turn.input_len, turn.output_len),
        }
    }
}

impl FollowUps {
    /// The request that follows `answer`, if the conversation has another turn.
    pub fn next(&mut self, answer: Answer) -> Option<Request> {
        let mut turn = self.turns.next()?;
        self.history.push(Message::new("assistant", answer.text));
        self.history.append(&mut turn.messages);
        Some(self.builder.request(&self.history, &turn, answer.total_tokens))
    }

    /// The rough size of the text that is held.
    pub(super) fn bytes(&self) -> usize {
        let later = self.turns.as_slice().iter().flat_map(|turn| &turn.messages);
        self.history.iter().chain(later).map(|message| message.text().len()).sum()
    }

    /// The work of the turns that have not been sent.
    pub fn work_left(&self) -> u64 {
        self.turns.as_slice().iter().map(|turn| work(turn.input_len, turn.output_len)).sum()
    }
}

impl Request {
    /// How much of the request's work is done once this many chunks have come.
    pub fn work_after(&self, chunks: usize) -> u64 {
        if chunks == 0 { 0 } else { self.work - u64::from(self.max_tokens).saturating_sub(chunks as u64) }
    }
}

fn choices(body: &Fields) -> u32 {
    body.get("n").and_then(|n| n.as_u64()?.try_into().ok()).unwrap_or(1).max(1)
}

/// The rough cost to a server of a prompt and a reply of these lengths.
pub fn work(input_len: u32, output_len: u32) -> u64 {
    u64::from(input_len / PROMPT_TOKENS_PER_WORK) + u64::from(output_len)
}
