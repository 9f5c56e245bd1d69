//! Finds the file of a dataset on the Hugging Face hub, or of a local copy of one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hub::Hub;

/// The hub keeps every public dataset as Parquet under this revision, whatever form it was uploaded in.
const PARQUET_REVISION: &str = "refs/convert/parquet";
const EXTENSIONS: [&str; 5] = ["parquet", "jsonl", "json", "csv", "gz"];

/// One split of a dataset.
#[derive(Clone, Debug)]
pub struct HubDataset {
    /// The name on the hub, or a local folder or file.
    pub path: PathBuf,
    /// The subset, which the hub calls a config.
    pub subset: Option<String>,
    /// Such as `train`.
    pub split: String,
}

impl HubDataset {
    /// The split's first file, which is downloaded unless it is at hand, and a note if the split may have others.
    pub(crate) fn file(&self) -> Result<(PathBuf, Option<String>)> {
        let (Self { path, subset, split }, name) = (self, self.path.to_string_lossy());
        if path.is_file() {
            return Ok((path.clone(), None));
        }
        if path.is_dir() {
            let folders = [subset.as_deref().unwrap_or("data"), ""].map(|folder| path.join(folder));
            let found = folders.iter().map(|folder| self.files_in(folder)).find(|files| !files.is_empty());
            let files = found.with_context(|| format!("{name} has no file of the split {split}; give --dataset-path the file, or correct --hf-split and --hf-subset"))?;
            let note = (files.len() > 1)
                .then(|| format!("only the first of the split's {} files was read.", files.len()));
            return Ok((files[0].clone(), note));
        }
        let repo = Hub::from_env().dataset_at(&name, PARQUET_REVISION)?;
        let subset = subset.as_deref().unwrap_or("default");
        // The hub converts only the start of a very large dataset.
        for folder in [split.clone(), format!("partial-{split}")] {
            if let Some(file) = repo.optional_file(&format!("{subset}/{folder}/0000.parquet"))? {
                return Ok((
                    file,
                    Some("if the hub keeps the split in several files, only the first was read.".into()),
                ));
            }
        }
        bail!(
            "found no subset {subset} with a split {split} in {name}; give --hf-subset and --hf-split as its page names them, or a local copy"
        )
    }

    /// Such as `openai/gsm8k/main/test`.
    pub(crate) fn name(&self) -> String {
        let local = self.path.file_name().filter(|_| self.path.exists());
        let parts =
            [local.unwrap_or(self.path.as_os_str()).to_str(), self.subset.as_deref(), Some(&self.split)];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    fn files_in(&self, folder: &Path) -> Vec<PathBuf> {
        let is_of_split = |file: &PathBuf| {
            file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&self.split))
                && EXTENSIONS.iter().any(|&known| file.extension().is_some_and(|own| own == known))
        };
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(is_of_split).collect();
        files.sort();
        files
    }
}
