//! Where prompts come from, as the user's settings say. Nothing here reads a file.

use std::path::{Path, PathBuf};

use crate::{
    Api, DecimalMark, Encoding, FileKind, HubDataset, PrefixRepetition, Random, RandomImages, TimeUnit,
    TraceForm,
};

/// Where prompts come from.
#[derive(Clone)]
pub enum Source {
    /// Generated text with the lengths of real ShareGPT prompts and replies. It needs no download.
    ShareGptLengths,
    /// A ShareGPT file; with no path, the full one from the hub.
    ShareGpt(Option<PathBuf>, ShareGptSample),
    /// Generated text of chosen lengths.
    Random(Random),
    /// The same, with so many texts in each request for embeddings.
    RandomBatches(Random, u32),
    /// Generated text with images.
    RandomMm(Random, RandomImages),
    /// Generated text that opens with one of a few prefixes.
    PrefixRepetition(PrefixRepetition),
    /// The user's own prompts or messages.
    Custom(PathBuf),
    /// The text of a dataset on the hub.
    Hub(HubDataset),
    /// Recorded arrival times and lengths, filled with generated text.
    Trace(PathBuf, TraceForm),
    /// A log of requests for any of these APIs, to be sent as they were written.
    Replay(PathBuf, Vec<Api>),
    /// Agents' sessions, whose calls wait for each other.
    AgentTrace(PathBuf),
    /// Several sources, each a class of traffic.
    Mix(Vec<MixPart>),
}

/// One class of a mix.
#[derive(Clone)]
pub struct MixPart {
    /// The class's name.
    pub class: String,
    /// Its share of the conversations, against the other weights.
    pub weight: f64,
    /// Where its prompts come from.
    pub source: Source,
    /// How its file is written.
    pub hints: FileHints,
    /// The length of its replies, whatever the source says.
    pub output_len: Option<u32>,
}

/// Which requests to make of ShareGPT's conversations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShareGptSample {
    /// The first turn of a user that was answered.
    FirstTurn,
    /// Every turn.
    MultiTurn,
    /// The first entry, whoever wrote it, of the conversations that vLLM picks.
    LikeVllm,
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

impl Source {
    /// Whether a model's own end of a reply means nothing, since the prompts are generated or the lengths recorded.
    pub fn is_generated(&self) -> bool {
        match self {
            Self::ShareGpt(..) | Self::Custom(_) | Self::Hub(_) | Self::Replay(..) => false,
            Self::Mix(parts) => parts.iter().any(|part| part.source.is_generated()),
            _ => true,
        }
    }

    /// Whether it can say when its conversations arrive.
    pub fn is_recording(&self) -> bool {
        matches!(self, Self::Trace(..) | Self::Replay(..) | Self::AgentTrace(_))
    }

    /// Whether its prompts must reach the server as they are, with no salt.
    pub fn is_verbatim(&self) -> bool {
        matches!(self, Self::Replay(..) | Self::ShareGpt(_, ShareGptSample::LikeVllm))
    }

    /// The lengths of its prompts and of its replies in words, if settings give them. Stored runs hold these words.
    pub fn lengths(&self) -> Option<[String; 2]> {
        match self {
            Self::Random(random) => Some(random.lengths()),
            Self::RandomBatches(random, size) => {
                let [input, output] = random.lengths();
                Some([format!("{size} texts of {input}"), output])
            }
            Self::RandomMm(random, images) => {
                let [input, output] = random.lengths();
                Some([format!("{input} and {images}"), output])
            }
            Self::PrefixRepetition(PrefixRepetition { prefix_len, suffix_len, num_prefixes, output_len }) => {
                let input =
                    format!("{} ({prefix_len} shared, {num_prefixes} prefixes)", prefix_len + suffix_len);
                Some([input, output_len.to_string()])
            }
            _ => None,
        }
    }

    /// The user's file, and the kind that it is to be read as.
    pub(crate) fn file(&self) -> Option<(FileKind, &Path)> {
        match self {
            Self::ShareGpt(Some(path), _) => Some((FileKind::ShareGpt, path)),
            Self::Custom(path) => Some((FileKind::Custom, path)),
            Self::Trace(path, _) => Some((FileKind::Trace, path)),
            Self::Replay(path, _) => Some((FileKind::Replay, path)),
            Self::AgentTrace(path) => Some((FileKind::AgentTrace, path)),
            _ => None,
        }
    }

    /// What tells it from another source with the same file or name.
    pub(crate) fn details(&self) -> (Option<[String; 2]>, bool) {
        (self.lengths(), matches!(self, Self::ShareGpt(_, ShareGptSample::MultiTurn)))
    }
}
