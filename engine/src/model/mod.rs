//! A model's files, and the computation that they describe.

pub mod accuracy;
mod checkpoint;
mod config;
pub mod llama;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::text::{ChatTemplate, Tokenizer, WORDS_VOCAB_SIZE};
pub use checkpoint::Checkpoint;
pub use config::{Config, Vocabulary};

/// What it takes to serve a model, apart from computing it.
pub struct Card {
    /// The hub name or absolute folder that its tokenizer can be loaded from.
    pub root: String,
    pub tokenizer: Tokenizer,
    pub template: ChatTemplate,
    pub vocabulary: Vocabulary,
    /// The longest sequence that it was made for.
    pub context: usize,
}

impl Card {
    /// The simulator's own model.
    pub fn built_in() -> Self {
        Self {
            root: "sim".into(),
            tokenizer: Tokenizer::Words,
            template: ChatTemplate::plain(),
            vocabulary: Vocabulary { size: WORDS_VOCAB_SIZE, eos: Vec::new() },
            context: 1 << 18,
        }
    }

    pub fn load(name: &str, repo: &hub::Repo, config: &Config) -> Result<Self> {
        let folder = std::fs::canonicalize(name).ok().filter(|path| path.is_dir());
        Ok(Self {
            root: folder.map_or_else(|| name.into(), |folder| folder.display().to_string()),
            vocabulary: config.vocabulary(repo)?,
            context: config.context()?,
            tokenizer: Tokenizer::load(repo)?,
            template: ChatTemplate::load(repo)?,
        })
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| format!("{} is damaged; fetch it again", path.display()))
}
