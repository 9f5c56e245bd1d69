//! A server's packages: Python's, and the shared libraries that it has loaded.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use formats::pattern;
use serde::de::DeserializeOwned;

use super::docker::{Container, Overrides, docker};
use super::launch::{Launch, Origin};
use super::procfs::Pid;

const SCRIPT: &str = include_str!("packages.py");
const FOLDER_IN_CONTAINER: &str = "/tmp/servemark-packages";

impl Launch {
    /// The version of each package that this Python server can import.
    pub fn python_packages(&self) -> Result<BTreeMap<String, String>> {
        self.run_script(&[])
    }

    /// Makes `folder/NAME` for each of the packages in `names`, which puts this server's version of it into any
    /// Python that has that folder on its path. Returns the names for which that worked.
    pub fn link_packages(&self, names: &[&str], folder: &Path) -> Result<Vec<String>> {
        let Some(origin) = &self.origin else {
            return self.run_script(&[&["link", &*folder.to_string_lossy()], names].concat());
        };
        let container = self.run_in_container(origin, &[&["copy", FOLDER_IN_CONTAINER], names].concat())?;
        let copied: Vec<String> = last_line(&container.log())?;
        for name in &copied {
            let source = format!("{}:{FOLDER_IN_CONTAINER}/{name}", container.name);
            docker(&["cp", &source, &folder.join(name).to_string_lossy()])?;
        }
        Ok(copied)
    }

    /// The same as [`Self::python_packages`], for the server that runs in `container`.
    pub(super) fn python_packages_in(&self, container: &Container) -> Result<BTreeMap<String, String>> {
        // An entry point may have chosen an environment, which a new process in the container does not inherit.
        let mut options = vec![format!("--workdir={}", self.folder.display())];
        for name in ["PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH"] {
            options.extend(self.variables.get(name).map(|value| format!("--env={name}={value}")));
        }
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        last_line(&container.exec(&options, &[&self.program[0], "-B", "-c", SCRIPT])?)
    }

    fn run_in_container(&self, origin: &Origin, arguments: &[&str]) -> Result<Container> {
        let python = self.program.first().context("the server has no command line")?;
        let command = [&[python.as_str(), "-B", "-c", SCRIPT], arguments].concat();
        let command = Some(command.into_iter().map(String::from).collect());
        let overrides = Overrides { command, ..self.overrides(origin) };
        Container::run(&origin.image, &overrides, origin.image.patience.startup_timeout)
    }

    fn run_script<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        if let Some(origin) = &self.origin {
            return last_line(&self.run_in_container(origin, arguments)?.log());
        }
        let mut python = Command::new(self.program.first().context("the server has no command line")?);
        python.args(["-B", "-c", SCRIPT]).args(arguments).env_clear().envs(&self.variables);
        let output = python.current_dir(&self.folder).stdin(Stdio::null()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", said.lines().last().unwrap_or("Python failed"));
        last_line(&output.stdout)
    }
}

/// Reads the script's answer. A site's own start-up code may print first, and a container's log holds warnings too.
fn last_line<T: DeserializeOwned>(output: &[u8]) -> Result<T> {
    let output = String::from_utf8_lossy(output);
    let answer = output.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    answer.with_context(|| output.lines().last().unwrap_or("Python printed nothing").to_owned())
}

/// The shared libraries that these processes have loaded.
pub fn libraries(pids: &[Pid]) -> BTreeMap<String, String> {
    let paths = pids.iter().flat_map(|pid| pid.mapped_files());
    paths.filter_map(|path| library(&path, path.metadata().ok()?.len())).collect()
}

/// A library's name, with its version as far as its file's name has one, and its size, which tells most other builds apart.
pub fn library(path: &Path, bytes: u64) -> Option<(String, String)> {
    let is_of_python = pattern!("/(site-packages|dist-packages|lib-dynload)/").is_match(path.to_str()?);
    let parts = pattern!(r"^(.+?\.so)(?:\.(\d[\d.]*))?$").captures(path.file_name()?.to_str()?)?;
    let version = parts.get(2).map_or(String::new(), |version| format!("v{}, ", version.as_str()));
    (!is_of_python).then(|| (parts[1].to_owned(), format!("{version}{bytes} bytes")))
}
