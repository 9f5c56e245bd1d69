//! [`BenchSpec`], the one description of a run. Flags, suites and other commands all make one.

mod address;
mod data;
mod load;
mod output;
pub mod parse;
mod refusal;
mod sampling;
mod scenario;
mod server;
pub mod setting;
pub mod shard;
mod vllm;

use datasets::Source;
use runs::{Amount, Kind, redact};

pub use address::Address;
pub use load::{BatchSettings, BusyPoll};
pub use output::{DEFAULT_STORE, OutputSettings};
pub use refusal::{AtKey, Refusal, exclusive, require};
pub use scenario::Resolved;
pub use server::{PORT_PLACEHOLDER, ServerCommand, ServerSettings, ServerSource};
use setting::{Setting, Settings};

use crate::protocol::{Fields, Protocol};

/// What to send, to which server, and what to keep of it.
#[derive(Clone, Default)]
pub struct BenchSpec {
    pub kind: Kind,
    pub server: ServerSettings,
    pub data: data::DataSettings,
    pub sampling: sampling::SamplingSettings,
    pub load: load::LoadSettings,
    pub output: OutputSettings,
    vllm: vllm::VllmOnlySettings,
}

impl Settings for BenchSpec {
    fn settings(&mut self) -> Vec<Setting<'_>> {
        let Self { kind: _, server, data, sampling, load, output, vllm } = self;
        let groups =
            [server.settings(), data.settings(), sampling.settings(), load.settings(), output.settings()];
        groups.into_iter().flatten().chain(vllm.settings()).collect()
    }
}

impl BenchSpec {
    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Refuses settings that contradict each other. It reads no file and reaches no server.
    pub fn check(&self) -> Result<(), Refusal> {
        let Self { kind, server, data, load, .. } = self;
        server.check()?;
        self.protocol(&server.nominal_address()?, data.multi_turn)?;
        let is_trace = matches!(self.dataset()?, Source::Trace(_));
        require(
            load.num_prompts != Some(0) || is_trace || !self.dataset()?.is_generated(),
            "num_prompts",
            "generated prompts have no end; give --num-prompts 1 or more",
        )?;
        exclusive(("time_scale", load.time_scale.is_some()), ("request_rate", load.request_rate.is_some()))?;
        require(
            load.time_scale.is_none() || is_trace,
            "time_scale",
            "--time-scale applies to --dataset-name trace only; use --request-rate",
        )?;
        let rate = load.request_rate.and_then(Amount::finite);
        for (key, pace) in [("request_rate", rate), ("time_scale", load.time_scale)] {
            let advice = format!("a {kind} benchmark has no request rate; use `loadgen serve-bench`");
            require(*kind == Kind::Serving || pace.is_none(), key, advice)?;
        }
        require(
            *kind != Kind::Latency || !data.multi_turn,
            "multi_turn",
            "a latency batch is one turn; remove --multi-turn",
        )?;
        self.check_sharding()
    }

    fn check_sharding(&self) -> Result<(), Refusal> {
        if self.output.repeats > 1 {
            self.check_unsharded("--repeats")?;
        }
        let Some(shard) = self.load.shard else { return Ok(()) };
        require(
            matches!(self.server.source()?, ServerSource::Url(_)),
            "shard",
            "shards must all load one server; give its address with --base-url",
        )?;
        require(
            self.kind != Kind::Latency,
            "shard",
            "a latency run times one batch at a time, from one client; remove --shard",
        )?;
        require(
            self.load.max_concurrency.is_none_or(|cap| cap >= shard.count()),
            "max_concurrency",
            format!("the shards divide --max-concurrency among them; raise it to {} or more", shard.count()),
        )
    }

    /// Refuses `--shard` and `--start-at` for a `feature` that makes one run after another, since the other
    /// clients could not keep in step with it.
    pub fn check_unsharded(&self, feature: &str) -> Result<(), Refusal> {
        require(
            self.load.shard.is_none() && self.load.start_at.is_none(),
            if self.load.shard.is_some() { "shard" } else { "start_at" },
            format!(
                "--shard and --start-at are for one run, and {feature} makes several; run `loadgen serve-bench` once for each"
            ),
        )
    }

    /// Where the prompts come from.
    pub fn dataset(&self) -> Result<Source, Refusal> {
        self.data.source(self.kind)
    }

    /// The API to speak at `address`, for a dataset that may need several messages in a request.
    pub fn protocol(&self, address: &Address, needs_messages: bool) -> Result<&'static Protocol, Refusal> {
        let protocol = self.server.protocol(address, needs_messages)?;
        for field in self.sampling.extra_body.keys() {
            let advice = "use the dataset flags and --output-len";
            let message = format!("--extra-body cannot set {field:?}, which the benchmark sets; {advice}");
            require(!protocol.reserves(field), "extra_body", message)?;
        }
        let is_pooling = protocol.generation.is_none();
        let asked = self
            .sampling
            .fields(false)
            .into_iter()
            .find(|(name, value)| name != "ignore_eos" && *value != 0.0);
        if let Some((field, _)) = asked.filter(|_| is_pooling) {
            let (name, flag) = (protocol.name(), field.replace('_', "-"));
            require(false, "backend", format!("--backend {name} generates no text; remove --{flag}"))?;
        }
        let limits_tokens = self.slos().is_some_and(|slos| slos.ttft_ms.or(slos.tpot_ms).is_some());
        let advice = "a reply that is not streamed has no TTFT or TPOT; give --goodput only an e2el";
        require(self.is_streamed(protocol) || !limits_tokens, "goodput", advice)?;
        Ok(protocol)
    }

    pub fn is_streamed(&self, protocol: &Protocol) -> bool {
        protocol.generation.is_some() && self.server.streaming != Some(false)
    }

    /// The sampling fields of every request, without those of `--extra-body`.
    pub fn sampling_fields(&self, protocol: &Protocol, is_built_in: bool) -> Fields {
        if protocol.generation.is_none() {
            return Fields::new();
        }
        let is_generated = self.dataset().is_ok_and(|source| source.is_generated());
        self.sampling.fields(is_built_in || is_generated || self.kind != Kind::Serving)
    }

    /// Says where the settings may not do what was meant.
    pub fn warning(&self) -> Option<String> {
        self.data.warning(self.kind)
    }

    /// Turns `--ignore-eos` on unless it was turned off, so that versions which are compared do equal work.
    pub fn fix_reply_lengths(&mut self) {
        self.sampling.ignore_eos.get_or_insert(true);
    }

    /// The `loadgen` command that runs this kind of benchmark.
    pub fn command_name(&self) -> &'static str {
        match self.kind {
            Kind::Serving | Kind::Capacity => "serve-bench",
            Kind::Latency => "latency",
            Kind::Throughput => "throughput",
        }
    }

    /// The shell command that repeats this run, with its secrets redacted.
    pub fn command_line(&self) -> String {
        self.command_line_as(self.command_name(), Vec::new())
    }

    /// The same for another `command`, which takes `own_flags` as well as this spec's.
    pub fn command_line_as(&self, command: &str, own_flags: Vec<String>) -> String {
        let flags = own_flags.into_iter().chain(self.redacted().to_flags());
        let quoted = flags.map(|word| {
            // Quoting fails only on a NUL, which no shell can pass anyway.
            let word = word.replace('\0', "");
            shlex::try_quote(&word).expect("there is no NUL").into_owned()
        });
        ["loadgen".into(), command.into()].into_iter().chain(quoted).collect::<Vec<_>>().join(" ")
    }

    /// A hash that changes with any setting that could change a measurement. No secret goes into it.
    pub fn fingerprint(&self) -> String {
        runs::short_hash(Self { output: OutputSettings::default(), ..self.clone() }.command_line())
    }

    fn redacted(&self) -> Self {
        let mut spec = self.clone();
        for (name, value) in spec.server.header.iter_mut().chain(&mut spec.output.metadata) {
            *value = redact::setting(name, value);
        }
        for (name, value) in &mut spec.sampling.extra_body {
            *value = redact::json(name, value);
        }
        let ServerSettings { base_url, endpoint, engine_args, .. } = &mut spec.server;
        for text in [base_url, endpoint, engine_args].into_iter().flatten() {
            *text = redact::text(text);
        }
        spec
    }
}
