//! The `engine` command.

mod check;
mod cuda;
mod device;
mod flags;
mod hardware;
mod no_effect;
mod scheduling;
mod serve;
mod sim;
mod speculation;
#[cfg(test)]
mod tests;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  engine serve --port 8000
  engine serve ./my-model --device cuda -tp 2
  engine serve --device sim --sim-step-ms 20
  engine check --device cpu";

/// A reference LLM inference engine behind an OpenAI-compatible server.
#[derive(Parser)]
#[command(name = "engine", version, args_override_self = true, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a model, and print one JSON line with the URL when ready
    #[command(mut_args(flags::with_short_help))]
    Serve(Box<flags::Serve>),
    /// Test the back end's kernels, or a model against transformers; exit 1 on a mismatch
    Check(flags::Check),
}

/// Runs the command. `serve` returns when it has drained after SIGTERM, or if it fails.
pub fn run(cli: Cli) -> Result<ExitCode> {
    match cli.command {
        Command::Serve(flags) => serve::run(&flags).map(|()| ExitCode::SUCCESS),
        Command::Check(flags) => check::run(&flags),
    }
}
