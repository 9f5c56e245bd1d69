//! A conversation in a few dozen bytes, so that a plan of millions fits in memory.

use std::sync::Arc;
use std::time::Duration;

use crate::{Conversation, Filler, Turn};

/// All that is needed to write a [`Conversation`]. Copies share their text.
#[derive(Clone, Debug)]
pub struct Outline {
    /// When a trace has it arrive.
    pub recorded_at: Option<Duration>,
    /// How many times the dataset had been repeated before this was drawn.
    pub lap: u64,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Filler { parts: Box<[(u64, u32)]>, output_len: u32 },
    Text(Arc<[Turn]>),
}

impl Outline {
    /// One request, whose prompt is filler made of `parts`, each a seed and a length.
    pub fn filler(parts: &[(u64, u32)], output_len: u32) -> Self {
        Self { recorded_at: None, lap: 0, content: Content::Filler { parts: parts.into(), output_len } }
    }

    /// Whether its text is filler.
    pub fn is_generated(&self) -> bool {
        matches!(self.content, Content::Filler { .. })
    }

    /// The length of each turn's prompt, and of its reply.
    pub fn lengths(&self) -> Vec<(u32, u32)> {
        match &self.content {
            Content::Filler { parts, output_len } => {
                vec![(parts.iter().map(|part| part.1).sum(), *output_len)]
            }
            Content::Text(turns) => turns.iter().map(|turn| (turn.input_len, turn.output_len)).collect(),
        }
    }

    /// The conversation, which is always the same with one `filler`.
    pub fn write(&self, filler: &Filler) -> Conversation {
        let turns = match &self.content {
            Content::Filler { parts, output_len } => filler.conversation(parts, *output_len).turns,
            Content::Text(turns) => turns.to_vec(),
        };
        Conversation { turns, recorded_at: self.recorded_at, generated: self.is_generated(), lap: self.lap }
    }
}

impl From<Conversation> for Outline {
    fn from(Conversation { turns, recorded_at, lap, .. }: Conversation) -> Self {
        Self { recorded_at, lap, content: Content::Text(turns.into()) }
    }
}
