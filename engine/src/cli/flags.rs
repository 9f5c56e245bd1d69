//! The flags of `engine serve` and `engine check`.

use std::path::PathBuf;

use clap::{Arg, Args, ValueEnum};
use serde::Serialize;

use super::hardware::Hardware;
use super::no_effect::NoEffect;
use super::scheduling::Batching;
use super::sim::SimCosts;
use super::values::{count, number_up_to};

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The flags of `engine serve` that `-h` shows. `--help` shows them all.
const COMMON_FLAGS: &str = "model host port api-key device threads quantization tensor-parallel-size max-model-len \
    max-num-seqs max-num-batched-tokens enable-prefix-caching gpu-memory-utilization sim-step-ms sim-token-us";

pub fn with_short_help(flag: Arg) -> Arg {
    let Some(name) = flag.get_long() else { return flag };
    let is_common = COMMON_FLAGS.split_whitespace().any(|common| common == name);
    flag.hide_short_help(!is_common)
}

#[derive(Args)]
pub struct Serve {
    /// A hub name or a folder [default: HuggingFaceTB/SmolLM2-135M-Instruct; none for --device sim]
    #[arg(long, value_name = "NAME|DIR")]
    model: Option<String>,
    /// The same as --model
    #[arg(value_name = "MODEL", conflicts_with = "model")]
    positional_model: Option<String>,
    /// Take the tokenizer and the chat template from here [default: --model]
    #[arg(long, value_name = "NAME|DIR")]
    pub tokenizer: Option<String>,
    /// Keep downloads in this folder [default: Hugging Face's cache]
    #[arg(long, value_name = "DIR")]
    download_dir: Option<PathBuf>,
    /// The name that requests use [default: --model]
    #[arg(long, value_name = "NAME")]
    pub served_model_name: Option<String>,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The port to listen on; 0 takes any free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// Require this bearer token on the /v1 routes
    #[arg(long, value_name = "KEY")]
    pub api_key: Option<String>,
    #[command(flatten)]
    pub hardware: Hardware,
    /// Where the weights come from
    #[arg(long, value_enum, default_value_t = LoadFormat::Auto)]
    pub load_format: LoadFormat,
    /// The most tokens in a prompt and its reply [default: the model's, or what the KV cache holds]
    #[arg(long, value_name = "N", value_parser = count(1 << 24))]
    pub max_model_len: Option<usize>,
    /// Exit as soon as stdin closes
    #[arg(long)]
    pub exit_with_parent: bool,
    /// After SIGTERM, how long requests in flight get to finish
    #[arg(long, value_name = "S", default_value_t = 300.0, value_parser = number_up_to(1e6))]
    pub shutdown_timeout: f64,
    /// How long one step may take before /health fails
    #[arg(long, value_name = "S", default_value_t = 120.0, value_parser = number_up_to(1e6))]
    pub step_timeout: f64,
    /// Seed the sampling of requests that have no seed of their own, in the order of their arrival
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Serve /start_profile and /stop_profile: {"profiler": "torch", "torch_profiler_dir": "DIR"}. Or set VLLM_TORCH_PROFILER_DIR
    #[arg(long, value_name = "JSON", value_parser = trace_folder)]
    profiler_config: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Batching")]
    pub batching: Batching,
    #[command(flatten, next_help_heading = "GPU")]
    pub gpu: GpuUse,
    #[command(flatten, next_help_heading = "Simulation (--device sim)")]
    pub sim: SimCosts,
    #[command(flatten, next_help_heading = "vLLM's flags that have no effect here")]
    _no_effect: NoEffect,
}

impl Serve {
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref().or(self.positional_model.as_deref())
    }

    pub fn hub(&self) -> hub::Hub {
        let hub = hub::Hub::from_env();
        hub::Hub { cache: self.download_dir.clone().unwrap_or(hub.cache), ..hub }
    }

    /// Where the profiler writes its traces, if it is on.
    pub fn trace_folder(&self) -> Option<PathBuf> {
        let variable = std::env::var_os("VLLM_TORCH_PROFILER_DIR").filter(|folder| !folder.is_empty());
        self.profiler_config.clone().or(variable.map(PathBuf::from))
    }
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub hardware: Hardware,
    /// Compare a model's logits with this file from scripts/reference_logits.py
    #[arg(long, value_name = "FILE")]
    pub reference: Option<PathBuf>,
    /// The model that the reference file was made from
    #[arg(long, value_name = "NAME|DIR", default_value = DEFAULT_MODEL, requires = "reference")]
    pub model: String,
    /// Also run the reference's beam searches, and write what they saw to this file
    #[arg(long, value_name = "FILE", requires = "reference")]
    pub beam_trace: Option<PathBuf>,
    /// Only compile the CUDA kernels for these, such as sm_80,sm_90, which needs NVRTC and no GPU
    #[arg(long, value_name = "ARCH,...", value_delimiter = ',', conflicts_with = "reference")]
    pub compile_for: Vec<String>,
    /// Save the compiled kernels in this folder
    #[arg(long, value_name = "DIR", requires = "compile_for")]
    pub cubin_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct GpuUse {
    /// The share of the GPU's memory to use; the KV cache gets what the model and one step leave of it
    #[arg(long, value_name = "SHARE", default_value_t = 0.9, value_parser = number_up_to(1.0))]
    pub gpu_memory_utilization: f64,
    /// Launch each kernel by itself, instead of decoding with CUDA graphs
    #[arg(long)]
    pub enforce_eager: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LoadFormat {
    /// The model's safetensors files
    Auto,
    /// Random numbers, so that only config.json is needed; the replies mean nothing
    Dummy,
}

/// The other keys of vLLM's profiler choose what PyTorch records, which changes no reply.
fn trace_folder(text: &str) -> Result<PathBuf, &'static str> {
    let config: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let folder = config["torch_profiler_dir"]
        .as_str()
        .filter(|folder| !folder.is_empty() && config["profiler"] == "torch");
    folder.map(PathBuf::from).ok_or(r#"write it as {"profiler": "torch", "torch_profiler_dir": "DIR"}"#)
}
