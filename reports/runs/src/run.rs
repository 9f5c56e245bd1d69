//! A run: what was asked, of which server, from which machine, and what came of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Simulated;
use crate::analysis::{Analysis, Load};
use crate::metrics::{self, Measured, Values};
use crate::steady;
use crate::{
    Duet, Histograms, PoolingProbes, Purpose, Record, ReplyCheck, Scenario, ServerTotals, Shard, Slos,
    Snapshot, Spec, Tally, Usage,
};

/// The version of the stored format. Adding a field with a default does not change it.
pub const SCHEMA: u32 = 1;

/// The content of `run.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The version of the format that it was written in.
    pub schema: u32,
    /// Sixteen hexadecimal digits, or eight in runs of the first release.
    pub id: String,
    /// The version under test, as the user names it.
    pub label: String,
    /// When the clock started.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    /// Whether it ran to its end.
    pub status: Status,
    /// Why it is partial, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<Cut>,
    /// The load generator that measured the run.
    pub tool: Tool,
    /// Why it was made.
    #[serde(default)]
    pub purpose: Purpose,
    /// The settings that it was made with. Other tools' results and the runs of earlier releases have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<Spec>,
    /// The work that was asked for. Only runs of one scenario are compared.
    pub scenario: Scenario,
    /// The requests in detail.
    pub workload: Workload,
    /// The server under test.
    pub server: Server,
    /// Where the client ran.
    pub machine: Machine,
    /// How well the client kept up.
    pub client: Option<Client>,
    /// The user's own keys and values.
    pub metadata: BTreeMap<String, String>,
    /// The figures, under vLLM's names.
    pub metrics: Values,
    /// The seconds between which its speeds were measured, if it left out its ramp and its drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steady_window_s: Option<[f64; 2]>,
    /// What the records show beyond those.
    pub analysis: Option<Analysis>,
    /// The latencies' distributions.
    pub histograms: Histograms,
    /// How many records it has, so that a file that has lost some is noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<usize>,
    /// The share of the plan that it sent. Its scenario and workload describe the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// The ids of the shards that it was joined from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_from: Vec<String>,
    /// Its place in an interleaved comparison.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<Pair>,
    /// Its place among the runs of its start, in a comparison whose starts are dear.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dear_start: Option<crate::DearStart>,
    /// How its CPU time was measured, if that was in a duet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duet: Option<Duet>,
    /// Its place in a suite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suite: Option<SuitePlace>,
    /// Whether its purpose is `capacity_trial`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub capacity_trial: bool,
    /// How its server answered the probes of `loadgen ab`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_check: Option<ReplyCheck>,
    /// How its server answered the probes of each pooling API that the run used.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pooling_probes: PoolingProbes,
    /// For a resident run or a duet, the means, medians and throughputs of each slice, by the slice's index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slices: BTreeMap<u32, BTreeMap<String, f64>>,
    /// The name of the file that it was imported from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<String>,
    /// Whether its text went through the allow-list. That of an earlier release goes through it when it is read.
    #[serde(default)]
    pub allow_listed: bool,
}

/// A run with its records in memory.
#[derive(Clone, Debug, Default)]
pub struct RunData {
    /// The run.
    pub run: Run,
    /// Its requests: none if it was imported from a summary, and an even sample if it is too large to read.
    pub records: Vec<Record>,
}

impl Run {
    /// Works out every figure from `records`, with these percentiles beside the standard ones.
    pub fn sum_up(&mut self, records: &[Record], percentiles: &[f64]) {
        self.sum_up_tally(&metrics::tally(records, self.workload.slos), records, percentiles);
    }

    /// The same from the `tally` of all records, of which `records` may be an even sample.
    pub fn sum_up_tally(&mut self, tally: &Tally, records: &[Record], percentiles: &[f64]) {
        let measured = Measured {
            records,
            kind: self.scenario.kind,
            batch_size: self.scenario.batch_size(),
            slos: self.workload.slos,
            reply_check: self.reply_check,
            startup_s: self.server.startup_s,
            // The server and its price are shared among the shards.
            server_totals: self.server.totals.filter(|_| self.shard.is_none()).unwrap_or_default(),
            price_per_hour: self.workload.price_per_hour.filter(|_| self.shard.is_none()),
            usage: self.server.usage.as_ref(),
            duet: self.duet,
        };
        self.metrics = metrics::from_tally(tally, measured, percentiles);
        // In a run that is too long to hold, the ramp and the drain are a negligible part.
        if self.workload.steady_only && records.len() == tally.records {
            let window = steady::Window::of(records);
            steady::replace_speeds(&mut self.metrics, window, measured, percentiles);
            self.steady_window_s =
                window.map(|window| [window.start, window.end].map(|time| time.as_secs_f64()));
        }
        self.slices = metrics::by_slice(measured);
        self.analysis = Some(Analysis::from_tally(tally, records));
        self.histograms = Histograms::from_tally(tally, measured);
        self.records = Some(tally.records);
    }

    /// Says why it was made.
    pub fn set_purpose(&mut self, purpose: Purpose) {
        self.purpose = purpose;
        self.capacity_trial = purpose == Purpose::CapacityTrial;
    }

    /// The spec that it stored, or else the nearest one that its scenario gives.
    pub fn nearest_spec(&self) -> Spec {
        if let Some(spec) = &self.spec {
            return spec.clone();
        }
        let mut spec = Spec::approximating(&self.scenario, self.workload.seed);
        if let Some(features) = &self.workload.features {
            spec.set("features", features.clone());
        }
        spec
    }

    /// The title of each run's scenario, with the details that tell it from the others of its tool and server.
    pub fn scenario_titles<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let items = runs.into_iter().map(|run| (&run.scenario, (&run.server.testbed, &run.tool.name)));
        Scenario::titles(&items.collect::<Vec<_>>())
    }

    /// Marks it as partial if there is a `cut`, and else as complete.
    pub fn end(&mut self, cut: Option<Cut>) {
        (self.status, self.cut_short) = (cut.map_or(Status::Complete, |_| Status::Partial), cut);
    }

    /// A metric's value, if it was measured.
    pub fn metric(&self, name: impl AsRef<str>) -> Option<f64> {
        self.metrics.get(name.as_ref()).copied().flatten()
    }

    /// The classes of traffic that have figures of their own.
    pub fn classes(&self) -> impl Iterator<Item = &str> {
        self.metrics
            .keys()
            .filter_map(|name| name.strip_prefix(metrics::COMPLETED.as_ref())?.strip_prefix('@'))
    }

    /// Whether no request succeeded.
    pub fn all_failed(&self) -> bool {
        self.metric(metrics::COMPLETED) == Some(0.0)
    }

    /// Whether requests arrived faster than the server could serve them.
    pub fn is_overloaded(&self) -> bool {
        self.analysis.as_ref().is_some_and(|analysis| matches!(analysis.load, Load::Overloaded { .. }))
    }

    /// The load on the client's machine, if that was contended.
    pub fn contended_host(&self) -> Option<HostLoad> {
        self.client.as_ref()?.host.filter(|host| host.is_contended())
    }

    /// Why the figures describe the client more than the server, if they do.
    pub fn client_bottleneck(&self) -> Option<&str> {
        self.client.as_ref()?.bottleneck.as_deref()
    }
}

/// Whether a run sent its whole plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The whole plan was sent, though requests may have failed.
    #[default]
    Complete,
    /// The run was cut short, so comparisons leave it out.
    Partial,
}

/// What made a run partial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    /// Ctrl-C or SIGTERM.
    Interrupted,
    /// The server stopped answering.
    ServerLost,
    /// The client was killed, or its disk was full.
    Unfinished,
    /// One of the shards that it was joined from was missing, late or partial.
    Shards,
}

/// Two runs with equal values ran back to back, one on each side of a comparison.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    /// Names the comparison.
    pub series: String,
    /// Which of its pairs this is, from 0.
    pub number: usize,
    /// How often the comparison was allowed to look at its results and stop.
    pub looks: usize,
}

/// Where a run stands in one pass of `loadgen suite`, and how the suite wants it judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SuitePlace {
    /// Names the pass. All its runs share it, also across an interruption.
    pub night: String,
    /// The scenario's name in the suite's file.
    pub scenario: String,
    /// Runs of one pass with one value are repeats.
    pub step: String,
    /// A hash of the commands that built and started its server, which shows whether the suite was edited since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_commands: Option<String>,
    /// The smallest regression that matters, if the suite says.
    pub threshold_percent: Option<f64>,
    /// The same for single metrics, or for all those of one latency, such as `ttft`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub thresholds: BTreeMap<String, f64>,
    /// A latency that changes by less than this is no regression.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_change_ms: Option<f64>,
    /// Fixed limits, such as `p99_ttft_ms<500`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub require: Vec<String>,
    /// If not empty, the only metrics to gate on.
    pub gate_on: Vec<String>,
    /// Whether its replies are left unjudged.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_reply_check: bool,
}

/// A load generator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    /// `servemark`, or the tool that a result was imported from.
    pub name: String,
    /// The version of that tool.
    pub version: Option<String>,
}

/// The requests of a run, in enough detail to send them again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Workload {
    /// Where the prompts came from, in words.
    pub description: String,
    /// How many conversations were planned.
    pub num_prompts: Option<usize>,
    /// How many requests went ahead, unmeasured.
    pub num_warmups: Option<usize>,
    /// The seed of prompts and arrivals.
    pub seed: Option<u64>,
    /// Two runs with one hash asked for the same work, request by request.
    pub plan_hash: Option<String>,
    /// When its clock was to start, if it was told.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub start_at: Option<Timestamp>,
    /// The seed of the words that open each prompt to defeat a prefix cache. It is outside the hash.
    pub salt: Option<u64>,
    /// The tokenizer that counted the prompts. Without one, their lengths are estimates.
    pub tokenizer: Option<String>,
    /// The route that requests were posted to.
    pub endpoint: Option<String>,
    /// The fields that every request's body had, such as the temperature; redacted.
    pub parameters: BTreeMap<String, serde_json::Value>,
    /// How many prompts were left out because they did not fit the server's context.
    pub dropped: usize,
    /// The limits that goodput was counted against.
    pub slos: Option<Slos>,
    /// The features that `--features` gave its requests, such as `stop+seed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub features: Option<String>,
    /// For how many seconds it was to start conversations, if the server's pace decided how many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline_s: Option<f64>,
    /// What the server costs for an hour, in the user's currency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    /// The requests a second for which a search for the capacity counts the replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_rate: Option<f64>,
    /// Whether its speeds leave out its ramp and its drain.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub steady_only: bool,
    /// What a reader should know about how the requests differ from what was asked.
    pub notes: Vec<String>,
}

/// The server under test, as far as it tells. Nothing here holds a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Server {
    /// The server's base URL.
    pub url: Option<String>,
    /// The server's name, such as `vllm`, `llama.cpp` or `servemark`.
    pub name: Option<String>,
    /// The server's version.
    pub version: Option<String>,
    /// Tells it from the others that run the same scenarios: its name in a suite, or its GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub testbed: Option<String>,
    /// Its settings, with nested keys joined by dots.
    pub settings: BTreeMap<String, String>,
    /// What it ran on, such as `gpu` and `driver`, where an imported report says.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
    /// The image that it ran in, if we started it from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<crate::ImageUsed>,
    /// Names the server's process if we started it. Runs with one value shared one start.
    pub start_id: Option<String>,
    /// The seconds from starting its process until it was healthy, if we started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_s: Option<f64>,
    /// What its own counters and its GPUs' say of the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals: Option<ServerTotals>,
    /// Its CPU time and memory, if they could be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Its own metrics, sampled during the run.
    pub samples: Vec<Gauges>,
    /// This is stored in a file of its own, and read only on request.
    #[serde(skip)]
    pub snapshot: Option<Box<Snapshot>>,
}

impl Server {
    /// Whether a value of this name that a server gives is a setting. The others are its state, or differ at every start.
    pub fn is_setting(name: &str) -> bool {
        const OTHERS: [&str; 8] = [
            "internal_states",
            "random_seed",
            "is_sleeping",
            "media_marker",
            "port",
            "startup_time",
            "launch_command",
            "torch_profiler_dir",
        ];
        !OTHERS.contains(&name.split('.').next().unwrap_or(name))
    }

    /// The setting that holds the costs of an emulated GPU.
    pub const EMULATED_GPU: &str = "emulated_gpu";

    /// What stood in for its model.
    pub fn simulated(&self) -> Simulated {
        if self.settings.contains_key(Self::EMULATED_GPU) {
            Simulated::EmulatedGpu
        } else if self.settings.get("device").is_some_and(|device| device == "sim") {
            Simulated::Engine
        } else {
            Simulated::No
        }
    }

    /// Whether its timings come from our engine's `sim` device or an emulated GPU, not from a model.
    pub fn is_simulated(&self) -> bool {
        self.simulated().into()
    }
}

impl Simulated {
    /// What any of `runs` was simulated by.
    pub fn of<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        runs.into_iter().map(|run| run.server.simulated()).max().unwrap_or_default()
    }
}

/// One reading of a server's `/metrics`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gauges {
    /// Seconds since the start of the run.
    pub at_s: f64,
    /// Requests in its queue.
    pub waiting: Option<f64>,
    /// Requests in its batch.
    pub running: Option<f64>,
    /// The share of its KV cache in use, from 0 to 1.
    pub kv_usage: Option<f64>,
    /// Preemptions since the run began.
    pub preemptions: Option<f64>,
    /// The share of the time in which its GPU was busy, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_utilization: Option<f64>,
    /// Its GPU's clock, which falls when that is hot or short of power.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_clock_mhz: Option<f64>,
}

/// A computer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Machine {
    /// The machine's host name.
    pub hostname: Option<String>,
    /// Its processor's model.
    pub cpu: Option<String>,
    /// The cores that the client could use.
    pub cores: Option<usize>,
    /// The machine's memory.
    pub memory_gib: Option<f64>,
    /// Its operating system, kernel and architecture.
    pub os: Option<String>,
}

/// How well the client kept up. Its lags are among the metrics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Client {
    /// Whether it polled instead of sleeping.
    pub busy_poll: bool,
    /// How many threads sent, if more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<usize>,
    /// The share of the run in which its busiest sending thread had nothing to do, from 0 to 1.
    pub cpu_headroom: f64,
    /// Set, to the reason, when the client was the bottleneck.
    pub bottleneck: Option<String>,
    /// How many requests were sent again, since the server closed the idle connection that they were first sent on.
    #[serde(default)]
    pub resent: u64,
    /// How busy its machine was, where the system says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostLoad>,
}

/// How contended the client's machine was during a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostLoad {
    /// The mean number of threads that were running or waiting to, for each core.
    pub load_per_core: f64,
    /// The share of the CPU time that a hypervisor gave to other machines, from 0 to 1.
    pub steal: f64,
}

impl HostLoad {
    /// A server that uses every core has a load of about one for each, and the client adds a little.
    const MAX_LOAD_PER_CORE: f64 = 2.0;
    const MAX_STEAL: f64 = 0.1;

    /// Whether other work took enough of the machine to slow a server or a client on it.
    pub fn is_contended(self) -> bool {
        self.load_per_core > Self::MAX_LOAD_PER_CORE || self.steal > Self::MAX_STEAL
    }
}
