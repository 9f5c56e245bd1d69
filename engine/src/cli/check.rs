//! `engine check`: are this machine's kernels right, and is a model?

use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::device::NO_CUDA;
use super::flags::{Check, Device, Hardware};
use crate::backend::conformance::Effort;
use crate::backend::cpu::Kernel;
use crate::model::accuracy::{Compare, Reference};
use crate::model::{Checkpoint, Config, Shape};

pub fn run(flags: &Check) -> Result<ExitCode> {
    match flags.hardware.device {
        Device::Auto | Device::Cpu => {}
        Device::Cuda => bail!(NO_CUDA),
        Device::Sim => bail!("the simulator computes nothing to check; use --device cpu"),
    }
    flags.hardware.kernel.map(Kernel::ensure_supported).transpose()?;
    let passed = match &flags.reference {
        None => check_kernels(&flags.hardware)?,
        Some(reference) => check_model(&flags.hardware, &flags.model, reference)?,
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_kernels(hardware: &Hardware) -> Result<bool> {
    let mut passed = true;
    for kernel in hardware.kernel.as_ref().map_or(Kernel::value_variants(), std::slice::from_ref) {
        let outcome = kernel.is_supported().then(|| kernel.start(hardware.threads(), Effort::Full));
        passed &= !matches!(outcome, Some(Err(_)));
        match outcome {
            None => writeln!(stdout(), "{kernel:12} not run: this CPU lacks its instructions"),
            Some(Ok(cases)) => writeln!(stdout(), "{kernel:12} ok: {cases} cases match the f64 reference"),
            Some(Err(error)) => writeln!(stdout(), "{kernel:12} MISMATCH in {error:#}"),
        }?;
    }
    Ok(passed)
}

fn check_model(hardware: &Hardware, model: &str, reference: &Path) -> Result<bool> {
    let repo = hub::Hub::from_env().model(model)?;
    let shape = Shape::new(&Config::load(&repo)?)?;
    let reference = Reference::read(reference, shape.vocabulary)?;
    let checkpoint = Checkpoint::open(&repo)?;
    let kernel = hardware.kernel.unwrap_or_else(Kernel::best);
    let mut passed = true;
    for (mode, limits) in reference.modes() {
        let compare = Compare { shape: &shape, checkpoint: &checkpoint, reference: &reference, limits };
        let outcome = kernel.start(hardware.threads(), compare)?;
        let ok = outcome.passes(mode);
        writeln!(stdout(), "{kernel} {:9} {}: {outcome}", mode.name(), if ok { "ok" } else { "MISMATCH" })?;
        passed &= ok;
    }
    Ok(passed)
}
