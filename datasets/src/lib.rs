//! Files and generators go in; [`Conversation`]s come out, each turn with a prompt and a reply length.
//!
//! [`Dataset::open`] checks a source without a tokenizer or a server, so that a wrong path fails at
//! once. [`Dataset::draw`] then makes the conversations. One seed always gives the same ones.

mod conversation;
mod draw;
mod files;
mod filler;
#[doc(hidden)]
pub mod fuzz;
mod outline;
mod sources;
mod tokenizer;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use conversation::{Conversation, Message, Turn};
pub use draw::{Draw, Drawn};
pub use filler::{Filler, SALT_TOKENS};
pub use outline::Outline;
pub use sources::random::Random;
pub use tokenizer::Tokenizer;

use sources::{custom, lengths, sharegpt, trace};

/// Where prompts come from.
#[derive(Clone, Debug)]
pub enum Source {
    /// Generated text with the lengths of real ShareGPT prompts and replies. It needs no download.
    ShareGptLengths,
    /// A ShareGPT file; with no path, the full one from the hub.
    ShareGpt {
        /// The file.
        path: Option<PathBuf>,
        /// Replay every turn of a conversation, not only the first.
        multi_turn: bool,
    },
    /// Generated text of chosen lengths.
    Random(Random),
    /// The user's own prompts or messages.
    Custom(PathBuf),
    /// Recorded arrival times and lengths, filled with generated text.
    Trace(PathBuf),
}

/// A source that has been checked.
pub struct Dataset(Opened);

enum Opened {
    Lengths,
    ShareGpt { path: PathBuf, multi_turn: bool },
    Random(Random),
    Custom { path: PathBuf, needs_chat: bool },
    Trace { path: PathBuf, trace: trace::Trace },
}

impl Dataset {
    /// Finds the source's file, downloading it if need be, and checks that it is of the right kind.
    pub fn open(source: Source) -> Result<Self> {
        Ok(Self(match source {
            Source::ShareGptLengths => Opened::Lengths,
            Source::ShareGpt { path, multi_turn } => {
                Opened::ShareGpt { path: sharegpt::open(path)?, multi_turn }
            }
            Source::Random(random) => Opened::Random(random),
            Source::Custom(path) => Opened::Custom { needs_chat: custom::needs_chat(&path)?, path },
            Source::Trace(path) => Opened::Trace { trace: trace::read(&path)?, path },
        }))
    }

    /// A short name that is the same on every machine, such as `random` or `sharegpt:FILE`.
    pub fn name(&self) -> String {
        let named = |kind, path| format!("{kind}:{}", file_name(path).trim_end_matches(".gz"));
        match &self.0 {
            Opened::Lengths => "sharegpt-lengths".into(),
            Opened::ShareGpt { path, multi_turn: false } => named("sharegpt", path),
            Opened::ShareGpt { path, multi_turn: true } => named("sharegpt-multi-turn", path),
            Opened::Random(_) => "random".into(),
            Opened::Custom { path, .. } => named("custom", path),
            Opened::Trace { path, .. } => named("trace", path),
        }
    }

    /// What it is, for a summary.
    pub fn description(&self) -> String {
        match &self.0 {
            Opened::Lengths => "generated text with real ShareGPT lengths (built-in table)".into(),
            Opened::ShareGpt { path, multi_turn: false } => format!("ShareGPT text from {}", file_name(path)),
            Opened::ShareGpt { path, .. } => format!("whole ShareGPT conversations from {}", file_name(path)),
            Opened::Random(_) => "generated text (random)".into(),
            Opened::Custom { path, .. } => format!("prompts from {}", file_name(path)),
            Opened::Trace { path, .. } => {
                format!("generated text with the times and lengths of {}", file_name(path))
            }
        }
    }

    /// Whether its requests hold several messages, which only a chat endpoint takes.
    pub fn needs_chat(&self) -> bool {
        matches!(self.0, Opened::ShareGpt { multi_turn: true, .. } | Opened::Custom { needs_chat: true, .. })
    }

    /// Makes the conversations.
    pub fn draw(&self, draw: &Draw) -> Result<Drawn> {
        let Drawn { conversations, dropped, notes } = self.outline(draw)?;
        let conversations = conversations.iter().map(|outline| outline.write(draw.filler)).collect();
        Ok(Drawn { conversations, dropped, notes })
    }

    /// Chooses the same conversations, and leaves their generated text to be written when it is needed.
    pub fn outline(&self, draw: &Draw) -> Result<Drawn<Outline>> {
        let mut collector = draw::Collector::new(draw);
        match &self.0 {
            Opened::Lengths => lengths::draw(&mut collector),
            Opened::ShareGpt { path, multi_turn } => sharegpt::draw(path, *multi_turn, &mut collector)?,
            Opened::Random(random) => random.draw(&mut collector),
            Opened::Custom { path, .. } => custom::draw(path, &mut collector)?,
            Opened::Trace { trace, .. } => trace.draw(&mut collector)?,
        }
        collector.finish()
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
