//! A model's files, and the computation that they describe.

pub mod accuracy;
pub mod beam_trace;
mod checkpoint;
mod config;
mod dummy;
mod parameters;
mod ranks;
mod shape;
#[cfg(test)]
pub mod tests;
mod transformer;

use std::sync::Arc;

use anyhow::{Result, bail};
use formats::tell;

use crate::backend::Tensor;
use crate::text::{ChatTemplate, Tokenizer, WORDS_VOCAB_SIZE};
pub use checkpoint::Checkpoint;
pub use config::{Config, Vocabulary};
pub use dummy::Dummy;
pub use ranks::Ranks;
pub use shape::Shape;
pub use transformer::Transformer;

/// Where a model's tensors come from.
pub trait Weights: Sync {
    /// The tensor `name`, which must have that `shape`. All its dimensions but the last become rows.
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>>;
}

/// A model's tokenizer, chat template and limits: all that the server needs apart from the weights.
pub struct ModelInfo {
    /// The hub name or absolute folder that its tokenizer can be loaded from.
    pub root: String,
    pub tokenizer: Arc<Tokenizer>,
    pub template: ChatTemplate,
    pub vocabulary: Vocabulary,
    /// The longest sequence that it was made for.
    pub context: usize,
}

impl ModelInfo {
    /// The simulator's own model.
    pub fn built_in() -> Self {
        Self {
            root: "sim".into(),
            tokenizer: Arc::new(Tokenizer::Words(WORDS_VOCAB_SIZE)),
            template: ChatTemplate::plain(),
            vocabulary: Vocabulary { size: WORDS_VOCAB_SIZE, eos: Vec::new() },
            context: 1 << 18,
        }
    }

    /// Reads the tokenizer and the chat template from `repo`, whose name is `name`. If no real text is needed, a model
    /// with no tokenizer gets the simulator's.
    pub fn load(
        name: &str,
        repo: &hub::Repo,
        vocabulary: Vocabulary,
        context: usize,
        real_text: bool,
    ) -> Result<Self> {
        let folder = std::fs::canonicalize(name).ok().filter(|path| path.is_dir());
        let (tokenizer, template) = match Tokenizer::load(repo)? {
            Some(tokenizer) => (tokenizer, ChatTemplate::load(repo)?),
            None if real_text => {
                bail!(
                    "{name} has no tokenizer.json, nor vocab.json and merges.txt; add one, or give --tokenizer"
                )
            }
            None => {
                tell!("{name} has no tokenizer: each whitespace-separated word is one token");
                (Tokenizer::Words(vocabulary.size), ChatTemplate::plain())
            }
        };
        let root = folder.map_or_else(|| name.into(), |folder| folder.display().to_string());
        Ok(Self { root, tokenizer: Arc::new(tokenizer), template, vocabulary, context })
    }
}
