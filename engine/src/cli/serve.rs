//! `engine serve`: flags in, a running server out.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rand::{Rng, SeedableRng};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::flags::{Device, Serve, SimCosts};
use crate::driver::Driver;
use crate::executor::Executor;
use crate::metrics::Metrics;
use crate::model::{Card, Config};
use crate::scheduler::Limits;
use crate::server::{App, Listener, Served};
use crate::sim::{Costs, Sim};

const SIM_BATCH_TOKENS: usize = 8192;
const SIM_CACHE_TOKENS: usize = 4 << 20;
/// What a simulated reply is made of, in any tokenizer.
const SIM_SCRIPT: &str = " this reply is simulated and says nothing about your prompt";

/// A device with its model loaded.
struct Loaded {
    card: Card,
    sizes: Sizes,
    executor: Box<dyn Executor>,
    request_delay: Duration,
    /// The device's own settings.
    info: Map<String, Value>,
}

#[derive(Clone, Copy, Serialize)]
struct Sizes {
    max_model_len: usize,
    #[serde(flatten)]
    limits: Limits,
}

pub fn run(flags: &Serve) -> Result<()> {
    if flags.exit_with_parent {
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        });
    }
    // Before the download, so that a taken port is reported at once.
    let listener = Listener::bind(&flags.host, flags.port)?;
    let Loaded { card, sizes, mut executor, request_delay, info } = match flags.device {
        Device::Sim => load_sim(flags)?,
        _ => bail!("only --device sim is built so far"),
    };
    let name = flags.served_model_name.as_ref().or(flags.model.as_ref()).unwrap_or(&card.root).clone();
    let identity = json!({"server": "servemark", "version": env!("CARGO_PKG_VERSION"), "model": card.root});
    let info = [object(identity), info, object(sizes)].into_iter().flatten().collect();
    let Sizes { max_model_len, limits } = sizes;

    let metrics = Metrics::default();
    let (driver, engine) = Driver::new(limits, request_delay, metrics.clone());
    let served = Served { name: name.clone(), card, max_model_len, info };
    let (_runtime, address) =
        listener.serve(App { served, engine, metrics, api_key: flags.api_key.clone() })?;
    let Limits { num_blocks, block_size, .. } = limits;
    eprintln!(
        "KV cache: {num_blocks} blocks of {block_size} tokens; longest request: {max_model_len} tokens"
    );
    writeln!(io::stdout(), "{}", json!({"url": format!("http://{address}"), "model": name}))?;
    driver.run(executor.as_mut())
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

fn object(settings: impl Serialize) -> Map<String, Value> {
    serde_json::to_value(settings).and_then(serde_json::from_value).expect("settings are a struct")
}
