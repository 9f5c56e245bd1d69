//! Runs on disk, as `<label>/<UTC time>-<id>/{run.json,requests.jsonl}`.
//!
//! Each run has a folder of its own and there is no index, so any number of writers can share a store.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::files::{PRUNED_FILE, RECORDS_FILE, RUN_FILE, UNFINISHED, folder_name, is_unfinished, lock};
use crate::{Record, Run, RunWriter, StoredRun};

const TIME_IN_NAME: &str = "%Y%m%dT%H%M%SZ";

/// A folder of runs.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

/// Everything in a store, but for the runs that are under way.
#[derive(Debug, Default)]
pub struct Listing {
    /// The runs, oldest first.
    pub runs: Vec<StoredRun>,
    /// One line for each run that could not be read.
    pub skipped: Vec<String>,
    /// The folder of each of those, in the same order.
    damaged_folders: Vec<PathBuf>,
    /// The folders that hold a copy of another's run, which counts only once.
    pub copies: Vec<PathBuf>,
}

impl Store {
    /// The store in `root`, which need not exist yet.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Its folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Fails now if a run with this label could not be saved later.
    pub fn check_writable(&self, label: &str) -> Result<()> {
        folder_name(label)?;
        let probe = fs::create_dir_all(&self.root).and_then(|()| tempfile::tempfile_in(&self.root));
        probe.map(drop).with_context(|| self.unwritable())
    }

    /// Keeps out other commands that ask for this lock, while the result lives.
    pub fn lock(&self) -> Option<fs::File> {
        lock(&self.root)
    }

    /// Begins to store a run that has no records or figures yet.
    pub fn begin(&self, run: &Run) -> Result<RunWriter> {
        let writer = self.writer(run)?;
        writer.announce(run).with_context(|| self.unwritable())?;
        Ok(writer)
    }

    /// Saves a whole run and its records, and returns its folder.
    pub fn save(&self, run: &Run, records: &[Record]) -> Result<PathBuf> {
        self.writer(run)?.finish(run, records).with_context(|| self.unwritable())
    }

    /// Opens the folder in which `run` was stored.
    pub fn open(&self, run: &Run) -> Result<StoredRun> {
        let folders = subfolders(&self.root.join(folder_name(&run.label)?)).unwrap_or_default();
        let folder = folders.into_iter().find(|folder| folder.to_string_lossy().ends_with(&run.id));
        StoredRun::open(
            folder.with_context(|| format!("the run {} is gone from {}", run.id, self.root.display()))?,
        )
    }

    /// Reads every run. A store that does not exist is empty.
    pub fn list(&self) -> Result<Listing> {
        if !self.root.exists() {
            return Ok(Listing::default());
        }
        let labels = subfolders(&self.root).with_context(|| {
            format!("cannot read the store {}; name its folder with --store", self.root.display())
        })?;
        Ok(Listing::of_labels(&labels))
    }

    /// What to tell a user when a write has failed.
    pub fn unwritable(&self) -> String {
        format!(
            "cannot write to the store {}; make room, or choose another with --store",
            self.root.display()
        )
    }

    fn writer(&self, run: &Run) -> Result<RunWriter> {
        let name = format!("{}-{}.{UNFINISHED}", run.started_at.strftime(TIME_IN_NAME), run.id);
        RunWriter::create(self.root.join(folder_name(&run.label)?).join(name))
            .with_context(|| self.unwritable())
    }
}

impl Listing {
    /// The runs that `path` holds, if it is a run's folder or file, or a label's folder.
    pub fn at(path: &Path) -> Self {
        let folder = path.parent().filter(|_| path.ends_with(RUN_FILE)).unwrap_or(path);
        let mut folders = subfolders(folder).unwrap_or_default();
        folders.push(folder.into());
        // Another tool's result may be called run.json too.
        folders.retain(|folder| folder.join(RECORDS_FILE).exists() || folder.join(PRUNED_FILE).exists());
        Self::of(folders, Vec::new())
    }

    /// The lines about unreadable runs whose folders show that `name` is their label or their id.
    pub fn damaged_of(&self, name: &str) -> Vec<String> {
        let label = folder_name(name).unwrap_or_default();
        self.damaged(|folder| {
            let id = folder.file_stem().and_then(|stem| stem.to_str()?.rsplit('-').next());
            id == Some(name)
                || folder.ancestors().take(2).any(|part| part.file_name() == Some(label.as_ref()))
        })
    }

    /// The lines about unreadable runs that began at `time` or later, or whose folders do not say when.
    pub fn damaged_since(&self, time: Timestamp) -> Vec<String> {
        let began = |folder: &Path| {
            let name = folder.file_name()?.to_str()?.split('-').next()?;
            Offset::UTC.to_timestamp(DateTime::strptime(TIME_IN_NAME, name).ok()?).ok()
        };
        self.damaged(|folder| began(folder).is_none_or(|began| began.as_second() >= time.as_second()))
    }

    fn damaged(&self, wanted: impl Fn(&Path) -> bool) -> Vec<String> {
        let found = self.skipped.iter().zip(&self.damaged_folders).filter(|(_, folder)| wanted(folder));
        found.map(|(line, _)| line.clone()).collect()
    }

    fn of_labels(labels: &[PathBuf]) -> Self {
        let (mut folders, mut skipped) = (Vec::new(), Vec::new());
        for label in labels {
            match subfolders(label) {
                Ok(found) => folders.extend(found),
                Err(error) => {
                    skipped.push((format!("cannot read {}: {error}", label.display()), label.clone()))
                }
            }
        }
        Self::of(folders, skipped)
    }

    fn of(mut folders: Vec<PathBuf>, mut skipped: Vec<(String, PathBuf)>) -> Self {
        folders.retain(|folder| match is_unfinished(folder) {
            true => folder.join(RUN_FILE).exists() && !RunWriter::is_open(folder),
            false => folder.join(RUN_FILE).exists() || folder.join(RECORDS_FILE).exists(),
        });
        let mut runs = Vec::new();
        for folder in folders {
            match StoredRun::open(folder.clone()) {
                Ok(run) => runs.push(run),
                // Its writer has just finished it, under its final name.
                Err(_) if !folder.exists() => {}
                Err(error) => skipped.push((format!("{error:#}"), folder)),
            }
        }
        runs.sort_by(|a, b| {
            (a.run.started_at, &a.run.id, &a.folder).cmp(&(b.run.started_at, &b.run.id, &b.folder))
        });
        let mut copies = Vec::new();
        runs.dedup_by(|copy, first| {
            let is_copy = copy.run.id == first.run.id && copy.run == first.run;
            copies.extend(is_copy.then(|| copy.folder.clone()));
            is_copy
        });
        let (skipped, damaged_folders) = skipped.into_iter().unzip();
        Self { runs, skipped, damaged_folders, copies }
    }
}

/// The folders in `parent`, without hidden ones.
fn subfolders(parent: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        if entry.path().is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            folders.push(entry.path());
        }
    }
    Ok(folders)
}
