//! Puts a model on the GPU: checks the kernels, measures what a step needs, and gives the rest to the cache.

use anyhow::{Context, Error, Result, ensure};
use formats::tell;
use gpu::{Gpu, Monitor, OutOfMemory};
use serde_json::{Value, json};

use super::device::{Loaded, Model};
use super::flags::Serve;
use super::scheduling::{Capacity, Sizes};
use crate::backend::conformance;
use crate::backend::cuda::{self, Cuda, MAX_GRAPH_ROWS};
use crate::executor::{Batch, Executor, StepResult};
use crate::model::{Ranks, Transformer};
use crate::sampling::{Draw, Sampling};
use crate::scheduler::Limits;

/// A larger step keeps the tensor cores busier, and running requests waiting for longer.
const BATCH_TOKENS: usize = 4096;
const MEMORY_BOUND_TOKENS: usize = 128;

pub fn load(flags: &Serve, gpus: &[Gpu]) -> Result<Loaded> {
    let (device, model) = (gpus[0].properties(), Model::open(flags)?);
    let (attention, ranks_on_a_gpu) =
        (&model.rank_attention, flags.hardware.tensor_parallel_size / gpus.len());
    let graphs = !flags.gpu.enforce_eager && ranks_on_a_gpu == 1;
    cuda::ensure_supported(attention)?;
    let mut backends = flags.hardware.cuda_ranks(gpus, graphs)?;
    model
        .check_kernels(&mut *backends[0])
        .and_then(|()| conformance::check_attention(&mut *backends[0], attention, flags.batching.block_size))
        .context(
            "the GPU's results are not the CPU's, so it will not serve; use --device cpu, and report this",
        )?;

    let (context, bytes_per_token) =
        (model.model_info.context, ranks_on_a_gpu * cuda::cache_bytes_per_token(attention));
    let sizes_with = |cache_tokens| {
        let capacity = Capacity {
            context,
            batch_tokens: BATCH_TOKENS,
            memory_bound_tokens: MEMORY_BOUND_TOKENS,
            cache_tokens,
            bytes_per_token,
        };
        flags.batching.sizes(flags.max_model_len, &capacity)
    };
    let full_context = sizes_with(context)?;
    let weights = model.weights()?;
    tell!(
        "Loading {} on {} × {}: {} weights",
        model.name,
        gpus.len(),
        device.name,
        flags.hardware.dtype_name()
    );
    let limits = Limits { num_blocks: 1, swap_blocks: 0, ..full_context.limits };
    let mut ranks = Ranks::load(backends, &model.shape, weights.as_ref(), limits)
        .and_then(|mut ranks| {
            ranks.on_each(move |transformer| load_kernels(transformer, full_context)).map(|_| ranks)
        })
        .map_err(advise_on_oom(
            "lower --max-num-batched-tokens or --max-num-seqs, or raise --tensor-parallel-size",
        ))?;

    let memory = gpus.iter().map(|gpu| gpu.properties().memory_bytes).fold(usize::MAX, usize::min);
    let allowed = (memory as f64 * flags.gpu.gpu_memory_utilization) as usize;
    let taken = gpus.iter().try_fold(0, |most, gpu| gpu.memory_taken().map(|taken| taken.max(most)))?;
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
    ranks
        .on_each(move |transformer| {
            transformer.replace_cache(sizes.limits)?;
            grow_buffers_and_capture(transformer, sizes, graphs)
        })
        .map_err(advise_on_oom(
            "lower --gpu-memory-utilization, or --num-gpu-blocks-override if you gave it",
        ))?;

    let monitor = Monitor::new(device);
    let info = describe(flags, gpus, graphs, monitor.as_ref());
    Ok(Loaded { monitor, ..model.loaded(sizes, Box::new(ranks), info) })
}

/// cuBLAS loads a kernel when a GEMM first needs it, so this runs each size of step. Its choice hardly changes past
/// the default size, where only every 512th is run.
fn load_kernels(transformer: &mut Transformer<Cuda>, sizes: Sizes) -> Result<()> {
    grow_buffers_and_capture(transformer, sizes, false)?;
    let mut steps = cuda::padded_sizes(largest_step(sizes))
        .into_iter()
        .filter(|&tokens| tokens <= BATCH_TOKENS || tokens % 512 == 0);
    steps.try_for_each(|tokens| transformer.rehearse(&step(sizes, tokens, 0)))
}

/// Runs the largest prefill and the largest decode, with the longest block tables, so that no later step allocates.
/// Then it runs each size of decode that has a graph.
fn grow_buffers_and_capture(transformer: &mut Transformer<Cuda>, sizes: Sizes, graphs: bool) -> Result<()> {
    let most = sizes.limits.max_num_seqs.min(sizes.limits.max_num_batched_tokens);
    let largest = [largest_step(sizes), most].map(|tokens| step(sizes, tokens, sizes.max_model_len));
    let decodes = cuda::padded_sizes(if graphs { most.min(MAX_GRAPH_ROWS) } else { 0 })
        .into_iter()
        .map(|rows| step(sizes, rows, 0));
    largest
        .into_iter()
        .chain(decodes)
        .try_for_each(|batch| transformer.execute(&batch, &mut StepResult::default()))
}

fn largest_step(Sizes { max_model_len, limits }: Sizes) -> usize {
    limits.max_num_batched_tokens.min(limits.max_num_seqs * max_model_len)
}

/// A step of so many `tokens` in as many sequences as may run, each with blocks for at least `context` tokens. Every
/// block is block 0, since the results do not matter.
fn step(Sizes { limits, .. }: Sizes, tokens: usize, context: usize) -> Batch {
    let (mut batch, sequences) = (Batch::default(), tokens.min(limits.max_num_seqs));
    let draw = Draw { sampling: Sampling::GREEDY, uniform: 0.0, logprobs: Some(1) };
    for length in (0..sequences).map(|index| (tokens + index) / sequences) {
        batch.push(
            &vec![0; length],
            0,
            &vec![0; length.max(context).div_ceil(limits.block_size)],
            Some(draw),
        );
    }
    batch
}

/// Adds the `fix` to an error that is a lack of the GPU's memory.
fn advise_on_oom(fix: &str) -> impl Fn(Error) -> Error {
    move |error| match error.downcast_ref() {
        Some(lack @ OutOfMemory { on_host: true, .. }) => anyhow::anyhow!("{lack}; lower --swap-space"),
        Some(lack) => anyhow::anyhow!("{lack}; {fix}"),
        None => error,
    }
}

fn describe(flags: &Serve, gpus: &[Gpu], graphs: bool, monitor: Option<&Monitor>) -> Value {
    let device = gpus[0].properties();
    json!({
        "device": "cuda",
        "gpu": device.name,
        "gpu_count": gpus.len(),
        "gpu_driver": monitor.and_then(Monitor::driver),
        "gpu_max_clock_mhz": device.clock_mhz,
        "gpu_memory_clock_mhz": device.memory_clock_mhz,
        "cuda": format!("{}.{}", device.cuda[0], device.cuda[1]),
        "gpu_memory_utilization": flags.gpu.gpu_memory_utilization,
        "enforce_eager": !graphs,
    })
}
