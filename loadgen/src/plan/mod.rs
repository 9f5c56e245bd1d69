//! Every request and its intended time, computed from the seed before the clock starts.

pub mod arrivals;
mod request;

use std::sync::Arc;
use std::time::Duration;

use datasets::Conversation;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub use request::{Request, Template};

use crate::send::Gate;

pub struct Plan {
    /// Each conversation's requests, in order of arrival.
    pub conversations: Vec<Arc<[Request]>>,
    /// When each is due.
    pub arrivals: Vec<Duration>,
    pub gate: Gate,
}

impl Plan {
    /// `conversations` all due at once.
    pub fn new(
        conversations: impl Iterator<Item = Conversation>,
        template: &Template,
        overhead: u32,
        gate: Gate,
    ) -> Self {
        let requests = |conversation: Conversation| {
            conversation.turns.iter().map(|turn| template.request(turn, overhead)).collect()
        };
        let conversations: Vec<_> = conversations.map(requests).collect();
        Self { arrivals: vec![Duration::ZERO; conversations.len()], conversations, gate }
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.conversations.iter().flat_map(|turns| turns.iter())
    }
}

/// Names the work that a run asks for. It leaves out the salt, the model's name and how this server
/// spells its fields, so that two versions of a server can share it.
pub fn hash(
    conversations: &[Conversation],
    arrivals: &[Duration],
    gate: Gate,
    chat: bool,
    sampling: &Map<String, Value>,
) -> String {
    let (cap, batch) = match gate {
        Gate::Open => (0, 0),
        Gate::Cap(cap) => (cap, 0),
        Gate::Batches(size) => (0, size),
    };
    let mut hasher = Sha256::new();
    serde_json::to_writer(&mut hasher, &(cap, batch, chat, sampling)).expect("hashing cannot fail");
    for (conversation, due) in conversations.iter().zip(arrivals) {
        let turns: Vec<_> = conversation.turns.iter().map(|turn| (&turn.messages, turn.output_len)).collect();
        serde_json::to_writer(&mut hasher, &(due.as_micros(), turns)).expect("hashing cannot fail");
    }
    format!("{:.16x}", hasher.finalize())
}
