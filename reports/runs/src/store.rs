//! Runs on disk, as `<label>/<UTC time>-<id>/{run.json,requests.jsonl}`.
//!
//! A run is written under a `.partial` name, synced, renamed, and never changed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::{Notes, Record, Run, SCHEMA, Status};

const RUN_FILE: &str = "run.json";
const RECORDS_FILE: &str = "requests.jsonl";
const UNFINISHED: &str = "partial";
/// File systems allow 255 bytes in a name.
const MAX_FOLDER_NAME: usize = 240;

/// A folder of runs.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

/// A run and the folder that it is in.
#[derive(Clone, Debug)]
pub struct StoredRun {
    /// The content of its `run.json`, under the label that its notes give it.
    pub run: Run,
    /// What was said about it afterwards.
    pub notes: Notes,
    /// Its folder.
    pub folder: PathBuf,
}

/// Everything in a store.
#[derive(Debug, Default)]
pub struct Listing {
    /// The runs, oldest first.
    pub runs: Vec<StoredRun>,
    /// One line for each run that could not be read.
    pub skipped: Vec<String>,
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
        let probe = self.root.join(format!("{}.{UNFINISHED}", std::process::id()));
        fs::create_dir_all(&probe).and_then(|()| fs::remove_dir(&probe)).with_context(|| self.unwritable())
    }

    /// Saves a run and its records, and returns its folder.
    pub fn save(&self, run: &Run, records: &[Record]) -> Result<PathBuf> {
        let parent = self.root.join(folder_name(&run.label)?);
        let folder = parent.join(format!("{}-{}", run.started_at.strftime("%Y%m%dT%H%M%SZ"), run.id));
        let unfinished = folder.with_extension(UNFINISHED);
        let write = || {
            fs::create_dir_all(&unfinished)?;
            write_lines(&unfinished.join(RECORDS_FILE), records.iter().map(serde_json::to_string))?;
            write_lines(&unfinished.join(RUN_FILE), [serde_json::to_string_pretty(run)])?;
            fs::rename(&unfinished, &folder)?;
            File::open(&parent)?.sync_all()
        };
        write().with_context(|| self.unwritable())?;
        Ok(folder)
    }

    /// Reads every run. A store that does not exist is empty.
    pub fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        if !self.root.exists() {
            return Ok(listing);
        }
        let unreadable =
            || format!("cannot read the store {}; name its folder with --store", self.root.display());
        for label in subfolders(&self.root).with_context(unreadable)? {
            for folder in subfolders(&label).with_context(unreadable)? {
                if !folder.join(RUN_FILE).exists() && !folder.join(RECORDS_FILE).exists() {
                    continue;
                }
                match StoredRun::open(folder) {
                    Ok(run) => listing.runs.push(run),
                    Err(error) => listing.skipped.push(format!("{error:#}")),
                }
            }
        }
        listing.runs.sort_by(|a, b| (a.run.started_at, &a.run.id).cmp(&(b.run.started_at, &b.run.id)));
        Ok(listing)
    }

    fn unwritable(&self) -> String {
        format!("cannot write to the store {}; choose another with --store", self.root.display())
    }
}

impl StoredRun {
    /// Reads the run in `folder`.
    pub fn open(folder: PathBuf) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            schema: u32,
        }
        let path = folder.join(RUN_FILE);
        let damaged = || format!("{} is damaged; restore it, or delete its folder", path.display());
        let text = fs::read_to_string(&path).with_context(damaged)?;
        let text = text.trim_start_matches('\u{feff}');
        let run = serde_json::from_str::<Run>(text);
        let schema = match &run {
            Ok(run) => run.schema,
            Err(_) => serde_json::from_str::<Versioned>(text).with_context(damaged)?.schema,
        };
        if schema > SCHEMA {
            bail!(
                "{} has schema {schema}, and this version reads up to {SCHEMA}; upgrade servemark",
                path.display()
            );
        }
        let mut run = run.with_context(damaged)?;
        let notes = Notes::read(&folder)?;
        run.label = notes.label.clone().unwrap_or(run.label);
        Ok(Self { run, notes, folder })
    }

    /// The runs that `path` holds, if it is a run's folder or file, or a label's folder.
    pub fn all_at(path: &Path) -> Result<Vec<Self>> {
        let folder = path.parent().filter(|_| path.ends_with(RUN_FILE)).unwrap_or(path);
        let mut folders = subfolders(folder).unwrap_or_default();
        folders.push(folder.into());
        folders.retain(|folder| folder.join(RUN_FILE).exists() && folder.join(RECORDS_FILE).exists());
        folders.sort();
        folders.into_iter().map(Self::open).collect()
    }

    /// Why comparisons and histories leave it out, if they do.
    pub fn flaw(&self) -> Option<&'static str> {
        let partial = (self.run.status == Status::Partial).then_some("partial");
        self.notes.excluded.as_ref().map(|_| "excluded").or(partial)
    }

    /// Replaces its notes. The run's own files stay as they are.
    pub fn annotate(&self, notes: &Notes) -> Result<()> {
        notes.label.as_deref().map(folder_name).transpose()?;
        notes.write(&self.folder)
    }

    /// Reads its records. A run imported from a summary has none.
    pub fn records(&self) -> Result<Vec<Record>> {
        let path = self.folder.join(RECORDS_FILE);
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut records = Vec::new();
        for (number, line) in (1..).zip(BufReader::new(file).lines()) {
            let damaged = || format!("line {number} of {} is damaged; restore the file", path.display());
            let line = line.with_context(damaged)?;
            if !line.trim().is_empty() {
                records.push(serde_json::from_str(&line).with_context(damaged)?);
            }
        }
        Ok(records)
    }
}

/// A label as one harmless path component: what is not plain is escaped as in a URL.
fn folder_name(label: &str) -> Result<String> {
    ensure!(!label.trim().is_empty(), "the label is empty; name the version, such as --label v1.2.0");
    let hides = |place: usize| place == 0 || label[place..] == format!(".{UNFINISHED}");
    let escape = |(place, byte): (usize, u8)| match byte {
        b'.' if hides(place) => "%2E".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let name: String = label.bytes().enumerate().map(escape).collect();
    ensure!(name.len() <= MAX_FOLDER_NAME, "the label is too long for a folder's name; shorten it");
    Ok(name)
}

/// The folders in `parent`, without hidden ones and those still being written.
fn subfolders(parent: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        let path = entry.path();
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if path.is_dir() && !hidden && path.extension().is_none_or(|extension| extension != UNFINISHED) {
            folders.push(path);
        }
    }
    Ok(folders)
}

pub(crate) fn write_lines(
    path: &Path,
    lines: impl IntoIterator<Item = serde_json::Result<String>>,
) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for line in lines {
        writeln!(file, "{}", line?)?;
    }
    file.into_inner()?.sync_all()
}
