//! `report check`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use runs::Store;

use super::diff::VerdictFlags;
use super::posting::NoticeFlags;
use super::print;
use crate::gate::Limit;
use crate::nightly::Check;
use crate::store::listing;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    release: ReleaseFlag,
    /// Exit with 1 unless these hold in each scenario that has their metric, such as 'p99_ttft_ms<500'
    #[arg(long, value_name = "LIMIT", num_args = 1.., value_delimiter = ',')]
    require: Vec<Limit>,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    notices: NoticeFlags,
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
    let links = flags.notices.links.links();
    let lock = store.lock();
    let check = Check::new(store, &listing(store)?, flags.release.label(), &flags.verdict.options())?;
    let check = check.with_limits(&flags.require);
    let text = flags.verdict.format.check(&check, &links)?;
    // A store that cannot be written is no reason to keep the verdict from those who wait for it.
    let saved = check.save(store);
    drop(lock);
    print(&text)?;
    flags.notices.destinations().post_night(store, &check, &links).and(saved)?;
    Ok(check.decision().into())
}
