//! Reads or generates [`Conversation`]s, in which each turn has a prompt and a reply length.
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

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;

pub use conversation::{Conversation, Message, Turn};
pub use draw::{Count, Draw, Drawn};
pub use files::DecimalMark;
pub use filler::{Filler, SALT_TOKENS};
pub use formats::Encoding;
pub use outline::Outline;
pub use sources::random::Random;
pub use sources::timestamps::TimeUnit;
pub use tokenizer::Tokenizer;

use files::DataFile;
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

/// What the user has said about how a file is written. Each is needed only where the file cannot tell.
#[derive(Clone, Copy, Default)]
pub struct FileHints {
    /// The encoding of a text file with no byte-order mark, if that is not UTF-8.
    pub encoding: Option<Encoding>,
    /// The decimal mark of token counts.
    pub decimal_mark: Option<DecimalMark>,
    /// The unit of a trace's timestamps.
    pub time_unit: Option<TimeUnit>,
}

/// A source that has been checked.
pub struct Dataset {
    opened: Opened,
    content_hash: OnceLock<String>,
}

enum Opened {
    Lengths,
    ShareGpt { file: DataFile, multi_turn: bool },
    Random(Random),
    Custom { file: DataFile, custom: custom::Custom },
    Trace { file: DataFile, trace: trace::Trace },
}

impl Source {
    /// Whether the prompts are generated text, to which a model's own end of the reply means nothing.
    pub fn is_generated(&self) -> bool {
        matches!(self, Self::ShareGptLengths | Self::Random(_) | Self::Trace(_))
    }
}

impl Dataset {
    /// Finds the source's file, downloading it if need be, and checks that it is of the right kind.
    pub fn open(source: Source, hints: FileHints) -> Result<Self> {
        let FileHints { encoding, decimal_mark, time_unit } = hints;
        let file = |path| DataFile { path, encoding: encoding.unwrap_or_default(), decimal_mark };
        let opened = match source {
            Source::ShareGptLengths => Opened::Lengths,
            Source::ShareGpt { path, multi_turn } => {
                let file = file(path.map_or_else(sharegpt::download, Ok)?);
                sharegpt::check(&file)?;
                Opened::ShareGpt { file, multi_turn }
            }
            Source::Random(random) => Opened::Random(random),
            Source::Custom(path) => {
                let file = file(path);
                Opened::Custom { custom: custom::Custom::survey(&file)?, file }
            }
            Source::Trace(path) => {
                let file = file(path);
                Opened::Trace { trace: trace::read(&file, time_unit)?, file }
            }
        };
        Ok(Self { opened, content_hash: OnceLock::new() })
    }

    /// A short name that is the same on every machine, such as `random` or `sharegpt:FILE`.
    pub fn name(&self) -> String {
        let named = |kind, file: &DataFile| format!("{kind}:{}", file.name().trim_end_matches(".gz"));
        match &self.opened {
            Opened::Lengths => "sharegpt-lengths".into(),
            Opened::ShareGpt { file, multi_turn: false } => named("sharegpt", file),
            Opened::ShareGpt { file, multi_turn: true } => named("sharegpt-multi-turn", file),
            Opened::Random(_) => "random".into(),
            Opened::Custom { file, .. } => named("custom", file),
            Opened::Trace { file, .. } => named("trace", file),
        }
    }

    /// 16 hex digits that identify the file's contents, or `None` for a generated dataset. The file's name,
    /// gzip, its encoding and its line endings make no difference. The file is read for this only once.
    pub fn content_hash(&self) -> Result<Option<String>> {
        let (Opened::ShareGpt { file, .. } | Opened::Custom { file, .. } | Opened::Trace { file, .. }) =
            &self.opened
        else {
            return Ok(None);
        };
        let hash = self.content_hash.get().cloned().map_or_else(|| file.content_hash(), Ok)?;
        Ok(Some(self.content_hash.get_or_init(|| hash).clone()))
    }

    /// Describes the dataset for a run's summary.
    pub fn description(&self) -> String {
        match &self.opened {
            Opened::Lengths => "generated text with real ShareGPT lengths (built-in table)".into(),
            Opened::ShareGpt { file, multi_turn: false } => format!("ShareGPT text from {}", file.name()),
            Opened::ShareGpt { file, .. } => format!("whole ShareGPT conversations from {}", file.name()),
            Opened::Random(_) => "generated text (random)".into(),
            Opened::Custom { file, .. } => format!("prompts from {}", file.name()),
            Opened::Trace { file, .. } => {
                format!("generated text with the times and lengths of {}", file.name())
            }
        }
    }

    /// Whether the requests hold several messages, which only a chat endpoint takes.
    pub fn needs_chat(&self) -> bool {
        match &self.opened {
            Opened::ShareGpt { multi_turn, .. } => *multi_turn,
            Opened::Custom { custom, .. } => custom.needs_chat,
            _ => false,
        }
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
        match &self.opened {
            Opened::Lengths => lengths::draw(&mut collector),
            Opened::ShareGpt { file, multi_turn } => sharegpt::draw(file, *multi_turn, &mut collector)?,
            Opened::Random(random) => random.draw(&mut collector),
            Opened::Custom { file, custom } => custom.draw(file, &mut collector)?,
            Opened::Trace { trace, .. } => trace.draw(&mut collector)?,
        }
        collector.finish(&self.name())
    }
}
