//! The flags of `engine serve` and `engine check`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::builder::{PossibleValue, RangedU64ValueParser};
use clap::{Args, ValueEnum};
use formats::tell;
use gpu::Gpu;
use serde::Serialize;

use super::scheduling::Batching;
use crate::backend::cpu::Kernel;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Args)]
pub struct Serve {
    /// A hub name or a folder [default: HuggingFaceTB/SmolLM2-135M-Instruct; none for --device sim]
    #[arg(long, value_name = "NAME|DIR")]
    pub model: Option<String>,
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
    /// The type that weights are held in; f16 and f32 checkpoints are rounded to it
    #[arg(long, default_value = "auto", value_parser = ["auto", "bfloat16"])]
    dtype: String,
    /// Where the weights come from
    #[arg(long, value_enum, default_value_t = LoadFormat::Auto)]
    pub load_format: LoadFormat,
    /// How many devices share the model; only 1 is supported
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = one_device)]
    tensor_parallel_size: usize,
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
}

impl Serve {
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
    /// Only compile the CUDA kernels for these, such as sm_80,sm_90, which needs NVRTC and no GPU
    #[arg(long, value_name = "ARCH,...", value_delimiter = ',', conflicts_with = "reference")]
    pub compile_for: Vec<String>,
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

#[derive(Args)]
pub struct Hardware {
    /// What computes the model
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    pub device: Device,
    /// Compute threads on the CPU [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count(1024))]
    threads: Option<usize>,
    /// The CPU's instruction set [default: the first of these that it has]
    #[arg(long, value_enum, env = "SERVEMARK_KERNEL")]
    pub kernel: Option<Kernel>,
}

impl Hardware {
    /// The GPU, if it is what will compute.
    pub fn gpu(&self) -> anyhow::Result<Option<Gpu>> {
        match self.device {
            Device::Cuda => Gpu::open().map(Some).map_err(|error| anyhow!("{error:#}; or use --device cpu")),
            Device::Auto => Ok(Gpu::open().inspect_err(|why| tell!("Using the CPU, since {why:#}")).ok()),
            Device::Cpu | Device::Sim => Ok(None),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }
}

impl ValueEnum for Kernel {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = self.name_and_help();
        Some(PossibleValue::new(name).help(help))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Device {
    /// An NVIDIA GPU if one can be used, else the CPU
    Auto,
    /// The CPU
    Cpu,
    /// The first visible NVIDIA GPU
    Cuda,
    /// Nothing: each step sleeps for a stated cost
    Sim,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LoadFormat {
    /// The model's safetensors files
    Auto,
    /// Random numbers, so that only config.json is needed; the replies mean nothing
    Dummy,
}

#[derive(Args, Serialize)]
#[group(requires = "device")]
pub struct SimCosts {
    /// What every step takes
    #[arg(long, value_name = "MS", default_value_t = 10.0, value_parser = number_up_to(1e7))]
    pub sim_step_ms: f64,
    /// What each token in a step adds to it
    #[arg(long, value_name = "US", default_value_t = 50.0, value_parser = number_up_to(1e7))]
    pub sim_token_us: f64,
    /// How long each new request waits before it can be scheduled; it holds up no other
    #[arg(long, value_name = "MS", default_value_t = 0.0, value_parser = number_up_to(1e7))]
    pub sim_request_ms: f64,
    /// Output processing for each token: added to its step, or with --async-output-proc spent during the next
    #[arg(long, value_name = "US", default_value_t = 0.0, value_parser = number_up_to(1e7))]
    pub sim_output_us: f64,
    /// What each KV block that a step copies or swaps adds to it
    #[arg(long, value_name = "US", default_value_t = 0.0, value_parser = number_up_to(1e7))]
    pub sim_block_us: f64,
    /// Scale all costs by one random factor within this many percent of 1, drawn at the start
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = number_up_to(100.0))]
    pub sim_jitter: f64,
}

pub fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

pub fn number_up_to(most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| format!("expected a number from 0 to {most}"))
    }
}

/// The other keys of vLLM's profiler choose what PyTorch records, which changes no reply.
fn trace_folder(text: &str) -> Result<PathBuf, &'static str> {
    let config: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let folder = config["torch_profiler_dir"]
        .as_str()
        .filter(|folder| !folder.is_empty() && config["profiler"] == "torch");
    folder.map(PathBuf::from).ok_or(r#"write it as {"profiler": "torch", "torch_profiler_dir": "DIR"}"#)
}

fn one_device(text: &str) -> Result<usize, &'static str> {
    let refusal = "this engine runs a model on one device; leave the flag out, or try --device sim";
    text.parse().ok().filter(|&size| size == 1).ok_or(refusal)
}
