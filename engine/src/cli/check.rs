//! `engine check`: tests the kernels against an f64 reference, or a model against transformers.

use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use gpu::{Compiler, Gpu, Usage};

use super::flags::{Check, Device, Hardware};
use crate::backend::conformance::{Effort, check};
use crate::backend::cpu::Kernel;
use crate::backend::cuda::{self, Cuda, speed};
use crate::model::accuracy::{Compare, Reference};
use crate::model::{Checkpoint, Config, Shape};

pub fn run(flags: &Check) -> Result<ExitCode> {
    Ok(if passes(flags)? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn passes(flags: &Check) -> Result<bool> {
    ensure!(
        flags.hardware.device != Device::Sim,
        "the simulator computes nothing to check; use --device cpu"
    );
    if !flags.compile_for.is_empty() {
        return compile(&flags.compile_for);
    }
    flags.hardware.kernel.map(Kernel::ensure_supported).transpose()?;
    match (flags.hardware.gpu()?, &flags.reference) {
        (gpu, Some(reference)) => check_model(&flags.hardware, gpu, &flags.model, reference),
        (Some(gpu), None) => check_gpu(&gpu),
        (None, None) => check_kernels(&flags.hardware),
    }
}

/// Compiles the CUDA kernels, and returns false if any spills registers.
fn compile(architectures: &[String]) -> Result<bool> {
    let (compiler, mut passed) = (Compiler::newest()?, true);
    writeln!(stdout(), "NVRTC {}, with the attention of Llama 3 8B", compiler.version())?;
    for architecture in architectures {
        for source in cuda::sources(&speed::LLAMA_3_8B.attention(), speed::BLOCK_SIZE) {
            for Usage { kernel, registers, spilled_bytes } in compiler.usage(&source, architecture)? {
                writeln!(
                    stdout(),
                    "{architecture:7} {kernel:17} {registers:3} registers, {spilled_bytes} bytes spilled"
                )?;
                passed &= spilled_bytes == 0;
            }
        }
    }
    Ok(passed)
}

fn check_gpu(gpu: &Gpu) -> Result<bool> {
    let name = &gpu.properties().name;
    match check(&mut Cuda::new(gpu, true)?, Effort::Full) {
        Ok(cases) => writeln!(stdout(), "{name}: ok: {cases} cases match the f64 reference")?,
        Err(error) => return Ok(writeln!(stdout(), "{name}: MISMATCH in {error:#}").map(|()| false)?),
    }
    speed::measure(gpu)?.iter().try_for_each(|speed| writeln!(stdout(), "{speed}"))?;
    Ok(true)
}

fn check_kernels(hardware: &Hardware) -> Result<bool> {
    let mut passed = true;
    for kernel in hardware.kernel.as_ref().map_or(&Kernel::ALL[..], std::slice::from_ref) {
        let outcome =
            kernel.is_supported().then(|| check(&mut *kernel.start(hardware.threads())?, Effort::Full));
        passed &= !matches!(outcome, Some(Err(_)));
        match outcome {
            None => writeln!(stdout(), "{kernel:12} not run: this CPU lacks its instructions"),
            Some(Ok(cases)) => writeln!(stdout(), "{kernel:12} ok: {cases} cases match the f64 reference"),
            Some(Err(error)) => writeln!(stdout(), "{kernel:12} MISMATCH in {error:#}"),
        }?;
    }
    Ok(passed)
}

fn check_model(hardware: &Hardware, gpu: Option<Gpu>, model: &str, reference: &Path) -> Result<bool> {
    let repo = hub::Hub::from_env().model(model)?;
    let shape = Shape::new(&Config::load(&repo)?)?;
    let reference = Reference::read(reference, shape.vocabulary)?;
    let checkpoint = Checkpoint::open(&repo)?;
    let kernel = hardware.kernel.unwrap_or_else(Kernel::best);
    let mut passed = true;
    for (mode, limits) in reference.modes() {
        let compare = Compare { shape: &shape, checkpoint: &checkpoint, reference: &reference, limits };
        let (device, outcome) = match &gpu {
            Some(gpu) => (gpu.properties().name.clone(), compare.run(Box::new(Cuda::new(gpu, true)?))?),
            None => (kernel.to_string(), compare.run(kernel.start(hardware.threads())?)?),
        };
        let ok = outcome.passes(mode);
        writeln!(stdout(), "{device} {:9} {}: {outcome}", mode.name(), if ok { "ok" } else { "MISMATCH" })?;
        passed &= ok;
    }
    Ok(passed)
}
