//! Compiles CUDA C++ with NVRTC, which needs neither a GPU nor a toolkit.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use anyhow::{Context, Result, ensure};
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

use crate::cache;
use crate::library::{LibrarySpec, functions};

const NVRTC: LibrarySpec = LibrarySpec {
    name: "nvrtc",
    own_version: None,
    companion: Some("libnvrtc-builtins.so"),
    package: "nvidia-cuda-nvrtc",
};

// A status is a plain integer, since a newer library may give one that cudarc's enum lacks.
functions!(Api -> c_int {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut c_char);
    nvrtcDestroyProgram(*mut nvrtcProgram);
});

/// The NVRTC compiler.
pub struct Compiler {
    api: Api,
    version: String,
    /// Compute capabilities, as 90 for 9.0.
    known: Vec<c_int>,
}

/// The registers that one compiled kernel uses.
#[derive(Debug, PartialEq)]
pub struct Usage {
    /// The kernel's name.
    pub kernel: String,
    /// Registers for each thread.
    pub registers: u32,
    /// Bytes of register spills.
    pub spilled_bytes: u32,
}

impl Compiler {
    /// The newest NVRTC, for use without a GPU.
    pub fn newest() -> Result<Self> {
        Self::for_driver(i32::MAX)
    }

    pub(crate) fn for_driver(cuda_major: i32) -> Result<Self> {
        let api = Api::new(&NVRTC.load(cuda_major)?)?;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each pointer is to as many integers as the call writes.
        let known = unsafe {
            check((api.nvrtcVersion)(&mut major, &mut minor))?;
            check((api.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut known = vec![0; count as usize];
            check((api.nvrtcGetSupportedArchs)(known.as_mut_ptr()))?;
            known
        };
        Ok(Self { api, version: format!("{major}.{minor}"), known })
    }

    /// Such as "13.0".
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Compiles `source` for an `architecture` such as "sm_90", and returns the cubin and what each kernel takes.
    pub fn inspect(&self, source: &str, architecture: &str) -> Result<(Vec<u8>, Vec<Usage>)> {
        let (cubin, log) = self.compile(source, architecture, &["--ptxas-options=-v"])?;
        Ok((cubin, usage(&log).with_context(|| format!("NVRTC did not say what the kernels take:\n{log}"))?))
    }

    /// An image that a device of this `capability` can load, from the cache if it is there.
    pub(crate) fn image(&self, source: &str, capability: i32) -> Result<Vec<u8>> {
        // For a GPU that is newer than this NVRTC, the driver finishes the job from PTX.
        let nearest =
            self.known.iter().copied().filter(|&known| known <= capability).max().unwrap_or(capability);
        let architecture = format!("{}_{nearest}", if nearest == capability { "sm" } else { "compute" });
        let key = [self.version.as_str(), &architecture, source];
        cache::get_or_make(&key, || Ok(self.compile(source, &architecture, &[])?.0))
    }

    /// The image, and the log.
    fn compile(&self, source: &str, architecture: &str, more: &[&str]) -> Result<(Vec<u8>, String)> {
        let (api, target) = (&self.api, format!("--gpu-architecture={architecture}"));
        let options = [&[&target, "--std=c++17"], more].concat();
        let options = options.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (source, mut program, none) = (CString::new(source)?, ptr::null_mut(), ptr::null());
        // SAFETY: the strings outlive the program, and each output gets the size that NVRTC asks for.
        let (status, log, image) = unsafe {
            check((api.nvrtcCreateProgram)(
                &mut program,
                source.as_ptr(),
                c"kernels.cu".as_ptr(),
                0,
                none,
                none,
            ))?;
            let output = |size_of: unsafe extern "C" fn(_, _) -> _, get: unsafe extern "C" fn(_, _) -> _| {
                let mut size = 0;
                check(size_of(program, &raw mut size))?;
                let mut bytes = vec![0_u8; size];
                check(get(program, bytes.as_mut_ptr().cast::<c_char>())).map(|()| bytes)
            };
            let status = (api.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let log = output(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
            let image = if architecture.starts_with("compute") {
                output(api.nvrtcGetPTXSize, api.nvrtcGetPTX)
            } else {
                output(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
            };
            (api.nvrtcDestroyProgram)(&mut program);
            (status, log, image)
        };
        let log = String::from_utf8_lossy(&log?).trim_end_matches(['\0', '\n']).to_owned();
        check(status).with_context(|| format!("cannot compile the kernels for {architecture}: {log}"))?;
        Ok((image?, log))
    }
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS as c_int, "NVRTC failed with status {status}");
    Ok(())
}

fn usage(log: &str) -> Option<Vec<Usage>> {
    let kernel = |report: &str| {
        let before = |unit| report.split_once(unit)?.0.split_whitespace().last()?.parse().ok();
        let kernel = report.split_once('\'')?.0.into();
        Some(Usage {
            kernel,
            registers: before(" registers")?,
            spilled_bytes: before(" bytes spill stores")?,
        })
    };
    let kernels: Vec<_> =
        log.split("Compiling entry function '").skip(1).map(kernel).collect::<Option<_>>()?;
    (!kernels.is_empty()).then_some(kernels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_and_spills_are_read_from_the_assemblers_report() {
        let log = "ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'norm' for 'sm_90'
ptxas info    : Function properties for norm
ptxas         .     24 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 255 registers, used 1 barriers, 128 bytes smem";
        assert_eq!(
            usage(log),
            Some(vec![Usage { kernel: "norm".into(), registers: 255, spilled_bytes: 16 }])
        );
        assert_eq!(usage("ptxas info    : 0 bytes gmem"), None);
    }
}
