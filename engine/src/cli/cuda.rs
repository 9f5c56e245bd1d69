//! Puts a model on the GPU: checks the kernels, measures what a step needs, and gives the rest to the cache.

use anyhow::{Context, Error, Result, ensure};
use formats::tell;
use gpu::{Gpu, Monitor, OutOfMemory};
use serde_json::{Value, json};

use super::device::{Loaded, Model};
use super::flags::Serve;
use super::scheduling::{Capacity, Sizes};
use crate::backend::conformance::{self, Effort};
use crate::backend::cuda::{self, Cuda};
use crate::executor::{Batch, Executor};
use crate::model::Transformer;
use crate::sampling::{Draw, Sampling};
use crate::scheduler::Limits;

/// A larger step keeps the tensor cores busier, and running requests waiting for longer.
const BATCH_TOKENS: usize = 4096;

pub fn load(flags: &Serve, gpu: &Gpu) -> Result<Loaded> {
    let device = gpu.properties();
    let model = Model::open(flags)?;
    let attention = &model.shape.attention;
    cuda::ensure_supported(attention)?;
    let mut backend = Cuda::new(gpu, !flags.gpu.enforce_eager)?;
    conformance::check(&mut backend, Effort::Quick)
        .and_then(|_| conformance::check_attention(&mut backend, attention, flags.batching.block_size))
        .context(
            "the GPU's results are not the CPU's, so it will not serve; use --device cpu, and report this",
        )?;

    let (context, bytes_per_token) = (model.model_info.context, cuda::cache_bytes_per_token(attention));
    let sizes_with = |cache_tokens| {
        let capacity = Capacity { context, batch_tokens: BATCH_TOKENS, cache_tokens, bytes_per_token };
        flags.batching.sizes(flags.max_model_len, &capacity)
    };
    let full_context = sizes_with(context)?;
    let weights = model.weights()?;
    tell!("Loading {} on the {}: bf16 weights", model.name, device.name);
    let limits = Limits { num_blocks: 1, swap_blocks: 0, ..full_context.limits };
    let mut transformer = Transformer::load(Box::new(backend), &model.shape, weights.as_ref(), limits)
        .and_then(|mut transformer| warm_up(&mut transformer, full_context, false).map(|()| transformer))
        .map_err(advise_on_oom(
            "lower --max-num-batched-tokens or --max-num-seqs, or take a smaller model",
        ))?;

    let allowed = (device.memory_bytes as f64 * flags.gpu.gpu_memory_utilization) as usize;
    let taken = gpu.memory_taken()?;
    let block_size = limits.block_size;
    let cache_tokens = allowed.saturating_sub(taken) / bytes_per_token / block_size * block_size;
    ensure!(
        flags.batching.num_gpu_blocks_override.is_some() || cache_tokens >= flags.max_model_len.unwrap_or(1),
        "the model and one step take {} of the {} MiB allowed, which leaves a KV cache of only {cache_tokens} \
         tokens; raise --gpu-memory-utilization, or lower --max-model-len or --max-num-batched-tokens",
        taken >> 20,
        allowed >> 20
    );
    let sizes = sizes_with(cache_tokens)?;
    transformer
        .replace_cache(attention, sizes.limits)
        .and_then(|()| warm_up(&mut transformer, sizes, !flags.gpu.enforce_eager))
        .map_err(advise_on_oom(
            "lower --gpu-memory-utilization, or --num-gpu-blocks-override if you gave it",
        ))?;

    let monitor = Monitor::new(device);
    let info = describe(flags, gpu, monitor.as_ref());
    Ok(Loaded { monitor, ..model.loaded(sizes, Box::new(transformer), info) })
}

/// Runs the largest prefill and the largest decode, so that no later step allocates, and then each size of
/// decode that has a graph. Every sequence is in block 0, since the results do not matter.
fn warm_up(executor: &mut impl Executor, Sizes { max_model_len, limits }: Sizes, graphs: bool) -> Result<()> {
    let Limits { max_num_batched_tokens: budget, max_num_seqs, block_size, .. } = limits;
    let most = max_num_seqs.min(budget);
    let decodes =
        [most].into_iter().chain(cuda::graph_sizes(if graphs { most } else { 0 })).map(|rows| (rows, rows));
    let draw = Draw { sampling: Sampling::GREEDY, uniform: 0.0, logprobs: Some(1) };
    for (sequences, tokens) in [(most, budget.min(most * max_model_len))].into_iter().chain(decodes) {
        let mut batch = Batch::default();
        for length in (0..sequences).map(|index| (tokens + index) / sequences) {
            batch.push(&vec![0; length], 0, &vec![0; length.div_ceil(block_size)], Some(draw));
        }
        executor.execute(&batch, &mut Vec::new())?;
    }
    Ok(())
}

/// Adds the `fix` to an error that is a lack of the GPU's memory.
fn advise_on_oom(fix: &str) -> impl Fn(Error) -> Error {
    move |error| match error.downcast_ref() {
        Some(lack @ OutOfMemory { on_host: true, .. }) => anyhow::anyhow!("{lack}; lower --swap-space"),
        Some(lack) => anyhow::anyhow!("{lack}; {fix}"),
        None => error,
    }
}

fn describe(flags: &Serve, gpu: &Gpu, monitor: Option<&Monitor>) -> Value {
    let device = gpu.properties();
    json!({
        "device": "cuda",
        "gpu": device.name,
        "gpu_driver": monitor.and_then(Monitor::driver),
        "gpu_max_clock_mhz": device.clock_mhz,
        "gpu_memory_clock_mhz": device.memory_clock_mhz,
        "cuda": format!("{}.{}", device.cuda[0], device.cuda[1]),
        "gpu_memory_utilization": flags.gpu.gpu_memory_utilization,
        "enforce_eager": flags.gpu.enforce_eager,
    })
}
