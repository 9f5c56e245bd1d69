//! `loadgen ab`: runs two servers in turn, and returns their comparison.

mod idle;
mod pair;
mod runner;

use anyhow::{Result, bail, ensure};
use formats::tell;
use reports::compare::{Diff, Options};
use reports::text::printable;

pub use pair::{AbSide, OnSide};
pub use runner::{AbResult, AbRunner, PairSettings};

use crate::interrupt::Interrupted;
use crate::spec::setting::{settings, value};
use crate::spec::{BenchSpec, ServerSource, parse};

settings! {
    pub struct AbSettings under "Sides" {
        /// The shell command that serves the base, with {port} for its port. Or give --base-url
        base_cmd: Option<String> = value("COMMAND", parse::any),
        /// The shell command that serves the candidate
        candidate_cmd: Option<String> = value("COMMAND", parse::any),
        /// The URL of a candidate that is already running
        candidate_url: Option<String> = value("URL", parse::any),
        /// The label of the base's runs. --label is the candidate's [default: new for each comparison]
        base_label: Option<String> = value("LABEL", parse::any),
    }
}

impl AbSettings {
    /// The base and the candidate, and where the server of each comes from.
    pub fn sides(&self, pairs: &PairSettings, spec: &BenchSpec) -> Result<([AbSide; 2], [ServerSource; 2])> {
        let id = runs::random_id();
        let side = |role: &str, command: &Option<String>, url: &Option<String>, label: &Option<String>| {
            let source = match (command, url) {
                (Some(line), None) => {
                    spec.server.check_command(line)?;
                    ServerSource::Command(pairs.server_command(line))
                }
                (None, Some(url)) => ServerSource::Url(url.clone()),
                _ => bail!("give either --{role}-cmd or --{role}-url"),
            };
            let name = label.clone().unwrap_or_else(|| role.into());
            let label = label.clone().unwrap_or_else(|| format!("ab-{id}-{role}"));
            spec.output.store().check_writable(&label)?;
            Ok((AbSide { name, label }, source))
        };
        let (base, base_source) = side("base", &self.base_cmd, &spec.server.base_url, &self.base_label)?;
        let (candidate, candidate_source) =
            side("candidate", &self.candidate_cmd, &self.candidate_url, &spec.output.label)?;
        ensure!(base.label != candidate.label, "both sides have one label; change --base-label or --label");
        ensure!(
            spec.server.server_pid.is_none() && spec.server.server_log.is_none(),
            "--server-pid and --server-log describe one server; give both sides' commands, or use `loadgen serve-bench`"
        );
        Ok(([base, candidate], [base_source, candidate_source]))
    }
}

pub fn run(settings: &AbSettings, pairs: &PairSettings, spec: &BenchSpec, options: &Options) -> Result<Diff> {
    let (named, sources) = settings.sides(pairs, spec)?;
    let result =
        AbRunner::new(spec.clone(), pairs)?.compare(&named, options, |side| Ok(sources[side].clone()));
    match &result {
        Ok(result) => result.tell_how_to_see_again(),
        Err(error) if error.is::<Interrupted>() => {
            let again = printable(&format!("report diff {} {}", named[0].label, named[1].label));
            tell!("Interrupted. To judge the pairs that had ended: {again}")
        }
        Err(_) => {}
    }
    Ok(result?.diff)
}
