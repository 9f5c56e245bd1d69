//! Reads one run's folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::files::{PRUNED_FILE, RECORDS_FILE, RUN_FILE, folder_name, is_unfinished, lock};
use crate::{Attachment, Cut, Notes, Profile, Record, Run, SCHEMA, Snapshot, Status};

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

impl StoredRun {
    /// Reads the run in `folder`. One that was never finished has no figures until it is [recovered](Self::recover).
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
        crate::legacy::upgrade(&mut run);
        if is_unfinished(&folder) {
            run.end(Some(Cut::Unfinished));
        }
        let notes = crate::legacy::read_notes(&folder)?;
        run.label = notes.label.clone().unwrap_or(run.label);
        Ok(Self { run, notes, folder })
    }

    /// Gives a run that was never finished the figures of the records that reached the disk.
    pub fn recover(&mut self) -> Result<()> {
        if self.run.cut_short == Some(Cut::Unfinished) {
            self.run.sum_up(&self.records()?, &[]);
        }
        Ok(())
    }

    /// The run, with its server's snapshot if it has one.
    pub fn run_with_snapshot(&self) -> Result<Run> {
        let mut run = self.run.clone();
        run.server.snapshot = Snapshot::read(&self.folder)?.map(Box::new);
        Ok(run)
    }

    /// Why comparisons and histories leave it out, if they do.
    pub fn flaw(&self) -> Option<&'static str> {
        let flaws = [
            (self.notes.excluded.is_some(), "excluded"),
            (self.run.status == Status::Partial, "partial"),
            (self.run.shard.is_some(), "shard"),
        ];
        flaws.into_iter().find_map(|(applies, flaw)| applies.then_some(flaw))
    }

    /// Changes its notes as they are now, which another command may have changed since they were read. The run's own
    /// files stay as they are.
    pub fn annotate(&self, change: impl FnOnce(&mut Notes)) -> Result<()> {
        let _lock = lock(&self.folder);
        let mut notes = crate::legacy::read_notes(&self.folder)?;
        change(&mut notes);
        notes.label.as_deref().map(folder_name).transpose()?;
        notes.write(&self.folder)
    }

    /// Deletes its folder, and its label's if that is then empty.
    pub fn delete(&self) -> Result<()> {
        fs::remove_dir_all(&self.folder)
            .with_context(|| format!("cannot delete {}; make the folder writable", self.folder.display()))?;
        self.folder.parent().inspect(|label| _ = fs::remove_dir(label));
        Ok(())
    }

    /// Whether its records were deleted on purpose.
    pub fn is_pruned(&self) -> bool {
        self.folder.join(PRUNED_FILE).exists()
    }

    /// Deletes its records, its snapshot and its profiles, and keeps its figures. Returns the bytes that were freed,
    /// if it had any records.
    pub fn prune(&self) -> Result<Option<u64>> {
        let path = self.folder.join(RECORDS_FILE);
        let Some(mut bytes) = fs::metadata(&path).ok().map(|file| file.len()).filter(|&bytes| bytes > 0)
        else {
            return Ok(None);
        };
        // The mark comes first, so that the run never looks damaged.
        let mark = File::create(self.folder.join(PRUNED_FILE)).and_then(|mark| mark.sync_all());
        let unwritable = || format!("cannot prune {}; make the folder writable", self.folder.display());
        mark.and_then(|()| fs::remove_file(&path)).with_context(unwritable)?;
        for path in [Snapshot::FILE, <Vec<Profile>>::FILE].map(|name| self.folder.join(name)) {
            if let Ok(file) = fs::metadata(&path) {
                fs::remove_file(&path).with_context(unwritable)?;
                bytes += file.len();
            }
        }
        Ok(Some(bytes))
    }

    /// Reads its records, in the plan's order. A run that was pruned, or imported from a summary, has none.
    pub fn records(&self) -> Result<Vec<Record>> {
        self.records_where(|_| true)
    }

    /// Fails if it has lost records. It counts them, and parses none.
    pub fn check_records(&self) -> Result<()> {
        self.records_where(|_| false).map(drop)
    }

    /// Reads the records of the conversations whose index is `wanted`. The rest are not even parsed.
    pub fn records_where(&self, wanted: impl Fn(usize) -> bool) -> Result<Vec<Record>> {
        if self.is_pruned() {
            return Ok(Vec::new());
        }
        let path = self.folder.join(RECORDS_FILE);
        let unreadable = || format!("cannot read {}; restore the file", path.display());
        let mut file = BufReader::with_capacity(1 << 18, File::open(&path).with_context(unreadable)?);
        let (mut records, mut line, mut count) = (Vec::new(), Vec::new(), 0);
        for number in 1_u64.. {
            line.clear();
            file.read_until(b'\n', &mut line).with_context(unreadable)?;
            // A writer that died may have left half a line.
            if line.is_empty() || (is_unfinished(&self.folder) && !line.ends_with(b"\n")) {
                break;
            }
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            count += usize::from(!line.is_empty());
            if !line.is_empty() && leading_index(line).is_none_or(&wanted) {
                let mut record: Record = serde_json::from_slice(line).with_context(|| {
                    format!("line {number} of {} is damaged; restore the file", path.display())
                })?;
                record.redact();
                records.extend(wanted(record.index).then_some(record));
            }
        }
        let expected = self.run.records.unwrap_or(count);
        ensure!(
            count == expected,
            "{} has {count} records, not {expected}; restore the file",
            path.display()
        );
        records.sort_unstable_by_key(Record::place);
        Ok(records)
    }
}

/// The `index` of a record that is written as we write it.
fn leading_index(line: &[u8]) -> Option<usize> {
    let digits = line.strip_prefix(br#"{"index":"#)?.split(|&byte| byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}
