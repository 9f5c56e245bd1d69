//! The flags that every command takes, under vLLM's names.

mod data;
mod load;
mod output;
pub mod parse;
pub mod shard;
mod target;
mod vllm;

use anyhow::{Result, ensure};
use runs::Kind;

use data::DataFlags;
pub use load::BusyPoll;
use load::LoadFlags;
pub use output::OutputFlags;
pub use target::{Choice, TargetFlags};

#[derive(clap::Args, Clone)]
pub struct Flags {
    #[command(flatten, next_help_heading = "Target")]
    pub target: TargetFlags,
    #[command(flatten, next_help_heading = "Data")]
    pub data: DataFlags,
    #[command(flatten, next_help_heading = "Load")]
    pub load: LoadFlags,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputFlags,
    #[command(flatten)]
    _ignored: vllm::Ignored,
    #[command(flatten)]
    _refused: vllm::Refused,
}

impl Flags {
    /// Fails unless `--shard` and `--start-at` can do what they say.
    pub fn check_sharding(&self, kind: Kind) -> Result<()> {
        let load = &self.load;
        if self.output.repeats > 1 {
            self.check_alone("--repeats")?;
        }
        let Some(shard) = load.shard else { return Ok(()) };
        ensure!(
            matches!(self.target.choice()?, Choice::Url(_)),
            "shards must all load one server; give its address with --base-url"
        );
        ensure!(
            kind != Kind::Latency,
            "a latency run times one batch at a time, from one client; remove --shard"
        );
        ensure!(
            load.max_concurrency.is_none_or(|cap| cap >= shard.count()),
            "the shards divide --max-concurrency among them; raise it to {} or more",
            shard.count()
        );
        Ok(())
    }

    /// For a `feature` that makes one run after another, which other clients could not keep in step with.
    pub fn check_alone(&self, feature: &str) -> Result<()> {
        ensure!(
            self.load.shard.is_none() && self.load.start_at.is_none(),
            "--shard and --start-at are for one run, and {feature} makes several; run `loadgen serve-bench` once for each"
        );
        Ok(())
    }
}
