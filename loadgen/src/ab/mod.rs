//! `loadgen ab`: two servers in, one verdict out.

mod process;
mod server;
mod trial;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use reports::cli::ExitFlag;
use reports::text::printable;

pub use process::Process;
pub use server::{DidNotStart, Source};
pub use trial::{Contender, OnSide, Referee, Trial, TrialFlags};

use crate::bench::new_id;
use crate::interrupt::Interrupted;

#[derive(Args)]
pub struct AbFlags {
    /// The shell command that serves the base, with {port} for its port. Or give --base-url
    #[arg(long, value_name = "COMMAND")]
    base_cmd: Option<String>,
    /// The shell command that serves the candidate
    #[arg(long, value_name = "COMMAND")]
    candidate_cmd: Option<String>,
    /// The URL of a candidate that is already running
    #[arg(long, value_name = "URL")]
    candidate_url: Option<String>,
    /// The label of the base's runs. --label is the candidate's [default: new for each comparison]
    #[arg(long, value_name = "LABEL")]
    base_label: Option<String>,
    #[command(flatten)]
    exit: ExitFlag,
    #[command(flatten)]
    trial: TrialFlags,
}

pub fn run(flags: AbFlags) -> Result<ExitCode> {
    let (shared, id) = (&flags.trial.flags, new_id());
    let contender = |side: &str, command: &Option<String>, url: &Option<String>, label: &Option<String>| {
        let source = match (command.clone(), url.clone()) {
            (Some(line), None) => {
                Source::check(&line, &shared.target)?;
                Source::Command { line, folder: None }
            }
            (None, Some(url)) => Source::Url(url),
            _ => bail!("give either --{side}-cmd or --{side}-url"),
        };
        let name = label.clone().unwrap_or_else(|| side.into());
        let label = label.clone().unwrap_or_else(|| format!("ab-{id}-{side}"));
        shared.output.store.open().check_writable(&label)?;
        Ok(Contender { name, label, source })
    };
    let contenders @ [base, candidate] = &[
        contender("base", &flags.base_cmd, &shared.target.base_url, &flags.base_label)?,
        contender("candidate", &flags.candidate_cmd, &flags.candidate_url, &shared.output.label)?,
    ];
    ensure!(base.label != candidate.label, "both sides have one label; change --base-label or --label");
    let verdict = &flags.trial.verdict;
    let trial = Referee::new(&flags.trial)?.trial(contenders, &verdict.options(), |_| Ok(()));
    let again = printable(&format!("report diff {} {}", base.label, candidate.label));
    if trial.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
        eprintln!("Interrupted. To judge the pairs that had ended: {again}");
    }
    let trial = trial?;
    eprintln!("To see this again: {again}");
    verdict.conclude(&trial.diff, &flags.exit)
}
