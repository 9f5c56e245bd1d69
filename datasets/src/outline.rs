//! A conversation in a few dozen bytes, so that a plan of millions fits in memory.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use crate::{Conversation, Filler, Message, Turn};

/// All that is needed to write a [`Conversation`]. Copies share their text.
#[derive(Clone, Debug)]
pub struct Outline {
    /// How many times the dataset had been repeated before this was drawn.
    pub lap: u64,
    /// Generated conversations have none, which halves their size.
    origin: Option<Arc<Origin>>,
    content: Content,
}

/// What a file says about a conversation, besides its content.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// When a trace has it arrive.
    pub recorded_at: Option<Duration>,
    /// The class of traffic that it belongs to.
    pub class: Option<Arc<str>>,
    /// The number of its first row in the dataset's file, from 1.
    pub source_row: Option<u32>,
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
            [(seed, input_len)] | [(_, 0), (seed, input_len)] => {
                Content::Plain { seed, input_len, output_len }
            }
            _ => Content::Filler { parts: parts.into(), output_len },
        })
    }

    pub(crate) fn logged(log: Arc<dyn RequestLog>, row: u32) -> Self {
        Self::of(Content::Logged { log, row })
    }

    fn of(content: Content) -> Self {
        Self { lap: 0, origin: None, content }
    }

    /// When it was recorded, its class and its row.
    pub fn origin(&self) -> &Origin {
        static UNKNOWN: Origin = Origin { recorded_at: None, class: None, source_row: None };
        self.origin.as_deref().unwrap_or(&UNKNOWN)
    }

    pub(crate) fn origin_mut(&mut self) -> &mut Origin {
        Arc::make_mut(self.origin.get_or_insert_default())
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
        Conversation {
            turns,
            recorded_at: self.origin().recorded_at,
            generated: self.is_generated(),
            lap: self.lap,
        }
    }
}

impl From<Conversation> for Outline {
    fn from(Conversation { turns, recorded_at, lap, .. }: Conversation) -> Self {
        let origin = recorded_at.map(|_| Origin { recorded_at, ..Origin::default() }.into());
        Self { lap, origin, content: Content::Text(turns.into()) }
    }
}

#[test]
fn a_generated_prompt_with_no_shared_prefix_takes_forty_bytes() {
    let outline = Outline::filler(&[(1, 0), (2, 32)], 10);
    assert!(matches!(outline.content, Content::Plain { seed: 2, input_len: 32, output_len: 10 }));
    assert!(size_of_val(&outline) <= 40);
}
