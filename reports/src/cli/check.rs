//! `report check`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use runs::Store;

use super::diff::{PostFlags, VerdictFlags};
use super::print;
use crate::check::Check;
use crate::render;
use crate::store::listing;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    release: ReleaseFlag,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    posting: PostFlags,
}

/// The `--release` flag of the commands that judge a night.
#[derive(Args, Clone)]
pub struct ReleaseFlag {
    /// Compare the newest night with this version too
    #[arg(long, value_name = "LABEL")]
    release: Option<String>,
}

impl ReleaseFlag {
    /// An empty one is none, so that a script can always pass the flag.
    pub fn label(&self) -> Option<&str> {
        self.release.as_deref().filter(|label| !label.is_empty())
    }
}

pub fn run(store: &Store, flags: &Flags) -> Result<ExitCode> {
    let check = Check::of_listing(store, &listing(store)?, flags.release.label(), &flags.verdict.options())?;
    print(&flags.verdict.format.check(&check)?)?;
    // A store that cannot be written is no reason to keep the verdict from those who wait for it.
    let remembered = check.remember();
    flags.posting.destinations().post(&render::check_blocks(&check)).and(remembered)?;
    Ok(check.exit().into())
}
