//! Flags in; a device with its model loaded out.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rand::{Rng, SeedableRng};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::flags::{DEFAULT_MODEL, Device, Serve, SimCosts};
use crate::backend::conformance::Effort;
use crate::backend::cpu::{self, Kernel};
use crate::executor::Executor;
use crate::model::llama::{self, Shape};
use crate::model::{Card, Checkpoint, Config};
use crate::scheduler::Limits;
use crate::sim::{Costs, Sim};

pub const NO_CUDA: &str = "this build has no CUDA back end; use --device cpu";

/// A larger step is no faster on a CPU, and only keeps running requests waiting for longer.
const CPU_BATCH_TOKENS: usize = 512;
const CPU_CACHE_BYTES: usize = 4 << 30;
const SIM_BATCH_TOKENS: usize = 8192;
const SIM_CACHE_TOKENS: usize = 4 << 20;
/// What a simulated reply is made of, in any tokenizer.
const SIM_SCRIPT: &str = " this reply is simulated and says nothing about your prompt";

pub struct Loaded {
    pub card: Card,
    pub sizes: Sizes,
    pub executor: Box<dyn Executor>,
    pub request_delay: Duration,
    /// The device's own settings.
    pub info: Map<String, Value>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Sizes {
    pub max_model_len: usize,
    #[serde(flatten)]
    pub limits: Limits,
}

pub fn load(flags: &Serve) -> Result<Loaded> {
    match flags.hardware.device {
        Device::Auto | Device::Cpu => load_cpu(flags),
        Device::Sim => load_sim(flags),
        Device::Cuda => bail!(NO_CUDA),
    }
}

/// Whatever can fail quickly comes before the download of the weights.
fn load_cpu(flags: &Serve) -> Result<Loaded> {
    let (kernel, threads) = (flags.hardware.kernel.unwrap_or_else(Kernel::best), flags.hardware.threads());
    kernel.ensure_supported()?;
    kernel.start(threads, Effort::Quick).with_context(|| {
        format!("the {kernel} kernel failed its self-check; choose another with --kernel, and report this")
    })?;
    let name = flags.model.as_deref().unwrap_or(DEFAULT_MODEL);
    let repo = hub::Hub::from_env().model(name)?;
    let config = Config::load(&repo)?;
    let shape = Shape::new(&config)?;
    let card = Card::load(name, &repo, &config)?;
    let cache_tokens = CPU_CACHE_BYTES / cpu::cache_bytes_per_token(&shape.attention);
    let sizes = Sizes::new(flags, card.context, CPU_BATCH_TOKENS, cache_tokens)?;
    let checkpoint = Checkpoint::open(&repo)?;
    eprintln!("Loading {name} on the CPU: {kernel} kernel, {threads} threads, bf16 weights");
    let model = llama::Load { shape: &shape, checkpoint: &checkpoint, limits: sizes.limits };
    let executor = kernel.start(threads, model)?;
    let info = json!({
        "device": "cpu",
        "kernel": kernel.to_string(),
        "threads": threads,
        "dtype": "bfloat16",
        "kv_cache_dtype": "float16",
    });
    Ok(Loaded { card, sizes, executor, request_delay: Duration::ZERO, info: object(info) })
}

fn load_sim(flags: &Serve) -> Result<Loaded> {
    let card = match &flags.model {
        None => Card::built_in(),
        Some(name) => {
            let repo = hub::Hub::from_env().model(name)?;
            Card::load(name, &repo, &Config::load(&repo)?)?
        }
    };
    let sizes = Sizes::new(flags, card.context, SIM_BATCH_TOKENS, SIM_CACHE_TOKENS)?;
    let mut script = card.tokenizer.encode(SIM_SCRIPT, false)?;
    script.retain(|token| !card.vocabulary.eos.contains(token));
    ensure!(!script.is_empty(), "the model's tokenizer cannot spell a simulated reply; leave out --model");

    let SimCosts { sim_step_ms, sim_token_us, sim_request_ms, sim_output_us, sim_jitter } = flags.sim;
    let scale = 1.0 + sim_jitter / 100.0 * rand_chacha::ChaCha8Rng::from_os_rng().random_range(-1.0..=1.0);
    let micros = |micros: f64| Duration::from_secs_f64(micros * scale / 1e6);
    let costs =
        Costs { step: micros(sim_step_ms * 1e3), token: micros(sim_token_us), output: micros(sim_output_us) };
    eprintln!("Simulating {}: a step takes {:?}, plus {:?} a token", card.root, costs.step, costs.token);
    let info = [object(json!({"device": "sim"})), object(&flags.sim)].into_iter().flatten().collect();
    let request_delay = micros(sim_request_ms * 1e3);
    Ok(Loaded { card, sizes, executor: Box::new(Sim::new(costs, script)), request_delay, info })
}

impl Sizes {
    /// Settles the flags against the model's `context` and the device's defaults, such that the
    /// longest request always fits in the cache.
    fn new(flags: &Serve, context: usize, batch_tokens: usize, cache_tokens: usize) -> Result<Self> {
        let (batching, asked) = (&flags.batching, flags.max_model_len);
        let default_blocks = cache_tokens.max(asked.unwrap_or(1)).div_ceil(batching.block_size);
        let limits = Limits {
            max_num_seqs: batching.max_num_seqs,
            max_num_batched_tokens: batching.max_num_batched_tokens.unwrap_or(batch_tokens),
            block_size: batching.block_size,
            num_blocks: batching.num_gpu_blocks_override.unwrap_or(default_blocks),
        };
        let capacity = limits.capacity();
        let max_model_len = asked.unwrap_or(context.min(capacity));
        ensure!(max_model_len <= context, "the model takes at most {context} tokens; lower --max-model-len");
        ensure!(
            max_model_len <= capacity,
            "the KV cache holds only {capacity} tokens; raise --num-gpu-blocks-override, or lower --max-model-len"
        );
        Ok(Self { max_model_len, limits })
    }
}

pub fn object(settings: impl Serialize) -> Map<String, Value> {
    serde_json::to_value(settings).and_then(serde_json::from_value).expect("settings are a struct")
}
