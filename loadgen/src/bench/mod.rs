//! Takes one run through its steps: probe, draw, plan, warm up, send, and sum up.

mod describe;
mod prompts;
mod session;
mod setup;
mod start;

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use datasets::{Dataset, Source};
use jiff::Timestamp;
use rand::TryRngCore;
use reports::text::count;
use runs::{Cut, Journal, Kind, Record, Run};

use crate::audit::audit;
use crate::cli::flags::Flags;
use crate::interrupt::{self, Interrupted};
use crate::target::{Sampler, Target};
use prompts::Prompts;
use session::{Observed, Session};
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

/// A run that has ended, and stays partial in the store until its journal is finished.
pub struct Measurement {
    pub run: Run,
    pub records: Vec<Record>,
    pub journal: Journal,
    /// From here until it has been stored and dropped, Ctrl-C loses nothing.
    _uninterrupted: interrupt::Deferred,
}

impl Bench {
    /// Checks everything that can be checked without a server.
    pub fn new(flags: Flags, kind: Kind) -> Result<Self> {
        flags.check_sharding(kind)?;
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

    /// Measures `target` once. `amend` may say what the run is part of, before anything is stored.
    pub fn run(&mut self, target: &Target, amend: impl FnOnce(&mut Run)) -> Result<Measurement> {
        let Setup { mut sender, warm_up, plan, mut run } = self.set_up(target)?;
        amend(&mut run);
        let prompts = self.prompts.as_ref().expect("setting up draws them");
        if let Some(warm_up) = warm_up {
            eprintln!("Warming up with {}", count(warm_up.size.requests, "request"));
            Session { sender: &sender, prompts, journal: None, sampler: None, zero: None }.send(warm_up)?;
        }
        // Probes and warm-ups have none, or they would share the ids of measured requests.
        sender.id_prefix = self.flags.target.request_id_prefix.clone();
        let zero = run.workload.start_at.and_then(start::approach);
        let agreed = zero.and(run.workload.start_at);
        // The shards see one server, so one of them is enough to watch it.
        let sampler =
            run.shard.is_none_or(|shard| shard.index() == 0).then(|| Sampler::new(&target.http)).flatten();
        let _uninterrupted = interrupt::Deferred::begin();
        run.started_at = agreed.unwrap_or_else(Timestamp::now);
        let mut journal = self.flags.output.store.open().begin(&run)?;
        let share = run.shard.map_or(String::new(), |shard| format!(" as shard {shard}"));
        eprintln!("Sending {}{share}: {}", count(plan.size.requests, "request"), run.scenario);

        zero.inspect(|zero| std::thread::sleep(zero.saturating_duration_since(Instant::now())));
        run.started_at = agreed.unwrap_or_else(Timestamp::now);
        let Observed { sent, records, samples } =
            Session { sender: &sender, prompts, journal: Some(&mut journal), sampler, zero }.send(plan)?;

        let lost = || target.was_lost(&records).then_some(Cut::ServerLost);
        run.end(sent.interrupted.then_some(Cut::Interrupted).or_else(lost));
        run.sum_up(&records, &self.flags.output.metric_percentiles);
        run.client = Some(audit(&records, &run.metrics, &sent.effort, sender.busy_poll));
        run.server.samples = samples;
        Ok(Measurement { run, records, journal, _uninterrupted })
    }
}

impl Measurement {
    /// Fails if the run was cut short, or no request succeeded.
    pub fn check(&self) -> Result<()> {
        self.check_whole()?;
        if !self.records.iter().any(Record::completed) {
            bail!("no request succeeded ({}); see the server's log", self.first_failure());
        }
        Ok(())
    }

    /// Fails if the user interrupted the command, or the server went down.
    pub fn check_whole(&self) -> Result<()> {
        if interrupt::requested() {
            bail!(Interrupted);
        }
        ensure!(
            self.run.cut_short != Some(Cut::ServerLost),
            "the server went down during the run ({}), so the run is stored as partial; see the server's log",
            self.first_failure()
        );
        Ok(())
    }

    fn first_failure(&self) -> &str {
        self.records.iter().find_map(Record::failure).map_or("", |(_, message)| message)
    }
}

/// A number that no other run has had. It is small enough for any JSON reader to keep exact.
pub fn new_seed() -> u64 {
    rand::rngs::OsRng.try_next_u64().expect("the system has random numbers") >> 11
}

pub fn new_id() -> String {
    format!("{:08x}", new_seed() as u32)
}
