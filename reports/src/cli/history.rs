//! `report history` and `report html`.

use std::fs;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use formats::tell;
use runs::{Listing, Store, StoredRun};

use super::check::ReleaseFlag;
use super::diff::GateFlags;
use super::posting::LinkFlags;
use super::print;
use crate::history::{History, Order, RunTable, annotations};
use crate::import;
use crate::nightly::{Check, SuiteRun, decide_on_history, history_with_alerts, read_alerts};
use crate::render::{self, Format};
use crate::store::listing;
use crate::text::count;

#[derive(Args)]
pub struct Flags {
    /// Read these instead of the store: each a data.js of github-action-benchmark
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What the history runs along
    #[arg(long, value_enum, default_value = "date")]
    order: Order,
    /// Only the scenarios whose names hold this text
    #[arg(long, value_name = "TEXT")]
    scenario: Option<String>,
    /// Exit with 1 while a regression is open, and with 2 if the newest night cannot be judged
    #[arg(long)]
    fail_on_loss: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    gate: GateFlags,
}

#[derive(Args)]
pub struct Site {
    /// The folder to write the pages to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What the histories run along
    #[arg(long, value_enum, default_value = "date")]
    order: Order,
    #[command(flatten)]
    release: ReleaseFlag,
    #[command(flatten)]
    gate: GateFlags,
    #[command(flatten)]
    links: LinkFlags,
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let options = flags.gate.options();
    let reads_store = flags.files.is_empty();
    let stored = if reads_store { listing(store)? } else { unstored(&flags.files)? };
    let alerts = if reads_store { read_alerts(store)? } else { Vec::new() };
    let mut history =
        history_with_alerts(&RunTable::new(&stored.runs, flags.order)?, options.gate(), &alerts)?;
    if reads_store {
        history.annotations = annotations::read_all(store)?;
    }
    ensure!(
        history.warnings.is_empty() || !history.tracks.is_empty(),
        "no label has a version number; use --order date"
    );
    ensure!(
        !history.tracks.is_empty(),
        "no runs to make a history of in {}; make some with `loadgen suite`, or use --store",
        store.root().display()
    );
    if let Some(wanted) = &flags.scenario {
        history.tracks.retain(|track| track.heading().to_lowercase().contains(&wanted.to_lowercase()));
        ensure!(
            !history.tracks.is_empty(),
            "no scenario's name holds {wanted:?}; leave out --scenario to see them"
        );
    }
    print(&flags.format.history(&history, &alerts)?)?;
    if !flags.fail_on_loss {
        return Ok(ExitCode::SUCCESS);
    }

    let suite_runs = if reads_store { SuiteRun::newest_first(store)? } else { Vec::new() };
    let decision = decide_on_history(&history, flags.order, &stored, &alerts, suite_runs, &options)?;
    for failure in decision.failures() {
        tell!("Failed: {failure}");
    }
    for gap in decision.gaps() {
        tell!("Could not tell: {gap}");
    }
    Ok(decision.into())
}

/// The runs in `files`, as if they were a store's.
fn unstored(files: &[PathBuf]) -> Result<Listing> {
    let imported = import::read(files)?;
    for warning in &imported.warnings {
        tell!("warning: {}", warning);
    }
    let mut listing = Listing::default();
    for data in imported.runs {
        ensure!(
            !data.run.label.is_empty(),
            "only a data.js holds a history; store other results with `report import FILE --label VERSION`"
        );
        listing.runs.push(StoredRun { run: data.run, notes: Default::default(), folder: PathBuf::new() });
    }
    listing.runs.sort_by_key(|stored| stored.run.started_at);
    Ok(listing)
}

pub fn site(store: &Store, flags: &Site) -> Result<ExitCode> {
    let (stored, options) = (listing(store)?, flags.gate.options());
    let check = Check::new(store, &stored, flags.release.label(), &options)?;
    let history = match flags.order {
        Order::Date => check.history.clone(),
        Order::Version => History {
            annotations: check.history.annotations.clone(),
            ..history_with_alerts(&RunTable::new(&stored.runs, flags.order)?, options.gate(), &check.alerts)?
        },
    };
    let site = render::Site {
        check: &check,
        history: &history,
        stored: &stored.runs,
        links: flags.links.links().within_site(),
    };
    let mut pages = 0;
    site.write(|name, page| {
        pages += 1;
        let path = flags.out.join(name);
        // Most nights' pages stay as they were, and replacing a file waits for the disk.
        if fs::read(&path).is_ok_and(|old| old == page.as_bytes()) {
            return Ok(());
        }
        let written = fs::create_dir_all(&flags.out).and_then(|()| match path.exists() {
            true => runs::replace_file(&path, |file| file.write_all(page.as_bytes())),
            false => fs::write(&path, page),
        });
        written.with_context(|| format!("cannot write to {}; choose another --out", flags.out.display()))
    })?;
    writeln!(stdout(), "Wrote {}; open {}", count(pages, "page"), flags.out.join("index.html").display())?;
    Ok(ExitCode::SUCCESS)
}
