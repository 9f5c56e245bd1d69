//! Finds cuBLAS, NVRTC and NCCL, in a toolkit or in a Python environment.
//!
//! cudarc's own loader takes the first file of a fitting name. It looks in no Python environment, and
//! would take a CUDA 13 library that an older driver cannot run.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};

/// The major versions of CUDA that we can use, the best first.
const VERSIONS: [i32; 2] = [13, 12];

pub struct LibrarySpec {
    /// Its file is `lib{name}.so.{version}`.
    pub name: &'static str,
    /// The version in that name, if it is not CUDA's. The package's name then ends in CUDA's.
    pub own_version: Option<i32>,
    /// The start of the name of another library that this one loads.
    pub companion: Option<&'static str>,
    /// The PyPI package that has it.
    pub package: &'static str,
}

/// A library that is never unloaded, so its functions stay valid.
pub struct Library(&'static libloading::Library);

impl LibrarySpec {
    /// The newest version that a driver for CUDA `newest` can run.
    pub fn load(&self, newest: i32) -> Result<Library> {
        let mut failures = String::new();
        for version in VERSIONS.into_iter().filter(|&version| version <= newest) {
            let file = format!("lib{}.so.{}", self.name, self.own_version.unwrap_or(version));
            if let Ok(library) = open(Path::new(&file)) {
                return Ok(library);
            }
            for folder in FOLDERS.iter().filter(|folder| folder.join(&file).exists()) {
                // The system's loader will not look in this folder, but it finds what is loaded already.
                let is_companion = |path: &PathBuf| {
                    path.file_name()
                        .zip(self.companion)
                        .is_some_and(|(name, start)| name.to_string_lossy().starts_with(start))
                };
                entries(folder).filter(is_companion).for_each(|companion| drop(open(&companion)));
                match open(&folder.join(&file)) {
                    Ok(library) => return Ok(library),
                    Err(error) => failures += &format!(" ({error:#})"),
                }
            }
        }
        let Self { name, package, .. } = self;
        let package = match newest == 12 || self.own_version.is_some() {
            true => format!("{package}-cu{}", newest.min(VERSIONS[0])),
            false => format!("'{package}==13.*'"),
        };
        bail!(
            "found no lib{name} for this driver{failures}; run `pip install {package}`, or add its folder to \
             LD_LIBRARY_PATH"
        )
    }
}

impl Library {
    /// # Safety
    /// `F` must be the type of the function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller guarantees the type.
        let function = unsafe { self.0.get::<F>(name) };
        Ok(*function.with_context(|| format!("a CUDA library lacks {name}; install it again"))?)
    }
}

/// Declares a struct of a library's functions, which all return `$status`.
macro_rules! functions {
    ($api:ident -> $status:ty { $($name:ident($($argument:ty),*);)* }) => {
        #[allow(non_snake_case, reason = "NVIDIA's names")]
        struct $api {
            $($name: unsafe extern "C" fn($($argument),*) -> $status,)*
        }

        impl $api {
            fn new(library: &$crate::library::Library) -> anyhow::Result<Self> {
                // SAFETY: the types are those of NVIDIA's headers, the same in CUDA 12 and 13.
                unsafe { Ok(Self { $($name: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}
pub(crate) use functions;

fn open(path: &Path) -> Result<Library> {
    // SAFETY: NVIDIA's libraries ask nothing of a process that loads them.
    let library = unsafe { libloading::Library::new(path) }?;
    Ok(Library(Box::leak(Box::new(library))))
}

/// Where to look after the system's own folders.
static FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let ours = env::current_exe().ok().map(|exe| exe.with_file_name("python3"));
    let pythons = [ours, variable("VIRTUAL_ENV").map(|env| env.join("bin/python3")), Some("python3".into())];
    let wheels =
        pythons.into_iter().flatten().flat_map(import_folders).flat_map(|at| entries(&at.join("nvidia")));
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let roots = wheels.chain(toolkits).chain(["/usr/local/cuda".into()]);
    roots.flat_map(|root| [root.join("lib"), root.join("lib64")]).collect()
});

/// Only Python knows where its packages are, among all the ways of installing it.
fn import_folders(python: PathBuf) -> Vec<PathBuf> {
    let asked = Command::new(python).args(["-c", "import sys; print(*sys.path, sep=':', end='')"]).output();
    let paths =
        OsString::from(asked.ok().and_then(|said| String::from_utf8(said.stdout).ok()).unwrap_or_default());
    env::split_paths(&paths).filter(|path| path.is_absolute()).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_names_the_package_that_fits_the_driver() {
        let spec =
            LibrarySpec { name: "absent", own_version: None, companion: None, package: "nvidia-absent" };
        for (driver, command) in
            [(12, "`pip install nvidia-absent-cu12`"), (13, "`pip install 'nvidia-absent==13.*'`")]
        {
            let error = spec.load(driver).err().unwrap().to_string();
            assert!(error.contains(command), "{error}");
        }
    }
}
