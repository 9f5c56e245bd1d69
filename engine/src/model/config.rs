//! `config.json`, and the parts of it that every architecture has.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::json;
use crate::sampling::Token;

#[derive(Clone, Deserialize)]
pub struct Config(Map<String, Value>);

pub struct Vocabulary {
    pub size: usize,
    /// The tokens that end a reply.
    pub eos: Vec<Token>,
}

impl Config {
    pub fn load(repo: &hub::Repo) -> Result<Self> {
        let Self(mut keys) = json::read(&repo.file("config.json")?)?;
        // A model that also takes images keeps its decoder's sizes apart.
        if let Some(Value::Object(decoder)) = keys.remove("text_config") {
            decoder.into_iter().for_each(|(key, value)| _ = keys.entry(key).or_insert(value));
        }
        Ok(Self(keys))
    }

    /// Adds an architecture's defaults. As in transformers, a key that is `null` stays so.
    pub fn with_defaults<const N: usize>(&self, defaults: [(&str, Value); N]) -> Self {
        let mut keys = self.0.clone();
        defaults.into_iter().for_each(|(key, value)| _ = keys.entry(key).or_insert(value));
        Self(keys)
    }

    /// `None` for a key that is absent or `null`.
    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.0.get(key).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|error| anyhow!("{key} in config.json is invalid: {error}"))
    }

    /// A dimension, which is never 0, and small enough that a product of two cannot overflow.
    pub fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        let size = self.optional(key)?;
        ensure!(size.is_none_or(|size| (1..1 << 28).contains(&size)), "{key} in config.json is out of range");
        Ok(size)
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.optional_size(key)?.with_context(|| format!("config.json has no {key}; is it a language model?"))
    }

    pub fn context(&self) -> Result<usize> {
        self.optional_size("n_positions")?.map_or_else(|| self.size("max_position_embeddings"), Ok)
    }

    /// Chat models often name their end-of-turn token only in `generation_config.json`.
    pub fn vocabulary(&self, repo: &hub::Repo) -> Result<Vocabulary> {
        let generation = json::read_optional(repo, "generation_config.json")?;
        let named = [&self.0, &generation].into_iter().filter_map(|file| file.get("eos_token_id"));
        let ids = named.flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
        let eos = ids.filter_map(|id| Token::deserialize(id).ok()).collect();
        Ok(Vocabulary { size: self.size("vocab_size")?, eos })
    }
}
