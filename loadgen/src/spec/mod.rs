//! [`BenchSpec`], the one description of a run. Flags, suites and other commands all make one.

mod address;
mod data;
mod dataset_name;
mod deployment;
mod detaching;
mod emulation;
pub mod features;
mod limits;
mod load;
mod mix;
mod output;
mod pace;
pub mod parse;
mod refusal;
mod sampling;
mod scenario;
mod server;
pub mod setting;
pub mod shard;
mod vllm;
mod vllm_datasets;

use datasets::{Dataset, Source};
use runs::{Kind, Spec, redact};

pub use address::Address;
pub use deployment::{DeploymentSettings, Hooks, Image, Serving};
pub use emulation::{EmulatedGpu, GpuCosts};
pub use features::{Feature, Features};
pub use limits::LimitSettings;
pub use load::{BatchSettings, BusyPoll, Threads};
pub use output::{DEFAULT_STORE, OutputSettings};
pub use pace::Ramp;
pub use refusal::{AtKey, Refusal, exclusive, require};
pub use scenario::Resolved;
pub use server::{LoraAssignment, PORT_PLACEHOLDER, Patience, ServerCommand, ServerSettings, ServerSource};
use setting::{Setting, Settings};

use crate::protocol::{self, Fields, Protocol};

/// What to send, to which server, and what to keep of it.
#[derive(Clone, Default)]
pub struct BenchSpec {
    pub kind: Kind,
    /// The features of this scenario's requests. No flag sets them, since `--features` asks for several scenarios.
    pub active_features: Features,
    pub server: ServerSettings,
    pub data: data::DataSettings,
    pub sampling: sampling::SamplingSettings,
    pub load: load::LoadSettings,
    pub output: OutputSettings,
    vllm_datasets: vllm_datasets::VllmDatasetSettings,
    vllm: vllm::VllmOnlySettings,
}

impl Settings for BenchSpec {
    fn settings(&mut self) -> Vec<Setting<'_>> {
        let Self { kind: _, active_features: _, server, data, sampling, load, output, vllm_datasets, vllm } =
            self;
        let groups =
            [server.settings(), data.settings(), sampling.settings(), load.settings(), output.settings()];
        groups.into_iter().flatten().chain(vllm_datasets.settings()).chain(vllm.settings()).collect()
    }
}

impl BenchSpec {
    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Refuses settings that contradict each other. It reaches no server, and reads only the start of a dataset
    /// whose kind is not named.
    pub fn check(&self) -> Result<(), Refusal> {
        let Self { kind, server, data, load, .. } = self;
        server.check()?;
        self.protocol(&server.nominal_address()?, data.multi_turn)?;
        let source = self.dataset()?;
        let has_no_end =
            matches!(source, Source::Mix(_)) || (source.is_generated() && !source.is_recording());
        let advice = "generated prompts have no end; give --num-prompts 1 or more";
        require(load.num_prompts != Some(0) || !has_no_end, "num_prompts", advice)?;
        self.check_pace()?;
        let given = [
            ("output_len", data.output_len.is_some()),
            ("streaming", server.streaming.is_some()),
            ("endpoint", server.endpoint.is_some()),
        ];
        for (key, is_given) in given.into_iter().filter(|_| matches!(source, Source::Replay(..))) {
            require(
                !is_given,
                key,
                format!("a log's requests go out as they were written; remove --{}", key.replace('_', "-")),
            )?;
        }
        require(
            *kind != Kind::Latency || !data.multi_turn,
            "multi_turn",
            "a latency batch is one turn; remove --multi-turn",
        )?;
        if !self.sampling.features.is_empty() {
            self.check_features(&source)?;
        }
        self.check_sharding()
    }

    pub fn check_features(&self, source: &Source) -> Result<(), Refusal> {
        self.check_unsharded("--features")?;
        let api = self.protocol(&self.server.nominal_address()?, false)?;
        let advice = "features change requests for the completions and chat APIs, and no others";
        require(
            api.path.ends_with("/completions") && !matches!(source, Source::Replay(..)),
            "features",
            advice,
        )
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
        if self.data.mix.is_empty() { self.data.source(self.kind, &self.vllm_datasets) } else { self.mix() }
    }

    /// The API to speak at `address` for this `dataset`. Chat messages go to the chat API, unless the user named another.
    pub fn protocol_for(&self, address: &Address, dataset: &Dataset) -> Result<&'static Protocol, Refusal> {
        let is_named = self.server.backend.is_some() || address.protocol().is_some();
        self.protocol(address, dataset.needs_chat() || (dataset.prefers_chat() && !is_named))
    }

    /// The API to speak at `address`, for a dataset that may need several messages in a request.
    pub fn protocol(&self, address: &Address, needs_messages: bool) -> Result<&'static Protocol, Refusal> {
        let protocol = match self.active_features.has(Feature::Chat) {
            true => protocol::CHAT,
            false => self.server.protocol(address, needs_messages)?,
        };
        for field in self.sampling.extra_body.keys() {
            let advice = "use the dataset flags and --output-len";
            let message = format!("--extra-body cannot set {field:?}, which the benchmark sets; {advice}");
            require(!protocol.reserves(field), "extra_body", message)?;
        }
        let has_images = |source: &Source| matches!(source, Source::RandomMm(..));
        let has_images = match self.dataset()? {
            Source::Mix(parts) => parts.iter().any(|part| has_images(&part.source)),
            source => has_images(&source),
        };
        let advice = "images are sent in the chat API's form; use --backend openai-chat";
        require(!has_images || !needs_messages || protocol == protocol::CHAT, "backend", advice)?;
        let has_batches = matches!(self.dataset()?, Source::RandomBatches(..));
        let advice = "only a request for embeddings holds several texts; add --backend openai-embeddings";
        require(!has_batches || protocol == protocol::EMBEDDINGS, "random_batch_size", advice)?;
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
        let may_stream = protocol.generation.is_some() && self.server.streaming != Some(false);
        require(may_stream || !limits_tokens, "goodput", advice)?;
        Ok(protocol)
    }

    pub fn is_streamed(&self, protocol: &Protocol) -> bool {
        protocol.generation.is_some()
            && self.server.streaming != Some(false)
            && !self.active_features.has(Feature::NoStreaming)
    }

    /// The sampling fields of every request, without those of `--extra-body`.
    pub fn sampling_fields(&self, protocol: &Protocol, is_built_in: bool) -> Fields {
        if protocol.generation.is_none() {
            return Fields::new();
        }
        let is_generated = self.dataset().is_ok_and(|source| source.is_generated());
        self.sampling.fields(is_built_in || is_generated || self.kind != Kind::Serving)
    }

    /// The fields that the user's flags put into each request of a log. The benchmark adds none of its own.
    pub fn log_overrides(&self) -> Fields {
        let mut fields = self.sampling.fields(false);
        fields.retain(|name, value| name != "temperature" || *value != 0.0);
        fields.extend(self.server.served_model_name.clone().map(|name| ("model".into(), name.into())));
        fields.extend(self.sampling.extra_body.clone());
        fields
    }

    /// Says where the settings may not do what was meant.
    pub fn warning(&self) -> Option<String> {
        self.data.warning(self.kind)
    }

    /// Turns `--ignore-eos` on unless it was turned off, so that versions which are compared do equal work.
    pub fn fix_reply_lengths(&mut self) {
        // A logged request may have no cap, and would then never end.
        if !matches!(self.dataset(), Ok(Source::Replay(..))) {
            self.sampling.ignore_eos.get_or_insert(true);
        }
    }

    /// All its settings, without the keys that are known. That is fit for the terminal, and `Spec::redact` for a file.
    pub fn public(&self) -> Spec {
        Spec { kind: self.kind, settings: self.redacted().values() }
    }

    /// The spec to store with a run. It leaves out where the run is kept, which the run itself says.
    pub fn stored(&self) -> Spec {
        let output = OutputSettings {
            price_per_hour: self.output.price_per_hour,
            metric_percentiles: self.output.metric_percentiles.clone(),
            ..OutputSettings::default()
        };
        Self { output, ..self.clone() }.public()
    }

    /// A hash that changes with any setting that could change a measurement. No secret goes into it.
    pub fn fingerprint(&self) -> String {
        let measured = Self { output: OutputSettings::default(), ..self.clone() }.public();
        runs::short_hash(serde_json::json!(measured).to_string())
    }

    fn redacted(&self) -> Self {
        let mut spec = self.clone();
        if !self.active_features.is_plain() {
            spec.sampling.features = vec![features::Asked::One(self.active_features)];
        }
        for (name, value) in spec.server.header.iter_mut().chain(&mut spec.output.metadata) {
            *value = redact::setting_without_keys(name, value);
        }
        for (name, value) in &mut spec.sampling.extra_body {
            *value = redact::json_without_keys(name, value);
        }
        let ServerSettings { base_url, endpoint, engine_args, metrics_url, .. } = &mut spec.server;
        for text in [base_url, endpoint, engine_args].into_iter().flatten().chain(metrics_url) {
            *text = redact::for_terminal(text);
        }
        spec
    }
}
