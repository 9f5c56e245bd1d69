//! The flags that every command takes, under vLLM's names.

mod data;
mod load;
mod output;
pub mod parse;
mod target;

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
    _ignored: Ignored,
}

// vLLM's flags that mean nothing here, so that a pasted command works.
#[derive(clap::Args, Clone)]
struct Ignored {
    #[arg(long, hide = true)]
    trust_remote_code: bool,
    #[arg(long, hide = true)]
    disable_tqdm: bool,
    #[arg(long, hide = true)]
    no_stream: bool,
    #[arg(long, hide = true)]
    skip_chat_template: bool,
    #[arg(long, hide = true)]
    percentile_metrics: Option<String>,
    #[arg(long, hide = true)]
    tokenizer_mode: Option<String>,
    #[arg(long, hide = true)]
    request_id_prefix: Option<String>,
}
