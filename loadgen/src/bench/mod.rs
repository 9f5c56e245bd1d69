//! Takes one run through its steps: probe, draw, plan, warm up, send, and sum up.

mod describe;
mod prompts;
mod setup;

use std::sync::{Arc, mpsc};

use anyhow::{Result, bail, ensure};
use datasets::{Dataset, Source};
use jiff::Timestamp;
use rand::TryRngCore;
use runs::analysis::Analysis;
use runs::metrics::{self, Measured};
use runs::{Gauges, Histograms, Kind, Record, Run, SCHEMA, Server, Status, Tool, redact};

use crate::audit::audit;
use crate::cli::flags::Flags;
use crate::interrupt::{self, Interrupted};
use crate::plan::Plan;
use crate::send::{Sender, Sent, Tally};
use crate::target::{Sampler, Target};
use crate::{machine, progress};
use prompts::Prompts;
use setup::Setup;

/// A benchmark that can be run any number of times, against any server.
pub struct Bench {
    flags: Flags,
    kind: Kind,
    source: Source,
    dataset: Dataset,
    /// Those of the last run, which the next can usually take over.
    prompts: Option<Prompts>,
}

/// A run that has not been stored yet.
pub struct Measurement {
    pub run: Run,
    pub records: Vec<Record>,
    /// From here until it has been stored and dropped, Ctrl-C loses nothing.
    _uninterrupted: interrupt::Deferred,
}

impl Bench {
    /// Checks everything that can be checked without a server.
    pub fn new(flags: Flags, kind: Kind) -> Result<Self> {
        let source = flags.data.source()?;
        let load = &flags.load;
        ensure!(
            load.time_scale.is_none() || matches!(source, Source::Trace(_)),
            "--time-scale applies to --dataset-name trace only; use --request-rate"
        );
        ensure!(
            kind == Kind::Serving
                || (load.request_rate.and_then(|rate| rate.finite()).or(load.time_scale)).is_none(),
            "`loadgen {kind}` has no request rate; use `loadgen serve-bench`"
        );
        ensure!(
            kind != Kind::Latency || !flags.data.multi_turn,
            "a latency batch is one turn; remove --multi-turn"
        );
        for field in ["prompt", "messages", "stream", "max_tokens", "max_completion_tokens"] {
            ensure!(
                !flags.target.extra_body.as_ref().is_some_and(|body| body.contains_key(field)),
                "--extra-body cannot set {field:?}, which the benchmark sets; use the dataset flags and --output-len"
            );
        }
        let dataset = Dataset::open(source.clone())?;
        Ok(Self { flags, kind, source, dataset, prompts: None })
    }

    /// Measures `target` once.
    pub fn run(&mut self, target: &Target) -> Result<Measurement> {
        let setup = self.set_up(target)?;
        if let Some(warm_up) = &setup.warm_up {
            eprintln!("Warming up with {}", reports::text::count(warm_up.conversations.len(), "request"));
            watched(&setup.sender, warm_up, None)?;
        }
        eprintln!(
            "Sending {}: {}",
            reports::text::count(setup.plan.requests().count(), "request"),
            setup.scenario
        );
        let sampler = Sampler::new(&target.http);
        let _uninterrupted = interrupt::Deferred::begin();
        let started_at = Timestamp::now();
        let (sent, samples) = watched(&setup.sender, &setup.plan, sampler)?;
        let (run, records) = self.sum_up(setup, sent, Server { samples, ..target.server.clone() });
        Ok(Measurement { run: Run { started_at, ..run }, records, _uninterrupted })
    }

    fn sum_up(&self, setup: Setup, sent: Sent, server: Server) -> (Run, Vec<Record>) {
        let Flags { load, output, .. } = &self.flags;
        let prompts = self.prompts.as_ref().expect("setting up draws them");
        let records: Vec<_> =
            sent.exchanges.into_iter().map(|exchanged| prompts.counted(exchanged)).collect();
        let batch_size = load.max_concurrency.unwrap_or(1);
        let measured = Measured { records: &records, kind: self.kind, batch_size, slos: load.slos() };
        let metrics = metrics::compute(measured, &output.metric_percentiles);
        let version = server.version.as_ref().map(|version| version.chars().take(60).collect());
        let run = Run {
            schema: SCHEMA,
            id: new_id(),
            label: output.label.clone().or(version).unwrap_or_else(|| "unlabelled".into()),
            status: if sent.interrupted { Status::Partial } else { Status::Complete },
            tool: Tool { name: "servemark".into(), version: Some(env!("CARGO_PKG_VERSION").into()) },
            scenario: setup.scenario,
            workload: setup.workload,
            server,
            machine: machine::describe(),
            client: Some(audit(&records, &metrics, &sent.effort, setup.sender.busy_poll)),
            metadata: output
                .metadata
                .iter()
                .map(|(key, value)| (key.clone(), redact::setting(key, value)))
                .collect(),
            metrics,
            analysis: Some(Analysis::of(&records)),
            histograms: Histograms::of(&records),
            ..Run::default()
        };
        (run, records)
    }
}

impl Measurement {
    /// Fails if the command should not go on: the user interrupted it, or no request succeeded.
    pub fn check(&self) -> Result<()> {
        if interrupt::requested() {
            bail!(Interrupted);
        }
        if !self.records.iter().any(Record::completed) {
            let example = self.records.iter().find_map(Record::failure).map_or("", |(_, message)| message);
            bail!("no request succeeded ({example}); see the server's log");
        }
        Ok(())
    }
}

/// Sends `plan`, while other threads show its progress and sample the server.
fn watched(sender: &Sender, plan: &Plan, sampler: Option<Sampler>) -> Result<(Sent, Vec<Gauges>)> {
    let tally = Arc::<Tally>::default();
    std::thread::scope(|scope| {
        let ((progress_goes_on, progress_stop), (sampling_goes_on, sampling_stop)) =
            (mpsc::channel(), mpsc::channel());
        let watched = &*tally;
        scope.spawn(move || progress::show(plan, watched, &progress_stop));
        let sampling = sampler.map(|sampler| scope.spawn(move || sampler.run(&sampling_stop)));
        let sent = sender.send(plan, tally.clone());
        drop((progress_goes_on, sampling_goes_on));
        Ok((sent?, sampling.and_then(|thread| thread.join().ok()).unwrap_or_default()))
    })
}

/// A number that no other run has had. It is small enough for any JSON reader to keep exact.
pub fn new_seed() -> u64 {
    rand::rngs::OsRng.try_next_u64().expect("the system has random numbers") >> 11
}

pub fn new_id() -> String {
    format!("{:08x}", new_seed() as u32)
}
