//! The `engine` command.

mod check;
mod cuda;
mod device;
mod flags;
mod scheduling;
mod serve;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// A reference LLM inference engine behind an OpenAI-compatible server.
#[derive(Parser)]
#[command(name = "engine", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a model, and print one JSON line with the URL when ready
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
