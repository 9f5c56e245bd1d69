//! Removes from the disk what an earlier release stored and the allow-list would not.

use std::fs;
use std::io::Write;

use anyhow::{Context, Result};

use crate::files::{RECORDS_FILE, RUN_FILE};
use crate::{Attachment, Run, Snapshot, StoredRun, replace_file, replace_json};

impl StoredRun {
    /// Writes its files again as they are read, with only what is fit to be stored. No figure changes.
    pub fn redact_files(&self) -> Result<()> {
        let path = self.folder.join(RUN_FILE);
        let unwritable = || format!("cannot write to {}; make the folder writable", self.folder.display());
        // `self.run` has the label of its notes, so the file is read again.
        let mut run: Run = serde_json::from_str(fs::read_to_string(&path)?.trim_start_matches('\u{feff}'))?;
        if run.allow_listed {
            return Ok(());
        }
        if let Some(snapshot) = Snapshot::read(&self.folder)? {
            snapshot.write(&self.folder)?;
        }
        if !self.is_pruned() {
            let records = self.records()?;
            let written = replace_file(&self.folder.join(RECORDS_FILE), |file| {
                for record in &records {
                    serde_json::to_writer(&mut *file, record)?;
                    file.write_all(b"\n")?;
                }
                anyhow::Ok(())
            });
            written.with_context(unwritable)?;
        }
        // This comes last, since it marks the run as clean.
        run.redact();
        replace_json(&path, &run).with_context(unwritable)
    }
}
