//! Files in a run's folder that most readers do not need, and that a run need not have.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::replace_json;

/// A value that is kept as a JSON file in a run's folder.
pub trait Attachment: Serialize + DeserializeOwned {
    /// The file's name.
    const FILE: &str;

    /// The value in `folder`, if it has one.
    fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(Self::FILE);
        let damaged = || format!("{} is damaged; restore it, or delete it", path.display());
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.with_context(damaged)?,
        };
        let mut value: Self =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(damaged)?;
        value.after_reading();
        Ok(Some(value))
    }

    /// Removes what an earlier release stored and this one would not.
    fn after_reading(&mut self) {}

    /// Replaces the value in `folder`.
    fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Self::FILE);
        replace_json(&path, self)
            .with_context(|| format!("cannot write {}; make its folder writable", path.display()))
    }
}
