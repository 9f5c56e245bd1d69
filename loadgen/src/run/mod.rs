//! The [`Runner`], which takes a spec through one run on a live server: probe it, draw the prompts, warm up,
//! send, sum up and store.

mod active;
mod agreement;
mod audit;
mod counters;
mod duet;
mod energy;
mod first_errors;
mod host;
mod kept;
mod leak_check;
mod observer;
pub mod output;
mod pooling_check;
mod prefix_cache;
mod probe;
mod profile;
mod progress;
mod prompts;
mod replies;
mod sampler;
mod session;
mod settle;
mod setup;
mod start_at;
mod usage;
mod vllm_json;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use datasets::Dataset;
use formats::tell;
use runs::{Cut, Record, Run};

pub use active::ActiveRun;
pub use agreement::Reference;
pub use duet::process_tree as duet_process_tree;
pub use profile::Profiled;
pub use setup::Setup;

use crate::interrupt::{self, Interrupted};
use crate::plan::arrivals;
use crate::spec::{AtKey, BenchSpec, Features};
use active::EndedRun;
use output::Output;
use prompts::{Limits, Prompts};

/// Runs one spec any number of times, against any server.
pub struct Runner {
    spec: BenchSpec,
    dataset: Dataset,
    /// The prompts of the last run, which the next can usually reuse.
    prompts: Option<Prompts>,
    output: Output,
    /// When the command's `--budget` ends. After that, a silent server is soon given up.
    pub budget_ends: Option<Instant>,
    /// Whether to send features that the server refuses, so that the failures are measured. Otherwise they are [`NotTried`].
    pub sends_refused: bool,
    pub is_quiet: bool,
}

/// The error of a run whose features the server lacks.
#[derive(Debug)]
pub struct NotTried {
    pub features: Features,
    pub reason: String,
}

impl std::fmt::Display for NotTried {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} was not tried, since the server refuses it ({:.200})", self.features, self.reason)
    }
}

/// A run that has ended. While it lives, Ctrl-C does not end the process, so that the run can still be shown.
#[must_use]
pub struct Measurement {
    pub run: Run,
    records: Vec<Record>,
    /// Whether the run could be stored, and its result file written.
    saved: Result<()>,
    _deferred: interrupt::Deferred,
}

/// What a command needs of a run in order to go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The run was stored. It is evidence even if its server went down.
    Stored,
    /// The server stayed up as well, though every request may have failed.
    LiveServer,
    /// At least one request succeeded as well.
    Success,
}

impl Runner {
    /// Checks the spec, opens its dataset, and makes sure that a run could be stored.
    pub fn new(spec: BenchSpec) -> Result<Self> {
        let dataset = open_dataset(&spec)?;
        Ok(Self {
            output: Output::new(&spec.output)?,
            spec,
            dataset,
            prompts: None,
            budget_ends: None,
            sends_refused: false,
            is_quiet: false,
        })
    }

    /// Goes on with another load. The runs are stored and numbered as before.
    pub fn set_spec(&mut self, spec: BenchSpec) -> Result<()> {
        self.dataset = open_dataset(&spec)?;
        self.spec = spec;
        self.prompts.iter_mut().for_each(Prompts::forget_draw);
        Ok(())
    }

    /// Goes on with the scenario that has these `features`.
    pub fn set_features(&mut self, features: Features) {
        self.spec.active_features = features;
    }

    /// Gives the servers that start from now on these variables, unless the user has set them.
    pub fn set_default_variables(&mut self, variables: BTreeMap<String, String>) {
        self.spec.server.default_variables = variables;
    }

    /// Takes every step of a run that needs no server, and writes nothing.
    pub fn dry_run(spec: &BenchSpec) -> Result<()> {
        let dataset = open_dataset(spec)?;
        Output::check_result_file(&spec.output)?;
        let mut prompts = Prompts::load(&spec.server, Vec::new(), None)?;
        let drawn = prompts.draw(&dataset, spec, Limits::default())?;
        Ok(spec.deadline(&arrivals::for_spec(spec, &drawn.outlines)?).map(drop)?)
    }

    /// Sums up a run that only its caller will see.
    pub fn finish_unstored(&self, active: ActiveRun) -> Result<Run> {
        let EndedRun { run, records, deferred, .. } = active.sum_up(&self.spec.output.metric_percentiles);
        let measurement = Measurement { run, records, saved: Ok(()), _deferred: deferred };
        Ok(measurement.check(Need::Stored)?.0)
    }

    /// Sums up a run whose sending is over, and stores it.
    pub fn finish(&mut self, active: ActiveRun) -> Measurement {
        let EndedRun { run, records, extent, writer, deferred } =
            active.sum_up(&self.spec.output.metric_percentiles);
        let saved = self.output.save(&run, &records, extent, &writer);
        Measurement { run, records, saved, _deferred: deferred }
    }

    pub fn spec(&self) -> &BenchSpec {
        &self.spec
    }
}

fn open_dataset(spec: &BenchSpec) -> Result<Dataset> {
    spec.check()?;
    spec.warning().inspect(|warning| tell!("warning: {warning}"));
    let dataset = Dataset::open(spec.dataset()?, spec.data.hints()).at_key(spec.data.key())?;
    spec.protocol_for(&spec.server.nominal_address()?, &dataset)?;
    Ok(dataset)
}

impl Measurement {
    /// Returns the run and its records, unless the user interrupted the command or the run falls short of `need`.
    pub fn check(self, need: Need) -> Result<(Run, Vec<Record>)> {
        let Self { run, records, saved, .. } = self;
        saved?;
        if interrupt::requested() {
            bail!(Interrupted);
        }
        let first_failure = records.iter().find_map(Record::failure).map_or("", |(_, message)| message);
        ensure!(
            need == Need::Stored || run.cut_short != Some(Cut::ServerLost),
            "the server went down or fell silent during the run ({first_failure}), so the run is stored as partial; see the server's log"
        );
        ensure!(
            need != Need::Success || !run.all_failed(),
            "no request succeeded ({first_failure}); see the server's log"
        );
        Ok((run, records))
    }
}
