//! `report redact`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use formats::tell;
use runs::{Attachment, Store, StoredRun};

use crate::causes::Explanation;
use crate::nightly::{SuiteRun, redact_alerts};
use crate::render::print;
use crate::text::count;

pub fn run(store: &Store) -> Result<ExitCode> {
    let _lock = store.lock();
    let listing = store.list()?;
    let mut problems = listing.skipped;
    let mut runs = listing.runs;
    for folder in listing.copies {
        runs.push(StoredRun::open(folder)?);
    }
    for stored in &runs {
        if let Err(error) = redact_run(stored) {
            problems.push(format!("{error:#}"));
        }
    }
    redact_alerts(store)?;
    SuiteRun::redact_all(store)?;
    for problem in &problems {
        tell!("warning: {problem}");
    }
    ensure!(problems.is_empty(), "{} may still hold secrets; see the warnings", count(problems.len(), "run"));
    print(&format!("The store's {} hold only what the allow-list keeps.\n", count(runs.len(), "run")))?;
    Ok(ExitCode::SUCCESS)
}

fn redact_run(stored: &StoredRun) -> Result<()> {
    // Reading applies the allow-list.
    if let Some(explanation) = Explanation::read(&stored.folder)? {
        explanation.write(&stored.folder)?;
    }
    stored.redact_files()
}
