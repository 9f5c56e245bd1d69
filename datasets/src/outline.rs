//! A conversation in a few dozen bytes, so that a plan of millions fits in memory.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use crate::{Conversation, Filler, Message, Turn};

/// All that is needed to write a [`Conversation`]. Copies share their text.
#[derive(Clone, Debug)]
pub struct Outline {
    /// When a trace has it arrive.
    pub recorded_at: Option<Duration>,
    /// How many times the dataset had been repeated before this was drawn.
    pub lap: u64,
    /// The class of traffic that it belongs to.
    pub class: Option<Arc<str>>,
    /// The number of its first row in the dataset's file, from 1.
    pub source_row: Option<u32>,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    /// Filler of one part, which is the usual kind and needs no allocation.
    Plain {
        seed: u64,
        input_len: u32,
        output_len: u32,
    },
    Filler {
        parts: Box<[(u64, u32)]>,
        output_len: u32,
    },
    Text(Arc<[Turn]>),
    Logged {
        log: Arc<dyn RequestLog>,
        row: u32,
    },
}

/// Requests that stay on disk until they are sent.
pub(crate) trait RequestLog: Debug + Send + Sync {
    /// The rough lengths of a row's prompt and reply.
    fn lengths(&self, row: usize) -> (u32, u32);
    fn turn(&self, row: usize) -> Turn;
}

impl Outline {
    /// One request, whose prompt is filler made of `parts`, each a seed and a length.
    pub fn filler(parts: &[(u64, u32)], output_len: u32) -> Self {
        Self::of(match *parts {
            [(seed, input_len)] => Content::Plain { seed, input_len, output_len },
            _ => Content::Filler { parts: parts.into(), output_len },
        })
    }

    pub(crate) fn logged(log: Arc<dyn RequestLog>, row: u32) -> Self {
        Self::of(Content::Logged { log, row })
    }

    fn of(content: Content) -> Self {
        Self { recorded_at: None, lap: 0, class: None, source_row: None, content }
    }

    /// Whether its text is filler.
    pub fn is_generated(&self) -> bool {
        match &self.content {
            Content::Plain { .. } | Content::Filler { .. } => true,
            Content::Text(turns) => turns.iter().all(|turn| turn.deferred.is_some()),
            Content::Logged { .. } => false,
        }
    }

    /// Whether it is known to hold an image or the like.
    pub fn has_media(&self) -> bool {
        let Content::Text(turns) = &self.content else { return false };
        turns.iter().any(|turn| {
            let has_images = turn.deferred.as_ref().is_some_and(|deferred| !deferred.images.is_empty());
            has_images || turn.messages.iter().any(Message::has_media)
        })
    }

    /// Whether it is a request from a log.
    pub fn is_logged(&self) -> bool {
        matches!(self.content, Content::Logged { .. })
    }

    /// The length of each turn's prompt, and of its reply. Those of a logged request are rough.
    pub fn lengths(&self) -> Vec<(u32, u32)> {
        match &self.content {
            &Content::Plain { input_len, output_len, .. } => vec![(input_len, output_len)],
            Content::Filler { parts, output_len } => {
                vec![(parts.iter().map(|part| part.1).sum(), *output_len)]
            }
            Content::Text(turns) => turns.iter().map(|turn| (turn.input_len, turn.output_len)).collect(),
            Content::Logged { log, row } => vec![log.lengths(*row as usize)],
        }
    }

    /// The conversation, which is always the same with one `filler`.
    pub fn write(&self, filler: &Filler) -> Conversation {
        let turns = match &self.content {
            &Content::Plain { seed, input_len, output_len } => {
                filler.conversation(&[(seed, input_len)], output_len).turns
            }
            Content::Filler { parts, output_len } => filler.conversation(parts, *output_len).turns,
            Content::Text(turns) => turns.to_vec(),
            Content::Logged { log, row } => vec![log.turn(*row as usize)],
        };
        Conversation { turns, recorded_at: self.recorded_at, generated: self.is_generated(), lap: self.lap }
    }
}

impl From<Conversation> for Outline {
    fn from(Conversation { turns, recorded_at, lap, .. }: Conversation) -> Self {
        Self { recorded_at, lap, ..Self::of(Content::Text(turns.into())) }
    }
}
