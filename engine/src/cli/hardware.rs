//! The flags that say what computes a model, and the back ends that they give.

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use formats::tell;
use gpu::{Element, Gpu};

use super::values::count;
use crate::backend::cpu::{self, Kernel};
use crate::backend::cuda::{self, Cuda};

#[derive(Args)]
pub struct Hardware {
    /// What computes the model
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    pub device: Device,
    /// Compute threads on the CPU [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count(1024))]
    threads: Option<usize>,
    /// The CPU's instruction set [default: the fastest, which the first start measures]
    #[arg(long, value_enum, env = "SERVEMARK_KERNEL")]
    pub kernel: Option<Kernel>,
    /// The type that weights are held in; a checkpoint in another is rounded to it
    #[arg(long, value_enum, default_value_t = Dtype::Auto)]
    dtype: Dtype,
    /// Quantise the weights as they load, which is faster and changes replies
    #[arg(long, short, value_enum)]
    pub quantization: Option<Quantization>,
    /// How many ranks share the model: GPUs, or groups of threads on the CPU. Also -tp
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(256))]
    pub tensor_parallel_size: usize,
}

impl Hardware {
    /// The GPUs, if they are what will compute: one for each rank, or one that all ranks share.
    pub fn gpus(&self) -> Result<Option<Vec<Gpu>>> {
        ensure!(
            self.quantization != Some(Quantization::Fp8),
            "--quantization fp8 is not implemented; leave it out, or use int8 on the CPU"
        );
        let first = match self.device {
            Device::Cuda => Some(Gpu::open().map_err(|error| anyhow!("{error:#}; or use --device cpu"))?),
            Device::Auto => Gpu::open().inspect_err(|why| tell!("Using the CPU, since {why:#}")).ok(),
            Device::Cpu | Device::Sim => None,
        };
        let on_cpu = first.is_none() && self.device != Device::Sim;
        ensure!(
            on_cpu || self.quantization.is_none(),
            "only the CPU has --quantization int8; use --device cpu"
        );
        let (Some(first), ranks) = (first, self.tensor_parallel_size) else { return Ok(None) };
        Ok(Some(match first.visible()? {
            _ if ranks == 1 => vec![first],
            1 => {
                tell!(
                    "warning: all {ranks} ranks share the one visible GPU, so their speed says nothing of {ranks} GPUs"
                );
                vec![first]
            }
            visible if visible < ranks => bail!(
                "{ranks} ranks need {ranks} GPUs, and {visible} are visible; lower --tensor-parallel-size"
            ),
            _ => cuda::connect(&first, ranks)?,
        }))
    }

    pub fn dtype_name(&self) -> &'static str {
        if self.dtype == Dtype::Float16 { "float16" } else { "bfloat16" }
    }

    pub fn cuda_settings(&self, graphs: bool) -> cuda::Settings {
        let dtype = if self.dtype == Dtype::Float16 { Element::F16 } else { Element::Bf16 };
        cuda::Settings { dtype, graphs, early_starts: true }
    }

    #[allow(clippy::vec_box, reason = "a model takes boxes, since the CPU's back end is a trait object")]
    pub fn cuda_ranks(&self, gpus: &[Gpu], graphs: bool) -> Result<Vec<Box<Cuda>>> {
        Ok(Cuda::ranks(gpus, self.tensor_parallel_size, self.cuda_settings(graphs))?
            .into_iter()
            .map(Box::new)
            .collect())
    }

    pub fn cpu_kernel(&self) -> Result<Kernel> {
        match self.kernel {
            Some(kernel) => Ok(kernel),
            None => Kernel::fastest(self.cpu_settings()),
        }
    }

    pub fn cpu_settings(&self) -> cpu::Settings {
        let dtype = match (self.quantization, self.dtype) {
            (Some(_), _) => cpu::Dtype::Int8,
            (None, Dtype::Float16) => cpu::Dtype::F16,
            (None, _) => cpu::Dtype::Bf16,
        };
        let threads =
            self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        cpu::Settings { dtype, ranks: self.tensor_parallel_size, threads }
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
    /// The first visible NVIDIA GPUs
    Cuda,
    /// Nothing: each step sleeps for a stated cost
    Sim,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Dtype {
    /// The same as bfloat16, whatever the checkpoint has
    Auto,
    Bfloat16,
    #[value(alias = "half")]
    Float16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Quantization {
    /// On the CPU: 8-bit weights, with a scale for each 64
    Int8,
    #[value(hide = true)]
    Fp8,
}
