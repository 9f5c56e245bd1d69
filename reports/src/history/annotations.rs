//! Notes that people put on a history, such as "driver 550 → 560". Each is a file in a folder of the store.

use std::fs;

use anyhow::{Context, Result};
use jiff::Timestamp;
use runs::Store;
use serde::{Deserialize, Serialize};

use crate::store::{json_files, read_json, write_json};

const FOLDER: &str = ".annotations";

/// A note on the first night at or after its date.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Annotation {
    pub date: Timestamp,
    pub text: String,
}

/// Every annotation of `store`, oldest first.
pub fn read_all(store: &Store) -> Result<Vec<Annotation>> {
    let mut all: Vec<Annotation> = Vec::new();
    for path in json_files(&store.root().join(FOLDER))? {
        all.push(read_json(&path)?);
    }
    all.sort_by(|a, b| (a.date, &a.text).cmp(&(b.date, &b.text)));
    Ok(all)
}

impl Annotation {
    pub fn save(&self, store: &Store) -> Result<()> {
        write_json(&self.path(store), self)
    }

    pub fn delete(&self, store: &Store) -> Result<()> {
        fs::remove_file(self.path(store))
            .context("no annotation has that date and text; `report history` shows them")
    }

    fn path(&self, store: &Store) -> std::path::PathBuf {
        let name = runs::short_hash(format!("{} {}", self.date, self.text));
        store.root().join(FOLDER).join(name + ".json")
    }
}
