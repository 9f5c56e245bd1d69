//! `loadgen bisect`: versions in, the first bad one out. Each step is a trial as in `ab`.
//!
//! Every step compares with the oldest version, so that small losses cannot slip through one by one.

mod answer;
mod git;
mod journal;
mod search;
mod workshop;

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use reports::compare::{Diff, Options, Verdict};
use reports::text::printable;

use crate::ab::{Contender, DidNotStart, OnSide, Referee, Source, Trial, TrialFlags};
use answer::Answer;
use git::Repository;
use journal::{Journal, Step};
use search::{Finding, Next};
pub use workshop::{VERSION, Workshop, names_the_version};

#[derive(Args)]
pub struct BisectFlags {
    /// The versions, oldest first. The first is taken to be good
    #[arg(
        long,
        value_name = "V1,V2",
        value_delimiter = ',',
        required_unless_present = "git",
        conflicts_with = "git"
    )]
    versions: Vec<String>,
    /// A range of commits in this repository. Commands run in a temporary checkout of each
    #[arg(long, value_name = "GOOD..BAD")]
    git: Option<String>,
    /// The shell command that serves a version, with {version}, {port}, and {dir} for its own folder
    #[arg(long, value_name = "COMMAND", conflicts_with = "base_url")]
    server_cmd: String,
    /// Builds a version: once if --server-cmd has {version} or {dir}, else at each change of version
    #[arg(long, value_name = "COMMAND")]
    build_cmd: Option<String>,
    /// Forget the steps of an interrupted search
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    trial: TrialFlags,
}

struct Bisection {
    flags: TrialFlags,
    referee: Referee,
    workshop: Workshop,
    journal: Journal,
}

pub fn run(flags: BisectFlags) -> Result<ExitCode> {
    let format = flags.trial.verdict.format;
    let mut bisection = Bisection::new(flags)?;
    let (diff, out_of_time) = bisection.search()?;
    if !out_of_time {
        bisection.journal.close()?;
    }
    let answer =
        Answer { versions: &bisection.workshop.versions, journal: &bisection.journal, diff, out_of_time };
    stdout().write_all(answer.render(format)?.as_bytes())?;
    Ok(ExitCode::from(u8::from(answer.first_bad().is_none())))
}

impl Bisection {
    fn new(flags: BisectFlags) -> Result<Self> {
        let BisectFlags { versions, git, server_cmd, build_cmd, restart, trial } = flags;
        Source::check(&server_cmd, &trial.flags.target)?;
        let repository = git.as_ref().map(|_| Repository::here()).transpose()?;
        let versions = match repository.as_ref().zip(git) {
            Some((repository, range)) => repository.commits(&range)?,
            None => listed(&versions, [Some(&server_cmd), build_cmd.as_ref()])?,
        };
        let referee = Referee::new(&trial)?;
        let mut journal = Journal::open(&trial.flags.output.store.open(), &versions, restart)?;
        if !journal.steps.is_empty() {
            eprintln!(
                "Resuming after {}; --restart begins anew",
                reports::text::count(journal.steps.len(), "step")
            );
        }
        let (scratch, built) = (journal.scratch()?, BTreeSet::new());
        let workshop = Workshop {
            versions,
            repository,
            server_command: server_cmd,
            build_command: build_cmd,
            scratch,
            built,
        };
        Ok(Self { flags: trial, referee, workshop, journal })
    }

    /// The comparison to show, and whether the budget ended first.
    fn search(&mut self) -> Result<(Option<Diff>, bool)> {
        let mut last = None;
        loop {
            let pair = match search::next(&self.journal.findings(&self.workshop.versions)) {
                Next::Test { base, version } => [base, version],
                Next::Found { good, bad } => return self.confirm([good, bad]),
                Next::NoLoss => return Ok((last, false)),
                Next::TooFew => {
                    self.journal.close()?;
                    bail!(
                        "fewer than two of the versions start; see their output above, and check the commands"
                    );
                }
            };
            if !self.referee.has_time() {
                return Ok((None, true));
            }
            match self.trial(pair, &self.options()) {
                // The next attempt takes this step again, whole.
                Ok(trial) if trial.cut_short => return Ok((None, true)),
                Ok(trial) => last = Some(self.record(pair[1], trial)?),
                Err(error) => self.skip(pair, error)?,
            }
        }
    }

    /// Compares the neighbours on every metric. That shows what changed between them, and would
    /// expose a step that went wrong.
    fn confirm(&mut self, pair: [usize; 2]) -> Result<(Option<Diff>, bool)> {
        if !self.referee.has_time() {
            return Ok((None, true));
        }
        let trial = self.trial(pair, &self.flags.verdict.options())?;
        Ok((Some(trial.diff), trial.cut_short))
    }

    /// Once a loss is known, only its metric is asked about: the noise of others cannot mislead a step.
    fn options(&self) -> Options {
        let options = self.flags.verdict.options();
        match &self.journal.loss {
            Some((metric, _)) => Options { gate_on: vec![metric.clone()], ..options },
            None => options,
        }
    }

    fn trial(&mut self, pair: [usize; 2], options: &Options) -> Result<Trial> {
        let prefix =
            self.flags.flags.output.label.as_ref().map_or(String::new(), |label| format!("{label}-"));
        let contenders = pair.map(|place| {
            let name = self.workshop.versions[place].clone();
            Contender { label: format!("{prefix}{name}"), name, source: self.workshop.source(place) }
        });
        self.referee.trial(&contenders, options, |side| self.workshop.prepare(pair[side]))
    }

    fn record(&mut self, place: usize, Trial { sides, diff, .. }: Trial) -> Result<Diff> {
        let (verdict, mut headline) = (diff.verdict(), diff.headline());
        let finding = match (verdict, &self.journal.loss) {
            (Verdict::Regression | Verdict::Suspected, _) => Finding::Bad,
            (Verdict::Unchanged | Verdict::Improved, _) => Finding::Good,
            // It may be too near the threshold to clear, and still plainly lack the loss that we seek.
            (Verdict::Inconclusive, Some((_, loss))) => {
                let half = Options { threshold_percent: Some(loss / 2.0), ..self.options() };
                if Diff::of(&sides[0], &sides[1..], &half)?.verdict() < Verdict::Inconclusive {
                    headline += &format!("; they do rule out {:.1}%, half the loss sought", loss / 2.0);
                    Finding::Good
                } else {
                    Finding::Undecided
                }
            }
            (Verdict::Inconclusive, None) => Finding::Undecided,
        };
        self.journal.loss = self.journal.loss.take().or(diff.loss());
        self.note(place, finding, Some(verdict), headline)?;
        Ok(diff)
    }

    /// Skips the version that did not start. Any other error ends the search, which can be resumed.
    fn skip(&mut self, pair: [usize; 2], error: anyhow::Error) -> Result<()> {
        match (error.downcast_ref::<OnSide>(), error.downcast_ref::<DidNotStart>()) {
            // The steps so far were judged against this base, so another cannot take its place.
            (Some(&OnSide { side, .. }), Some(why)) if side == 1 || self.journal.loss.is_none() => {
                self.note(pair[side], Finding::Skipped, None, why.to_string())
            }
            _ => Err(error),
        }
    }

    fn note(
        &mut self,
        place: usize,
        finding: Finding,
        verdict: Option<Verdict>,
        headline: String,
    ) -> Result<()> {
        let version = self.workshop.versions[place].clone();
        eprintln!("{}", printable(&format!("{finding:?}: {version}: {headline}")));
        self.journal.add(Step { version, finding, verdict, headline })
    }
}

fn listed(versions: &[String], commands: [Option<&String>; 2]) -> Result<Vec<String>> {
    let versions: Vec<_> =
        versions.iter().map(|version| version.trim().to_owned()).filter(|v| !v.is_empty()).collect();
    ensure!(versions.len() >= 2, "--versions needs at least two, oldest first, such as v1,v2,v3");
    ensure!(
        BTreeSet::from_iter(&versions).len() == versions.len(),
        "--versions names one twice; remove the second"
    );
    ensure!(
        commands.into_iter().flatten().any(|command| command.contains(VERSION)),
        "every version would be the same server; put {{version}} in --server-cmd or --build-cmd"
    );
    Ok(versions)
}
