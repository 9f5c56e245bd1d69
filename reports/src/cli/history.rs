//! `report history` and `report html`.

use std::fs;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use formats::tell;
use runs::{Store, StoredRun};

use super::check::ReleaseFlag;
use super::diff::GateFlags;
use super::posting::LinkFlags;
use super::print;
use crate::compare::{Gap, Judge, Rule};
use crate::history::annotations;
use crate::history::{History, Order};
use crate::import;
use crate::nightly::Check;
use crate::nightly::alerts;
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
    /// Exit with 1 while a version's loss is open, and nobody has acknowledged it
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
    let (has_damage, mut history) = if flags.files.is_empty() {
        let stored = listing(store)?;
        let history =
            History::from_runs(&stored.runs, flags.order, options.gate(), &alerts::read_all(store)?)?;
        (!stored.skipped.is_empty(), History { annotations: annotations::read_all(store)?, ..history })
    } else {
        (false, History::from_runs(&unstored(&flags.files)?, flags.order, options.gate(), &[])?)
    };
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
    print(&flags.format.history(&history)?)?;
    let has_loss = history.changes().iter().any(|found| found.2.alerts());
    if !flags.fail_on_loss {
        return Ok(ExitCode::SUCCESS);
    }
    let mut judge = Judge::default();
    judge.add_answer();
    if has_loss {
        judge.add_failure("a version's regression is open");
    }
    if has_damage {
        judge.add_gap(Gap::new(Rule::Coverage, "a run of the store is damaged"));
    }
    Ok(judge.decide().into())
}

fn unstored(files: &[PathBuf]) -> Result<Vec<StoredRun>> {
    let imported = import::read(files)?;
    imported.warnings.iter().for_each(|warning| tell!("warning: {}", warning));
    let runs = imported.runs.into_iter().map(|data| StoredRun {
        run: data.run,
        notes: Default::default(),
        folder: PathBuf::new(),
    });
    let mut runs: Vec<_> = runs.collect();
    ensure!(
        runs.iter().all(|one| !one.run.label.is_empty()),
        "only a data.js holds a history; store other results with `report import FILE --label VERSION`"
    );
    runs.sort_by_key(|one| one.run.started_at);
    Ok(runs)
}

pub fn site(store: &Store, flags: &Site) -> Result<ExitCode> {
    let (stored, options) = (listing(store)?, flags.gate.options());
    let check = Check::new(store, &stored, flags.release.label(), &options)?;
    let history = match flags.order {
        Order::Date => check.history.clone(),
        Order::Version => History {
            annotations: check.history.annotations.clone(),
            ..History::from_runs(&stored.runs, flags.order, options.gate(), &check.alerts)?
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
