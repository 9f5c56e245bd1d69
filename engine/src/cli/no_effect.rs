//! vLLM's flags that ask for what this engine does anyway. Any value that would change a result is refused.

use clap::Args;

#[derive(Args)]
pub struct NoEffect {
    /// This engine runs no code from a model, and refuses an architecture that it lacks
    #[arg(long)]
    trust_remote_code: bool,
    /// No request is logged
    #[arg(long, aliases = ["no-enable-log-requests", "disable-uvicorn-access-log"])]
    disable_log_requests: bool,
    /// No statistics are logged; /metrics has them
    #[arg(long)]
    disable_log_stats: bool,
    /// No prompt is logged
    #[arg(long, value_name = "N")]
    max_log_len: Option<usize>,
    /// Ranks are threads of one process
    #[arg(long, value_parser = ["mp", "ray", "uni"])]
    distributed_executor_backend: Option<String>,
    /// Between GPUs, every all-reduce is NCCL's
    #[arg(long)]
    disable_custom_all_reduce: bool,
    /// There is one stage
    #[arg(long, value_parser = ["1"])]
    pipeline_parallel_size: Option<String>,
    /// The KV cache is in float16
    #[arg(long, value_parser = ["auto", "float16"])]
    kv_cache_dtype: Option<String>,
    /// A model's own sampling defaults are never applied
    #[arg(long, value_parser = ["vllm"])]
    generation_config: Option<String>,
}
