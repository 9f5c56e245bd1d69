//! Every request and its intended time, computed from the seed before the clock starts.

pub mod arrivals;
mod request;
mod supply;

use std::sync::Arc;
use std::time::Duration;

use datasets::{Conversation, Filler, Outline};
use runs::Shard;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub use request::{Request, Template};
pub use supply::{Planned, Supply};

use crate::send::Gate;

/// What one client is to send.
pub struct Plan {
    /// When each conversation is due.
    pub arrivals: Vec<Duration>,
    pub gate: Gate,
    pub size: Size,
    /// The conversations, in order of arrival.
    pub supply: Supply,
}

/// How much there is to send, for a progress bar.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub requests: usize,
    /// In the units of [`Request::work`].
    pub work: u64,
    pub last_arrival: Duration,
}

/// How an outline becomes the bodies of its requests.
pub struct Wording {
    pub filler: Filler,
    pub salt: Option<u64>,
    pub template: Template,
    /// The tokens that the server adds to a prompt.
    pub overhead: u32,
}

impl Plan {
    /// The share that falls to `shard` of all these conversations, their arrivals and their gate.
    pub fn new(
        outlines: Arc<[Outline]>,
        arrivals: &[Duration],
        gate: Gate,
        shard: Shard,
        wording: Wording,
    ) -> Self {
        let arrivals: Vec<_> = shard.pick(arrivals).copied().collect();
        let mut size = Size { last_arrival: arrivals.last().copied().unwrap_or_default(), ..Size::default() };
        for (input_len, output_len) in shard.pick(&*outlines).flat_map(Outline::lengths) {
            size.requests += 1;
            size.work += request::work(input_len, output_len);
        }
        let gate = if let Gate::Cap(cap) = gate { Gate::Cap(shard.share(cap)) } else { gate };
        let planned = shard
            .pick(0..outlines.len())
            .map(move |index| Planned { index, turns: wording.requests(&outlines[index]) });
        Self { arrivals, gate, size, supply: Supply::new(planned) }
    }

    /// A plan in which everything is due at once.
    pub fn at_once(outlines: Vec<Outline>, gate: Gate, filler: &Filler, template: Template) -> Self {
        let arrivals = vec![Duration::ZERO; outlines.len()];
        let wording = Wording { filler: filler.clone(), salt: None, template, overhead: 0 };
        Self::new(outlines.into(), &arrivals, gate, Shard::WHOLE, wording)
    }
}

impl Wording {
    fn requests(&self, outline: &Outline) -> Vec<Request> {
        let mut conversation = outline.write(&self.filler);
        if let Some(salt) = self.salt {
            self.filler.salt(&mut conversation, salt);
        }
        conversation.turns.iter().map(|turn| self.template.request(turn, self.overhead)).collect()
    }
}

/// Names the work that a run asks for. It leaves out the salt, the model's name and how this server
/// spells its fields, so that two versions of a server can share it.
pub fn hash(
    conversations: impl Iterator<Item = Conversation>,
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
    for (conversation, due) in conversations.zip(arrivals) {
        let turns: Vec<_> = conversation.turns.iter().map(|turn| (&turn.messages, turn.output_len)).collect();
        serde_json::to_writer(&mut hasher, &(due.as_micros(), turns)).expect("hashing cannot fail");
    }
    format!("{:.16x}", hasher.finalize())
}
