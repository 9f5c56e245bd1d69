//! `loadgen bisect`: finds the first version that is slower. Each step is a comparison as in `ab`.
//!
//! Every step compares with the oldest version, so that small losses cannot slip through one by one.

mod answer;
mod journal;
mod search;
mod stepwise;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use formats::tell;
use reports::compare::{Diff, Exit, Options, Verdict};
use reports::render::{Format, print};
use reports::text::count;
use serde_json::json;

use super::ab::{AbResult, AbRunner, AbSide, OnSide, PairSettings};
use super::explain::Explainer;
use crate::server::versions::{VERSION_PLACEHOLDER, VersionBuilder};
use crate::server::{DidNotStart, Repository};
use crate::spec::setting::{list, settings, switch, value};
use crate::spec::{BenchSpec, exclusive, parse};
use answer::Answer;
use journal::{Journal, Step};
use search::{Finding, Next};

settings! {
    pub struct BisectSettings under "Versions" {
        /// The versions, oldest first. The first is taken to be good
        versions: Vec<String> = list("V1,V2", |text| Ok(text.trim().into())),
        /// A range of commits in this repository. Commands run in a temporary checkout of each
        git: Option<String> = value("GOOD..BAD", parse::any),
        /// The shell command that serves a version, with {version}, {port}, and {dir} for its own folder
        server_cmd: Option<String> = value("COMMAND", parse::any),
        /// Builds a version: once if --server-cmd has {version} or {dir}, else at each change of version
        build_cmd: Option<String> = value("COMMAND", parse::any),
        /// Take the server's commands, the load and the gate from this suite. Other flags overrule it
        suite: Option<PathBuf> = value("FILE", parse::path),
        /// The suite's scenario, as NAME or NAME:SERVER
        only: Option<String> = value("NAME", parse::any),
        /// Forget the steps of an interrupted search
        restart: bool = switch(),
        /// Go on to the cause of the loss between the last good version and the first bad one
        explain: bool = switch(),
    }
}

pub struct Bisection {
    options: Options,
    /// What the label of each version's runs begins with.
    label_prefix: String,
    pub runner: AbRunner,
    /// Whether to seek the cause of the loss, once its version is found.
    pub explains: bool,
    restarts: bool,
    builder: VersionBuilder,
    journal: Journal,
}

pub fn run(
    settings: &BisectSettings,
    pairs: &PairSettings,
    spec: &BenchSpec,
    options: Options,
    format: Format,
) -> Result<Exit> {
    let bisection = Bisection::new(settings.builder(pairs, spec)?, pairs, spec, options, settings.restart)?;
    Bisection { explains: settings.explain, ..bisection }.run(format)
}

impl Bisection {
    /// Opens the search among the versions of `builder`, where an earlier attempt left it unless `restart` is set.
    pub fn new(
        builder: VersionBuilder,
        pairs: &PairSettings,
        spec: &BenchSpec,
        options: Options,
        restart: bool,
    ) -> Result<Self> {
        let runner = AbRunner::new(spec.clone(), pairs)?;
        // The budget and the other limits may change between attempts at one search, but none of these may.
        let search = json!([
            builder.versions,
            builder.commands(),
            spec.fingerprint(),
            spec.output.label,
            options.fingerprint()
        ]);
        let journal = Journal::open(&spec.output.store(), &runs::short_hash(search.to_string()), restart)?;
        if !journal.steps.is_empty() {
            tell!("Resuming after {}; --restart begins anew", count(journal.steps.len(), "step"));
        }
        journal.save()?;
        let label_prefix = spec.output.label.as_ref().map_or(String::new(), |label| format!("{label}-"));
        Ok(Self { options, label_prefix, runner, explains: false, restarts: restart, builder, journal })
    }

    /// Searches, and prints the answer.
    pub fn run(mut self, format: Format) -> Result<Exit> {
        let (diff, out_of_time) = self.search()?;
        if !out_of_time {
            self.journal.remove()?;
        }
        let answer = Answer { versions: &self.builder.versions, journal: &self.journal, diff, out_of_time };
        print(&answer.render(format)?)?;
        Ok(Exit::new(answer.first_bad().is_none(), false))
    }

    /// Returns the comparison to show, and whether the budget ended the search.
    fn search(&mut self) -> Result<(Option<Diff>, bool)> {
        let mut last = None;
        loop {
            let pair = match search::next(&self.journal.findings(&self.builder.versions)) {
                Next::Test { base, version } => [base, version],
                Next::Found { good, bad } => return self.confirm([good, bad]),
                Next::NoLoss => return Ok((last, false)),
                Next::TooFew => {
                    self.journal.remove()?;
                    bail!(
                        "fewer than two of the versions start; see their output above, and check the commands"
                    );
                }
            };
            if !self.runner.has_time() {
                return Ok((None, true));
            }
            match self.compare(pair, &self.step_options()) {
                // The next attempt takes this step again from its start.
                Ok(result) if result.out_of_time => return Ok((None, true)),
                Ok(result) => last = Some(self.judge(pair[1], result)?),
                Err(error) => self.skip(pair, error)?,
            }
        }
    }

    /// Compares the last good version with the first bad one on every metric. That shows what changed between
    /// them, and would expose a step that went wrong.
    fn confirm(&mut self, pair: [usize; 2]) -> Result<(Option<Diff>, bool)> {
        if !self.runner.has_time() {
            return Ok((None, true));
        }
        let mut result = self.compare(pair, &self.options.clone())?;
        if self.explains {
            let (serve, build) = self.builder.commands();
            let commands = [Some(serve), build].map(|line| line.map(runs::redact::text));
            let subject = json!([commands, pair.map(|index| &self.builder.versions[index])]);
            let mut explainer = Explainer::new(&mut self.runner, &subject, &self.options, self.restarts)?;
            result = explainer.explain(result, |side| self.builder.build(pair[side]))?;
        }
        let is_cut_short = result.diff.explanation().is_some_and(|found| !found.finished);
        Ok((Some(result.diff), result.out_of_time || is_cut_short))
    }

    /// Once a loss is known, a step gates on its metric alone, so that noise in the others cannot mislead it.
    fn step_options(&self) -> Options {
        match &self.journal.loss {
            Some((metric, _)) => Options { gate_on: vec![metric.clone()], ..self.options.clone() },
            None => self.options.clone(),
        }
    }

    fn compare(&mut self, pair: [usize; 2], options: &Options) -> Result<AbResult> {
        let sides = pair.map(|index| {
            let name = self.builder.versions[index].clone();
            AbSide { label: format!("{}{name}", self.label_prefix), name }
        });
        self.runner.compare_versions(&sides, options, &mut self.builder, pair)
    }

    fn judge(&mut self, index: usize, AbResult { sides, diff, .. }: AbResult) -> Result<Diff> {
        let (verdict, mut headline) = (diff.verdict(), diff.headline());
        let finding = match (verdict, &self.journal.loss) {
            (Verdict::Regression | Verdict::Suspected, _) => Finding::Bad,
            (Verdict::Unchanged | Verdict::Improved, _) => Finding::Good,
            // A version may be too near the threshold to clear it, and still plainly lack the loss that we seek.
            (Verdict::Inconclusive, Some((_, loss))) => {
                let half = self.step_options().with_threshold(loss / 2.0);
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
        self.add_step(index, finding, Some(verdict), headline)?;
        Ok(diff)
    }

    /// Skips the version that did not start. Any other error ends the search, which can be resumed.
    fn skip(&mut self, pair: [usize; 2], error: anyhow::Error) -> Result<()> {
        match (error.downcast_ref::<OnSide>(), error.downcast_ref::<DidNotStart>()) {
            // The base can be skipped only while no step has been judged against it.
            (Some(&OnSide { side, .. }), Some(why)) if side == 1 || self.journal.loss.is_none() => {
                self.add_step(pair[side], Finding::Skipped, None, why.to_string())
            }
            _ => Err(error),
        }
    }

    fn add_step(
        &mut self,
        index: usize,
        finding: Finding,
        verdict: Option<Verdict>,
        headline: String,
    ) -> Result<()> {
        let version = self.builder.versions[index].clone();
        tell!("{finding:?}: {version}: {headline}");
        self.journal.add(Step { version, finding, verdict, headline })
    }
}

impl BisectSettings {
    fn builder(&self, pairs: &PairSettings, spec: &BenchSpec) -> Result<VersionBuilder> {
        let command = self
            .server_cmd
            .as_ref()
            .context("give the command that serves a version, with --server-cmd or --suite")?;
        ensure!(self.only.is_none(), "--only names a scenario of a suite; add --suite");
        exclusive(("base_url", spec.server.base_url.is_some()), ("server_cmd", true))?;
        spec.server.check_command(command)?;
        let versions = self.versions()?;
        ensure!(
            self.git.is_some()
                || self.build_cmd.iter().chain([command]).any(|line| line.contains(VERSION_PLACEHOLDER)),
            "every version would be the same server; put {VERSION_PLACEHOLDER} in --server-cmd or --build-cmd"
        );
        let mut builder =
            VersionBuilder::new(versions, pairs.server_command(command), self.build_cmd.clone())?;
        builder.repository = self.git.as_ref().map(|_| Repository::current()).transpose()?;
        Ok(builder)
    }

    /// The commits of `--git`, or the names of `--versions`.
    pub fn versions(&self) -> Result<Vec<String>> {
        exclusive(("versions", !self.versions.is_empty()), ("git", self.git.is_some()))?;
        if let Some(range) = &self.git {
            return Repository::current()?.commits(range);
        }
        let versions: Vec<_> = self.versions.iter().filter(|version| !version.is_empty()).cloned().collect();
        ensure!(
            versions.len() >= 2,
            "give --git, or at least two --versions, oldest first, such as v1,v2,v3"
        );
        ensure!(
            BTreeSet::from_iter(&versions).len() == versions.len(),
            "--versions names one twice; remove the second"
        );
        Ok(versions)
    }
}
