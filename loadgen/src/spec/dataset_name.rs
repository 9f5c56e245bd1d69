//! The values of `--dataset-name`.

use std::path::Path;

use datasets::{FileHints, FileKind};

#[derive(Clone, Copy, PartialEq)]
pub enum DatasetName {
    ShareGpt,
    Random,
    Custom,
    Trace,
    Replay,
    AgentTrace,
    PrefixRepetition,
    RandomMm,
    TimedTrace,
    Hub,
    BurstGpt,
    /// One of vLLM's datasets that is not built in.
    Unsupported,
}

pub const DATASET_NAMES: &[(&str, DatasetName)] = &[
    ("sharegpt", DatasetName::ShareGpt),
    ("random", DatasetName::Random),
    ("custom", DatasetName::Custom),
    ("trace", DatasetName::Trace),
    ("replay", DatasetName::Replay),
    ("agent-trace", DatasetName::AgentTrace),
    ("prefix_repetition", DatasetName::PrefixRepetition),
    ("random-mm", DatasetName::RandomMm),
    ("timed_trace", DatasetName::TimedTrace),
    ("hf", DatasetName::Hub),
];

/// These names are refused with advice.
pub const OTHER_VLLM_DATASETS: &[(&str, DatasetName)] = &[
    ("burstgpt", DatasetName::BurstGpt),
    ("sonnet", DatasetName::Unsupported),
    ("spec_bench", DatasetName::Unsupported),
];

impl DatasetName {
    /// The kind that the file's first rows show. If they show none, ShareGPT's reader says what is wrong with it.
    pub fn for_file(path: &Path, hints: FileHints) -> Self {
        match FileKind::detect(path, hints.encoding) {
            Some(FileKind::ShareGpt) | None => Self::ShareGpt,
            Some(FileKind::Custom) => Self::Custom,
            Some(FileKind::Trace) => Self::Trace,
            Some(FileKind::Replay) => Self::Replay,
            Some(FileKind::AgentTrace) => Self::AgentTrace,
        }
    }
}
