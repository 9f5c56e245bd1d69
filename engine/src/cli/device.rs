//! Opens a model, and loads it onto the CPU or into the simulator.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use formats::tell;
use rand::{Rng, SeedableRng};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::flags::{DEFAULT_MODEL, LoadFormat, Serve};
use super::scheduling::{Capacity, Sizes};
use super::sim::SimCosts;
use crate::backend::conformance::{self, Effort};
use crate::backend::cpu;
use crate::backend::{Attention, Backend};
use crate::executor::Executor;
use crate::model::{Checkpoint, Config, Dummy, ModelInfo, Ranks, Shape, Weights};
use crate::output::Timing;
use crate::sim::{Costs, Sim};

/// A larger step is no faster on a CPU, and only keeps running requests waiting for longer.
const CPU_BATCH_TOKENS: usize = 512;
const CPU_MEMORY_BOUND_TOKENS: usize = 6;
const CPU_CACHE_BYTES: usize = 4 << 30;
const SIM_BATCH_TOKENS: usize = 8192;
const SIM_MEMORY_BOUND_TOKENS: usize = 128;
const SIM_CACHE_TOKENS: usize = 4 << 20;
/// The swap space that a simulated token takes, which is that of a Llama 3 8B token.
const SIM_TOKEN_BYTES: usize = 128 << 10;
/// The text that simulated replies repeat.
const SIM_SCRIPT: &str = " this reply is simulated and says nothing about your prompt";

pub struct Loaded {
    pub model: ModelInfo,
    pub sizes: Sizes,
    pub executor: Box<dyn Executor>,
    pub request_delay: Duration,
    pub output: Timing,
    /// The device's own settings.
    pub info: Map<String, Value>,
    pub monitor: Option<gpu::Monitor>,
}

/// A real model without its weights. They are downloaded last, so that other errors are reported quickly.
pub struct Model<'a> {
    flags: &'a Serve,
    pub name: &'a str,
    repo: hub::Repo,
    pub shape: Shape,
    /// The heads of one rank.
    pub rank_attention: Attention,
    pub model_info: ModelInfo,
}

impl<'a> Model<'a> {
    pub fn open(flags: &'a Serve) -> Result<Self> {
        let name = flags.model().unwrap_or(DEFAULT_MODEL);
        let repo = flags.hub().model(name)?;
        let config = Config::load(&repo)?;
        let shape = Shape::new(&config)?;
        let rank_attention = shape.shard(flags.hardware.tensor_parallel_size)?.attention;
        let (tokenizer, real_text) = (
            flags.tokenizer.as_deref().unwrap_or(name),
            flags.load_format == LoadFormat::Auto || flags.tokenizer.is_some(),
        );
        let model_info = ModelInfo::load(
            tokenizer,
            &flags.hub().model(tokenizer)?,
            config.vocabulary(&repo)?,
            shape.context,
            real_text,
        )?;
        Ok(Self { flags, name, model_info, repo, shape, rank_attention })
    }

    pub fn weights(&self) -> Result<Box<dyn Weights>> {
        Ok(match self.flags.load_format {
            LoadFormat::Auto => Box::new(Checkpoint::open(&self.repo)?),
            LoadFormat::Dummy => Box::new(Dummy::new(&self.shape)?),
        })
    }

    /// Runs the quick conformance suite, with the cases that this model needs.
    pub fn check_kernels<B: Backend + ?Sized>(&self, backend: &mut B) -> Result<()> {
        conformance::check(backend, Effort::Quick)?;
        self.shape.extras.mixture.as_ref().map_or(Ok(()), |_| conformance::check_experts(backend).map(drop))
    }

    /// `executor` runs the model on a device, which `info` describes.
    pub fn loaded(self, sizes: Sizes, executor: Box<dyn Executor>, info: Value) -> Loaded {
        let Self { flags, model_info, .. } = self;
        let output = match flags.batching.async_output() {
            Some(false) => Timing::BetweenSteps,
            _ => Timing::DuringNextStep { cost: Duration::ZERO },
        };
        let numbers = json!({"dtype": flags.hardware.dtype_name(), "kv_cache_dtype": "float16", "load_format": flags.load_format});
        let quantization = flags.hardware.quantization.map(|_| json!({"quantization": "int8"}));
        let info = [info, numbers].into_iter().chain(quantization).flat_map(object).collect();
        Loaded {
            model: model_info,
            sizes,
            executor,
            request_delay: Duration::ZERO,
            output,
            info,
            monitor: None,
        }
    }
}

pub fn load_cpu(flags: &Serve) -> Result<Loaded> {
    let kernel = flags.hardware.cpu_kernel()?;
    let settings = flags.hardware.cpu_settings();
    let (mut backends, model) = (kernel.start(settings)?, Model::open(flags)?);
    model.check_kernels(&mut *backends[0]).with_context(|| {
        format!("the {kernel} kernel failed its self-check; choose another with --kernel, and report this")
    })?;
    let (name, context, cpu::Settings { dtype, ranks, .. }) =
        (model.name, model.model_info.context, settings);
    let bytes_per_token = ranks * cpu::cache_bytes_per_token(&model.rank_attention);
    let cache_tokens = CPU_CACHE_BYTES / bytes_per_token;
    let capacity = Capacity {
        context,
        batch_tokens: CPU_BATCH_TOKENS,
        memory_bound_tokens: CPU_MEMORY_BOUND_TOKENS,
        cache_tokens,
        bytes_per_token,
    };
    let (sizes, weights) = (flags.batching.sizes(flags.max_model_len, &capacity)?, model.weights()?);
    let (threads, dtype) = (settings.threads_per_rank() * ranks, format!("{dtype:?}").to_lowercase());
    tell!("Loading {name} on the CPU: {kernel} kernel, {threads} threads, {dtype} weights");
    let executor = Box::new(Ranks::load(backends, &model.shape, weights.as_ref(), sizes.limits)?);
    let info = json!({"device": "cpu", "kernel": kernel.to_string(), "threads": threads});
    Ok(model.loaded(sizes, executor, info))
}

/// The simulator takes any architecture, and needs no tokenizer.
fn simulated_model(flags: &Serve) -> Result<ModelInfo> {
    let Some(name) = flags.model() else {
        ensure!(
            flags.tokenizer.is_none(),
            "the simulator's own model has its own tokenizer; give --model too"
        );
        return Ok(ModelInfo::built_in());
    };
    let (repo, tokenizer) = (flags.hub().model(name)?, flags.tokenizer.as_deref().unwrap_or(name));
    let config = Config::load(&repo)?;
    if let Ok(shape) = Shape::new(&config) {
        shape.shard(flags.hardware.tensor_parallel_size)?;
    }
    ModelInfo::load(
        tokenizer,
        &flags.hub().model(tokenizer)?,
        config.vocabulary(&repo)?,
        config.context()?,
        flags.tokenizer.is_some(),
    )
}

pub fn load_sim(flags: &Serve) -> Result<Loaded> {
    let model_info = simulated_model(flags)?;
    let capacity = Capacity {
        context: model_info.context,
        batch_tokens: SIM_BATCH_TOKENS,
        memory_bound_tokens: SIM_MEMORY_BOUND_TOKENS,
        cache_tokens: SIM_CACHE_TOKENS,
        bytes_per_token: SIM_TOKEN_BYTES,
    };
    let sizes = flags.batching.sizes(flags.max_model_len, &capacity)?;
    let mut script = model_info.tokenizer.encode(SIM_SCRIPT, false)?;
    script.retain(|token| !model_info.vocabulary.eos.contains(token));
    ensure!(!script.is_empty(), "the model's tokenizer cannot spell a simulated reply; leave out --model");

    let SimCosts {
        sim_step_ms,
        sim_token_us,
        sim_request_ms,
        sim_output_us,
        sim_block_us,
        sim_hop_us,
        sim_transfer_us,
        sim_jitter,
    } = flags.sim;
    let scale = 1.0 + sim_jitter / 100.0 * rand_chacha::ChaCha8Rng::from_os_rng().random_range(-1.0..=1.0);
    let micros = |micros: f64| Duration::from_secs_f64(micros * scale / 1e6);
    let (output, output_in_step) = match flags.batching.async_output() {
        Some(true) => (Timing::DuringNextStep { cost: micros(sim_output_us) }, Duration::ZERO),
        _ => (Timing::BetweenSteps, micros(sim_output_us)),
    };
    let [step, token, block] = [sim_step_ms * 1e3, sim_token_us, sim_block_us].map(micros);
    let ranks = flags.hardware.tensor_parallel_size as u32;
    let costs = Costs { step, token, output: output_in_step, block }.on_ranks(
        ranks,
        micros(sim_hop_us),
        micros(sim_transfer_us),
    );
    let executor = Box::new(Sim::new(costs, script, model_info.vocabulary.size));
    tell!("Simulating {}: a step takes {:?}, plus {:?} a token", model_info.root, costs.step, costs.token);
    let info = [object(json!({"device": "sim"})), object(&flags.sim)].into_iter().flatten().collect();
    let request_delay = micros(sim_request_ms * 1e3);
    Ok(Loaded { model: model_info, sizes, executor, request_delay, output, info, monitor: None })
}

pub fn object(settings: impl Serialize) -> Map<String, Value> {
    serde_json::to_value(settings).and_then(serde_json::from_value).expect("settings are a struct")
}
