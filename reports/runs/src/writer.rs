//! A run on its way to the disk. Wherever the writer dies, the folder holds a run that can be read.
//!
//! The folder has a `.partial` name until the run is finished, and is locked for as long as its writer
//! lives. That tells a run under way from one that was abandoned.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::files::{RECORDS_FILE, RUN_FILE, replace_file, replace_json};
use crate::{Attachment, Cut, Record, Run, Snapshot};

/// A killed process loses nothing that it has appended, and a machine that fails loses this much.
const SYNC_PERIOD: Duration = Duration::from_secs(5);

/// The folder of a run that has begun.
pub struct RunWriter {
    folder: PathBuf,
    /// The open folder, which holds the lock.
    lock: File,
    /// `None` once a write has failed, so that only the last line can be torn.
    records: Option<File>,
    appended: usize,
    synced: Instant,
}

impl RunWriter {
    /// Makes `folder`, which readers pass over until it has a `run.json`.
    pub(crate) fn create(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let lock = File::open(&folder)?;
        // On a file system with no locks, a run under way merely shows as partial.
        let _ = lock.lock();
        let records = Some(File::create(folder.join(RECORDS_FILE))?);
        Ok(Self { folder, lock, records, appended: 0, synced: Instant::now() })
    }

    /// Writes down what the run is, as it will stand if it is never finished.
    pub(crate) fn announce(&self, run: &Run) -> io::Result<()> {
        let mut unfinished = run.clone();
        unfinished.end(Some(Cut::Unfinished));
        // Readers would never see the folder, so nobody would clear it away.
        replace_json(&self.folder.join(RUN_FILE), &unfinished)
            .inspect_err(|_| _ = fs::remove_dir_all(&self.folder))?;
        self.lock.sync_all()
    }

    /// Adds requests that have ended. After one failure it writes no more, and fails no more.
    pub fn append(&mut self, records: &[Record]) -> io::Result<()> {
        let Some(mut file) = self.records.take() else { return Ok(()) };
        let mut lines = Vec::new();
        write_lines(&mut lines, records)?;
        file.write_all(&lines)?;
        if self.synced.elapsed() > SYNC_PERIOD {
            file.sync_data()?;
            self.synced = Instant::now();
        }
        (self.records, self.appended) = (Some(file), self.appended + records.len());
        Ok(())
    }

    /// Hands each record on the disk to `visit`, in the order in which they ended. It then fails if any is missing.
    pub fn read_back(&self, mut visit: impl FnMut(Record)) -> io::Result<()> {
        let lines = BufReader::new(File::open(self.folder.join(RECORDS_FILE))?).lines();
        // A write that failed may have left half a line after these.
        for line in lines.take(self.appended) {
            visit(serde_json::from_str(&line?)?);
        }
        self.whole_file().map(drop)
    }

    fn whole_file(&self) -> io::Result<&File> {
        self.records.as_ref().ok_or(io::Error::other("some records could not be written"))
    }

    /// Applies `change` to each record on the disk.
    pub fn amend(&self, change: impl Fn(&mut Record)) -> io::Result<()> {
        replace_file(&self.folder.join(RECORDS_FILE), |file| {
            let mut written = Ok(());
            self.read_back(|mut record| {
                change(&mut record);
                if written.is_ok() {
                    written = write_lines(file, &[record]);
                }
            })?;
            written
        })
    }

    /// Stores `run` and all its records for good, and returns their folder.
    pub fn finish(&self, run: &Run, records: &[Record]) -> io::Result<PathBuf> {
        let rewritten = replace_file(&self.folder.join(RECORDS_FILE), |file| write_lines(file, records));
        match &self.records {
            // With no room for a copy in the plan's order, the order in which they ended will do.
            Some(file) if rewritten.is_err() && self.appended == records.len() => file.sync_all()?,
            _ => rewritten?,
        }
        self.close(run)
    }

    /// The same with the records as they were appended, for a run that has too many to hold in memory.
    pub fn finish_as_appended(&self, run: &Run) -> io::Result<PathBuf> {
        self.whole_file()?.sync_all()?;
        self.close(run)
    }

    fn close(&self, run: &Run) -> io::Result<PathBuf> {
        if let Some(snapshot) = &run.server.snapshot {
            replace_json(&self.folder.join(Snapshot::FILE), snapshot)?;
        }
        replace_json(&self.folder.join(RUN_FILE), run)?;
        self.lock.sync_all()?;
        let finished = self.folder.with_extension("");
        fs::rename(&self.folder, &finished)?;
        File::open(finished.parent().unwrap_or(&finished))?.sync_all()?;
        Ok(finished)
    }

    /// Whether the writer of `folder` is still alive.
    pub(crate) fn is_open(folder: &Path) -> bool {
        File::open(folder).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

fn write_lines(out: &mut impl Write, records: &[Record]) -> io::Result<()> {
    records.iter().try_for_each(|record| {
        serde_json::to_writer(&mut *out, record)?;
        out.write_all(b"\n")
    })
}
