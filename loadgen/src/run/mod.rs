//! The [`Runner`], which takes a spec through one run: start the server, probe it, draw the prompts, warm up,
//! send, sum up and store.

mod audit;
mod observer;
pub mod output;
mod probe;
mod progress;
mod prompts;
mod sampler;
mod session;
mod setup;
mod start_at;
mod vllm_json;

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use datasets::Dataset;
use jiff::Timestamp;
use reports::text::count;
use runs::{Cut, Record, Run};

use crate::interrupt::{self, Interrupted};
use crate::plan::arrivals;
use crate::server::{LiveServer, check_engine_arguments};
use crate::spec::{AtKey, BenchSpec, ServerSource};
use observer::Observer;
use output::Output;
use prompts::{Limits, Prompts};
use sampler::GaugeSampler;
use session::Session;
use setup::Setup;

/// Runs one spec any number of times, against any server.
pub struct Runner {
    spec: BenchSpec,
    dataset: Dataset,
    /// The prompts of the last run, which the next can usually reuse.
    prompts: Option<Prompts>,
    output: Output,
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
    Whole,
    /// At least one request succeeded as well.
    Success,
}

impl Runner {
    /// Checks the spec, opens its dataset, and makes sure that a run could be stored.
    pub fn new(spec: BenchSpec) -> Result<Self> {
        let dataset = open_dataset(&spec)?;
        Ok(Self { output: Output::new(&spec.output)?, spec, dataset, prompts: None })
    }

    /// Goes on with another load. The runs are stored and numbered as before.
    pub fn set_spec(&mut self, spec: BenchSpec) -> Result<()> {
        (self.dataset, self.spec, self.prompts) = (open_dataset(&spec)?, spec, None);
        Ok(())
    }

    /// Takes every step of a run that needs no server, and writes nothing.
    pub fn dry_run(spec: &BenchSpec, source: &ServerSource) -> Result<()> {
        let dataset = open_dataset(spec)?;
        Output::check_result_file(&spec.output)?;
        if let ServerSource::BuiltIn(arguments) = source {
            check_engine_arguments(arguments).at_key("engine_args")?;
        }
        let mut prompts = Prompts::load(&spec.server, Vec::new(), None)?;
        let drawn = prompts.draw(&dataset, spec, Limits { context_len: None, overhead: 0 })?;
        Ok(arrivals::for_spec(spec, &drawn.outlines).map(drop)?)
    }

    /// Makes one run on a server from `source`, and stores it. `amend` may say what the run is part of.
    pub fn measure(&mut self, source: &ServerSource, amend: impl FnOnce(&mut Run)) -> Result<Measurement> {
        let server = LiveServer::start(source, &self.spec.server)?;
        let Setup { mut sender, warm_up, plan, mut run } = self.set_up(&server)?;
        amend(&mut run);
        let prompts = self.prompts.as_ref().expect("setting up draws the prompts");
        if let Some(warm_up) = warm_up {
            eprintln!("Warming up with {}", count(warm_up.size.requests, "request"));
            Session { sender: &sender, prompts, journal: None, time_zero: None }.send(warm_up, &mut [])?;
        }
        // Probes and warm-ups are sent without ids, or they would share those of measured requests.
        sender.id_prefix = self.spec.server.request_id_prefix.clone();
        let time_zero = run.workload.start_at.and_then(start_at::wait_until_near);
        let agreed_start = time_zero.and(run.workload.start_at);
        let mut observers = self.observers(&server);
        let _deferred = interrupt::Deferred::begin();
        run.started_at = agreed_start.unwrap_or_else(Timestamp::now);
        let mut journal = self.spec.output.store().begin(&run)?;
        let share = run.shard.map_or(String::new(), |shard| format!(" as shard {shard}"));
        eprintln!("Sending {}{share}: {}", count(plan.size.requests, "request"), run.scenario);

        time_zero.inspect(|zero| std::thread::sleep(zero.saturating_duration_since(Instant::now())));
        run.started_at = agreed_start.unwrap_or_else(Timestamp::now);
        let session = Session { sender: &sender, prompts, journal: Some(&mut journal), time_zero };
        let (sent, records) = session.send(plan, &mut observers)?;

        let went_down = || server.went_down(&records).then_some(Cut::ServerLost);
        run.end(sent.interrupted.then_some(Cut::Interrupted).or_else(went_down));
        run.sum_up(&records, &self.spec.output.metric_percentiles);
        run.client = Some(audit::audit(&records, &run.metrics, &sent.thread_load, sender.busy_poll));
        observers.into_iter().for_each(|observer| observer.finish(&mut run));
        let saved = self.output.save(&run, &records, &journal);
        Ok(Measurement { run, records, saved, _deferred })
    }

    fn observers<'a>(&self, server: &'a LiveServer) -> Vec<Box<dyn Observer + 'a>> {
        // All shards load one server, so one of them is enough to watch it.
        if self.spec.load.shard.is_some_and(|shard| shard.index() > 0) {
            return Vec::new();
        }
        Vec::from_iter(GaugeSampler::new(&server.http).map(|sampler| Box::new(sampler) as _))
    }
}

fn open_dataset(spec: &BenchSpec) -> Result<Dataset> {
    spec.check()?;
    if spec.data.has_unused_lengths(spec.kind) {
        eprintln!("warning: --input-len and the --random flags apply to --dataset-name random only");
    }
    let dataset = Dataset::open(spec.dataset()?, spec.data.encoding).at_key(spec.data.key())?;
    spec.protocol(&spec.server.nominal_address()?, dataset.needs_chat())?;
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
            "the server went down during the run ({first_failure}), so the run is stored as partial; see the server's log"
        );
        ensure!(
            need != Need::Success || records.iter().any(Record::completed),
            "no request succeeded ({first_failure}); see the server's log"
        );
        Ok((run, records))
    }
}
