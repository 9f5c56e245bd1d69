//! A server's packages: Python's, and the shared libraries that it has loaded.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use formats::pattern;
use serde::de::DeserializeOwned;

use super::launch::Launch;
use super::procfs::Pid;

const SCRIPT: &str = include_str!("packages.py");

impl Launch {
    /// The version of each package that this Python server can import.
    pub fn python_packages(&self) -> Result<BTreeMap<String, String>> {
        self.run_script(&[])
    }

    /// Makes `folder/NAME` for each of the packages in `names`, which puts this server's version of it into any
    /// Python that has that folder on its path. Returns the names for which that worked.
    pub fn link_packages(&self, names: &[&str], folder: &Path) -> Result<Vec<String>> {
        self.run_script(&[&[&*folder.to_string_lossy()], names].concat())
    }

    fn run_script<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        let mut python = Command::new(self.program.first().context("the server has no command line")?);
        python.args(["-B", "-c", SCRIPT]).args(arguments).env_clear().envs(&self.variables);
        let output = python.current_dir(&self.folder).stdin(Stdio::null()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", said.lines().last().unwrap_or("Python failed"));
        // A site's own start-up code may print first.
        Ok(serde_json::from_str(String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default())?)
    }
}

/// Each library's version, as far as its file's name has one, and its size, which tells most other builds apart.
pub fn libraries(pids: &[Pid]) -> BTreeMap<String, String> {
    let library = |path: std::path::PathBuf| {
        let is_of_python = pattern!("/(site-packages|dist-packages|lib-dynload)/").is_match(path.to_str()?);
        let parts = pattern!(r"^(.+?\.so)(?:\.(\d[\d.]*))?$").captures(path.file_name()?.to_str()?)?;
        let version = parts.get(2).map_or(String::new(), |version| format!("v{}, ", version.as_str()));
        let bytes = path.metadata().ok()?.len();
        (!is_of_python).then(|| (parts[1].to_owned(), format!("{version}{bytes} bytes")))
    };
    pids.iter().flat_map(|pid| pid.mapped_files()).filter_map(library).collect()
}
