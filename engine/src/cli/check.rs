//! `engine check`: tests the kernels against an f64 reference, or a model against transformers.

use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use gpu::{Compiler, Gpu, Usage};

use super::flags::Check;
use super::hardware::{Device, Hardware};
use crate::backend::Backend;
use crate::backend::conformance::{Effort, check, decode_steps};
use crate::backend::cpu::{Kernel, time_kernels};
use crate::backend::cuda::{self, Cuda, speed};
use crate::model::accuracy::{BEAM_LIMITS, Compare, Mode, Reference};
use crate::model::{Checkpoint, Config, Ranks, Shape};

pub fn run(flags: &Check) -> Result<ExitCode> {
    Ok(if passes(flags)? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn passes(flags: &Check) -> Result<bool> {
    let hardware = &flags.hardware;
    ensure!(hardware.device != Device::Sim, "the simulator computes nothing to check; use --device cpu");
    ensure!(
        hardware.tensor_parallel_size == 1 || flags.reference.is_some(),
        "ranks are checked on a model; give --reference"
    );
    if !flags.compile_for.is_empty() {
        return compile(flags);
    }
    hardware.kernel.map(Kernel::ensure_supported).transpose()?;
    match (hardware.gpus()?, &flags.reference) {
        (Some(gpus), Some(file)) => {
            check_model(flags, file, &gpus[0].properties().name, || hardware.cuda_ranks(&gpus, true))
        }
        (None, Some(file)) => {
            let kernel = hardware.cpu_kernel()?;
            check_model(flags, file, &kernel.to_string(), || kernel.start(hardware.cpu_settings()))
        }
        (Some(gpus), None) => check_gpu(&gpus[0], hardware.cuda_settings(true)),
        (None, None) => check_kernels(hardware),
    }
}

/// Compiles the CUDA kernels, and returns false if any spills registers.
fn compile(flags: &Check) -> Result<bool> {
    let (compiler, dtype, mut passed) = (Compiler::newest()?, flags.hardware.cuda_settings(true).dtype, true);
    writeln!(stdout(), "NVRTC {}, with the attention of Llama 3 8B", compiler.version())?;
    for architecture in &flags.compile_for {
        let sources = cuda::sources(&speed::LLAMA_3_8B.attention(), speed::BLOCK_SIZE, dtype);
        for (name, source) in ["general", "attention"].into_iter().zip(sources) {
            let (cubin, usages) = compiler.inspect(&source, architecture)?;
            for Usage { kernel, registers, spilled_bytes } in usages {
                writeln!(
                    stdout(),
                    "{architecture:7} {kernel:17} {registers:3} registers, {spilled_bytes} bytes spilled"
                )?;
                passed &= spilled_bytes == 0;
            }
            if let Some(folder) = &flags.cubin_dir {
                write(&folder.join(format!("{name}.{architecture}.cubin")), &cubin)?;
            }
        }
    }
    Ok(passed)
}

fn check_gpu(gpu: &Gpu, settings: cuda::Settings) -> Result<bool> {
    let name = &gpu.properties().name;
    let checked = check(&mut Cuda::new(gpu, settings)?, Effort::Full).and_then(|cases| {
        let plain = decode_steps(&mut Cuda::new(
            gpu,
            cuda::Settings { graphs: false, early_starts: false, ..settings },
        )?)?;
        ensure!(
            decode_steps(&mut Cuda::new(gpu, settings)?)? == plain,
            "decode steps: graphs or early starts change the logits"
        );
        Ok(cases)
    });
    match checked {
        Ok(cases) => writeln!(stdout(), "{name}: ok: {cases} cases match the f64 reference")?,
        Err(error) => return Ok(writeln!(stdout(), "{name}: MISMATCH in {error:#}").map(|()| false)?),
    }
    speed::measure(gpu)?.iter().try_for_each(|speed| writeln!(stdout(), "{speed}"))?;
    Ok(true)
}

fn check_kernels(hardware: &Hardware) -> Result<bool> {
    let mut passed = true;
    for kernel in hardware.kernel.as_ref().map_or(&Kernel::ALL[..], std::slice::from_ref) {
        let outcome = kernel
            .is_supported()
            .then(|| check(&mut *kernel.start(hardware.cpu_settings())?[0], Effort::Full));
        passed &= !matches!(outcome, Some(Err(_)));
        match outcome {
            None => writeln!(stdout(), "{kernel:12} not run: this CPU lacks its instructions"),
            Some(Ok(cases)) => writeln!(stdout(), "{kernel:12} ok: {cases} cases match the f64 reference"),
            Some(Err(error)) => writeln!(stdout(), "{kernel:12} MISMATCH in {error:#}"),
        }?;
    }
    if hardware.kernel.is_none() {
        let times = time_kernels(hardware.cpu_settings())?;
        let times: Vec<_> = times.iter().map(|(kernel, time)| format!("{time:.2?} on {kernel}")).collect();
        writeln!(
            stdout(),
            "The same GEMMs take {}. The engine uses {}.",
            times.join(", "),
            hardware.cpu_kernel()?
        )?;
    }
    Ok(passed)
}

fn check_model<B: Backend + ?Sized + 'static>(
    flags: &Check,
    reference: &Path,
    device: &str,
    backends: impl Fn() -> Result<Vec<Box<B>>>,
) -> Result<bool> {
    let repo = hub::Hub::from_env().model(&flags.model)?;
    let shape = Shape::new(&Config::load(&repo)?)?;
    let reference = Reference::read(reference, shape.vocabulary)?;
    let (checkpoint, mut passed) = (Checkpoint::open(&repo)?, true);
    for mode in Mode::ALL {
        let outcome = Compare { shape: &shape, checkpoint: &checkpoint, reference: &reference, mode }
            .run(backends()?)?;
        writeln!(
            stdout(),
            "{device} {:9} {}: {outcome}",
            mode.name(),
            if outcome.passes() { "ok" } else { "MISMATCH" }
        )?;
        passed &= outcome.passes();
    }
    if let Some(path) = &flags.beam_trace {
        let mut model = Ranks::load(backends()?, &shape, &checkpoint, BEAM_LIMITS)?;
        let traces = reference.searches.iter().map(|search| search.run(&mut model, BEAM_LIMITS));
        write(path, &serde_json::to_vec(&traces.collect::<Result<Vec<_>>>()?)?)?;
    }
    Ok(passed)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes)
        .with_context(|| format!("cannot write {}; check that its folder exists", path.display()))
}
