//! Saves a finished run: in the store, and as vLLM's JSON if that was asked for.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use formats::tell;
use runs::{Record, Run, RunWriter, Store};

use super::kept::Extent;
use super::vllm_json;
use crate::spec::{AtKey, OutputSettings};

pub struct Output {
    settings: OutputSettings,
    results_written: usize,
}

impl Output {
    /// Fails now, before any load is sent, if a run could not be saved.
    pub fn new(settings: &OutputSettings) -> Result<Self> {
        settings.store().check_writable(&settings.label_for(None))?;
        Self::check_result_file(settings)?;
        Ok(Self { settings: settings.clone(), results_written: 0 })
    }

    pub fn check_result_file(settings: &OutputSettings) -> Result<()> {
        if settings.wants_json() {
            let name = settings.result_filename.as_deref().unwrap_or("result.json".as_ref());
            check_writable(&settings.in_result_dir(name)).at_key("result_dir")?;
        }
        Ok(())
    }

    /// Finishes the run's `writer`. `records` are so much of the run as `extent` says.
    pub fn save(&mut self, run: &Run, records: &[Record], extent: Extent, writer: &RunWriter) -> Result<()> {
        let unwritable = || self.settings.store().unwritable();
        let stored = match extent {
            Extent::All => writer
                .finish(run, records)
                .with_context(unwritable)
                .map_err(|error| save_elsewhere(run, records, error)),
            Extent::Sample { .. } => writer.finish_as_appended(run).with_context(unwritable),
            Extent::Damaged(error) => Err(error).with_context(unwritable),
        };
        let written = if self.settings.wants_json() { self.write_json(run, records) } else { Ok(()) };
        tell!("Stored in {}", stored?.display());
        written
    }

    fn write_json(&mut self, run: &Run, records: &[Record]) -> Result<()> {
        let (path, append) = (self.next_result_path(run), self.settings.append_result);
        let result = vllm_json::result(run, records, self.settings.save_detailed);
        for key in vllm_json::overwritten_keys(run, &result) {
            tell!(
                "warning: the result's own `{key}` takes the place of --metadata {key}, which only the store keeps"
            );
        }
        let mut line = serde_json::to_vec(&result)?;
        line.push(b'\n');
        (if append { append_whole(&path, &line) } else { replace(&path, &line) })
            .with_context(|| unwritable(&path))?;
        tell!("Wrote {}", path.display());
        Ok(())
    }

    /// Numbers the file if it would replace the result of an earlier run of this command.
    fn next_result_path(&mut self, run: &Run) -> PathBuf {
        let named = self.settings.result_filename.as_ref();
        let path =
            self.settings.in_result_dir(named.cloned().unwrap_or_else(|| vllm_json::file_name(run).into()));
        self.results_written += 1;
        if self.results_written == 1 || self.settings.append_result || (named.is_none() && !path.exists()) {
            return path;
        }
        let extension =
            path.extension().map_or(String::new(), |extension| format!(".{}", extension.display()));
        let stem = path.file_stem().unwrap_or_default().display();
        path.with_file_name(format!("{stem}-{}{extension}", self.results_written))
    }
}

/// Saves a run in the temporary folder, after the store has failed with this `error`, and adds that to the error.
fn save_elsewhere(run: &Run, records: &[Record], error: anyhow::Error) -> anyhow::Error {
    match Store::new(std::env::temp_dir().join("servemark-runs")).save(run, records) {
        Ok(folder) => error.context(format!("the run was saved in {} instead", folder.display())),
        Err(_) => error,
    }
}

/// Replaces a result file, and makes its folder if need be. A write that fails leaves the old contents.
pub fn replace(path: &Path, content: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    runs::replace_file(path, |file| file.write_all(content))
}

/// Adds a `line` to a file that other clients may add to as well. A write that fails is taken back, since half a
/// line would spoil the whole file.
fn append_whole(path: &Path, line: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options().create(true).append(true).open(path)?;
    // A file system with no locks still appends one write whole.
    let _ = file.lock();
    let before = file.metadata()?.len();
    file.write_all(line).inspect_err(|_| _ = file.set_len(before))
}

/// Checks that a result could be written to `path`, and leaves no trace.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "{} is a folder; name a file", path.display());
    let opened = match File::options().append(true).open(path) {
        // Making the file and removing it again could remove another client's result.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            tempfile::tempfile_in(path.ancestors().find(|folder| folder.exists()).unwrap_or(".".as_ref()))
        }
        opened => opened,
    };
    opened.map(drop).with_context(|| unwritable(path))
}

pub fn unwritable(path: &Path) -> String {
    format!("cannot write {}; choose another place with --result-dir", path.display())
}
