//! Reads a model's JSON files.

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| format!("{} is damaged; fetch it again", path.display()))
}

/// The object in a model's `file`, or an empty object if the model has no such file.
pub fn read_optional(repo: &hub::Repo, file: &str) -> Result<Map<String, Value>> {
    repo.optional_file(file)?.map_or_else(|| Ok(Map::new()), |path| read(&path))
}
