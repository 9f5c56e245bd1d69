//! Where a finished run goes: the store, the terminal, and vLLM's JSON if that was asked for.

mod vllm;

use std::fs::{self, File};
use std::io::{ErrorKind, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reports::summary::Summary;
use runs::{Run, Store};

use crate::bench::Measurement;
use crate::cli::flags::OutputFlags;

pub struct Output {
    flags: OutputFlags,
    store: Store,
    results_written: usize,
}

impl Output {
    /// Fails now, before any load is sent, if the run could not be kept.
    pub fn new(flags: &OutputFlags) -> Result<Self> {
        let output = Self { flags: flags.clone(), store: flags.store.open(), results_written: 0 };
        output.store.check_writable(flags.label.as_deref().unwrap_or("unlabelled"))?;
        if output.wants_json() {
            check_writable(
                &output.in_result_dir(flags.result_filename.as_deref().unwrap_or("result.json".as_ref())),
            )?;
        }
        Ok(output)
    }

    pub fn show(&self, run: &Run) -> Result<()> {
        Ok(write!(stdout(), "{}", Summary { run, percentiles: &self.flags.metric_percentiles })?)
    }

    pub fn keep(&mut self, measurement: &Measurement) -> Result<()> {
        let Measurement { run, records, journal, .. } = measurement;
        let stored = journal.finish(run, records).with_context(|| self.store.unwritable()).map_err(|error| {
            match Store::new(std::env::temp_dir().join("servemark-runs")).save(run, records) {
                Ok(folder) => error.context(format!("the run was saved in {} instead", folder.display())),
                Err(_) => error,
            }
        });
        let written = if self.wants_json() { self.write_json(measurement) } else { Ok(()) };
        eprintln!("Stored in {}", stored?.display());
        written
    }

    pub fn in_result_dir(&self, name: &Path) -> PathBuf {
        self.flags.result_dir.as_deref().unwrap_or("".as_ref()).join(name)
    }

    fn wants_json(&self) -> bool {
        let flags = &self.flags;
        flags.save_result || flags.save_detailed || flags.append_result || flags.result_filename.is_some()
    }

    fn write_json(&mut self, Measurement { run, records, .. }: &Measurement) -> Result<()> {
        let name = self.flags.result_filename.clone().unwrap_or_else(|| vllm::file_name(run).into());
        let mut path = self.in_result_dir(&name);
        self.results_written += 1;
        let is_taken = self.flags.result_filename.is_some() || path.exists();
        if self.results_written > 1 && is_taken && !self.flags.append_result {
            let extension =
                name.extension().map_or(String::new(), |extension| format!(".{}", extension.display()));
            path.set_file_name(format!(
                "{}-{}{extension}",
                name.file_stem().unwrap_or_default().display(),
                self.results_written
            ));
        }
        let append = self.flags.append_result;
        let write = || {
            let mut line = serde_json::to_vec(&vllm::result(run, records, self.flags.save_detailed))?;
            line.push(b'\n');
            // In one write, so that the lines of clients that append to one file do not mix.
            File::options()
                .create(true)
                .write(true)
                .append(append)
                .truncate(!append)
                .open(&path)?
                .write_all(&line)
        };
        write().with_context(|| unwritable(&path))?;
        eprintln!("Wrote {}", path.display());
        Ok(())
    }
}

/// Makes the file's folder, and checks that the file can be written, without changing it.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "{} is a folder; name a file", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let check = || match File::options().append(true).open(path) {
        // Making it and removing it again could remove another client's result.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder))
        }
        opened => opened,
    };
    check().map(drop).with_context(|| unwritable(path))
}

pub fn unwritable(path: &Path) -> String {
    format!("cannot write {}; choose another place with --result-dir", path.display())
}
