//! The flags for batching and memory, and the scheduler's limits and policy that they give.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::{Value, json};

use super::speculation;
use super::values::{count, number_up_to};
use crate::scheduler::{Limits, Policy, PromptLookup};

#[derive(Args)]
pub struct Batching {
    /// The most sequences in one step
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count(1 << 20))]
    max_num_seqs: usize,
    /// The most tokens in one step [default: 512 on a CPU, 4096 on a GPU, 8192 for --device sim; without chunked prefill,
    /// at least --max-model-len]
    #[arg(long, value_name = "N", value_parser = count(1 << 24))]
    max_num_batched_tokens: Option<usize>,
    /// Prefill in chunks, within the token budget that each step's decodes leave (the default)
    #[arg(long, overrides_with = "no_enable_chunked_prefill")]
    enable_chunked_prefill: bool,
    /// Give whole prompts steps of their own, ahead of decodes
    #[arg(long)]
    no_enable_chunked_prefill: bool,
    /// The order in which waiting requests start
    #[arg(long, value_enum, default_value_t = Order::Fcfs)]
    scheduler_policy: Order,
    /// With the reorder policy, how much later than a request another may arrive, and still overtake it
    #[arg(long, value_name = "S", default_value_t = 1.0, value_parser = number_up_to(1e6))]
    scheduler_reorder_window: f64,
    /// While others run, hold new prompts for this share of the last prefill's time, so that they batch
    #[arg(long, value_name = "FACTOR", default_value_t = 0.0, value_parser = number_up_to(1e3))]
    scheduler_delay_factor: f64,
    /// Process a step's output while the next step runs (the default, except for --device sim)
    #[arg(long, overrides_with = "no_async_output_proc")]
    async_output_proc: bool,
    /// Process a step's output before the next step starts
    #[arg(long, alias = "disable-async-output-proc")]
    no_async_output_proc: bool,
    /// Speculative decoding from the sequence's own n-grams, as in '{"method": "ngram", "num_speculative_tokens": 5}'
    #[arg(long, value_name = "JSON", value_parser = speculation::parse)]
    speculative_config: Option<PromptLookup>,
    /// The most requests in flight, running or waiting; any more get a 503
    #[arg(long, value_name = "N", default_value_t = 16_384, value_parser = count(1 << 24))]
    pub max_num_queued_reqs: usize,

    /// Tokens in a KV block; on the CPU, a multiple of 16
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = count(1 << 12), help_heading = "Memory")]
    pub block_size: usize,
    /// Blocks in the KV cache, on any device [default: 4 GiB on a CPU; see --gpu-memory-utilization; 4 Mi tokens for --device sim]
    #[arg(long, value_name = "N", value_parser = count(1 << 26), help_heading = "Memory")]
    pub num_gpu_blocks_override: Option<usize>,
    /// How a preempted request gets its KV blocks back
    #[arg(long, value_enum, default_value_t = Preemption::Recompute, help_heading = "Memory")]
    preemption_mode: Preemption,
    /// The host memory for --preemption-mode swap
    #[arg(long, value_name = "GIB", default_value_t = 4.0, value_parser = number_up_to(1e4), help_heading = "Memory")]
    swap_space: f64,
    /// Reuse KV blocks between prompts that share a prefix
    #[arg(long, overrides_with = "no_enable_prefix_caching", help_heading = "Memory")]
    enable_prefix_caching: bool,
    /// Compute every prompt in full (the default)
    #[arg(long, help_heading = "Memory")]
    no_enable_prefix_caching: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Order {
    /// First come, first served
    Fcfs,
    /// The shortest prompt first, within --scheduler-reorder-window
    Reorder,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Preemption {
    /// Its tokens are computed again
    Recompute,
    /// Its blocks are copied to --swap-space and back, or recomputed if that is full
    Swap,
}

/// A device's and its model's defaults for the limits.
pub struct Capacity {
    /// The longest sequence that the model was made for.
    pub context: usize,
    pub batch_tokens: usize,
    /// A step of up to this many tokens spends most of its time reading the weights.
    pub memory_bound_tokens: usize,
    pub cache_tokens: usize,
    pub bytes_per_token: usize,
}

#[derive(Clone, Copy, Serialize)]
pub struct Sizes {
    pub max_model_len: usize,
    #[serde(flatten)]
    pub limits: Limits,
}

impl Batching {
    /// Combines the flags with the device's defaults, and checks that the longest request fits.
    pub fn sizes(&self, max_model_len: Option<usize>, device: &Capacity) -> Result<Sizes> {
        let (block_size, context) = (self.block_size, device.context);
        let default_blocks = device.cache_tokens.max(max_model_len.unwrap_or(1)).div_ceil(block_size);
        let num_blocks = self.num_gpu_blocks_override.unwrap_or(default_blocks);
        let capacity = num_blocks * block_size;
        let longest_prompt = self.max_num_batched_tokens.filter(|_| self.no_enable_chunked_prefill);
        let longest_prompt = longest_prompt.unwrap_or(usize::MAX);
        let max_model_len = max_model_len.unwrap_or(context.min(capacity).min(longest_prompt));
        ensure!(max_model_len <= context, "the model takes at most {context} tokens; lower --max-model-len");
        ensure!(
            max_model_len <= capacity,
            "the KV cache holds only {capacity} tokens; raise --num-gpu-blocks-override, or lower --max-model-len"
        );
        ensure!(
            max_model_len <= longest_prompt,
            "without chunked prefill a prompt must fit in one step; raise --max-num-batched-tokens, or lower \
             --max-model-len"
        );
        let batch_tokens =
            device.batch_tokens.max(if self.no_enable_chunked_prefill { max_model_len } else { 0 });
        let swap_gib = if self.preemption_mode == Preemption::Swap { self.swap_space } else { 0.0 };
        let swap_blocks = swap_gib * f64::from(1 << 30) / device.bytes_per_token as f64 / block_size as f64;
        let limits = Limits {
            max_num_seqs: self.max_num_seqs,
            max_num_batched_tokens: self.max_num_batched_tokens.unwrap_or(batch_tokens),
            block_size,
            num_blocks,
            swap_blocks: (swap_blocks as usize).min(1 << 26),
            max_speculative_tokens: match self.speculative_config {
                Some(lookup) => device.memory_bound_tokens.max(lookup.num_speculative_tokens + 1),
                None => 0,
            },
        };
        Ok(Sizes { max_model_len, limits })
    }

    pub fn policy(&self) -> Policy {
        let window = Duration::from_secs_f64(self.scheduler_reorder_window);
        Policy {
            prefill_first: self.no_enable_chunked_prefill,
            prefix_caching: self.enable_prefix_caching,
            reorder_window: (self.scheduler_policy == Order::Reorder).then_some(window),
            delay_factor: self.scheduler_delay_factor,
            speculation: self.speculative_config,
        }
    }

    /// `None` leaves it to the device.
    pub fn async_output(&self) -> Option<bool> {
        (self.async_output_proc || self.no_async_output_proc).then_some(self.async_output_proc)
    }

    /// The settings that [`Sizes`] does not have, for `/server_info`.
    pub fn info(&self) -> Value {
        json!({
            "enable_chunked_prefill": !self.no_enable_chunked_prefill,
            "scheduler_policy": self.scheduler_policy,
            "scheduler_reorder_window": self.policy().reorder_window.map(|window| window.as_secs_f64()),
            "scheduler_delay_factor": self.scheduler_delay_factor,
            "max_num_queued_reqs": self.max_num_queued_reqs,
            "preemption_mode": self.preemption_mode,
            "enable_prefix_caching": self.enable_prefix_caching,
            "speculative_config": self.speculative_config,
        })
    }
}
