//! Makes a version of a server ready to start: a folder of its own, its checkout, and its build.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use reports::text::printable;
use tempfile::TempDir;

use super::process::Process;
use super::{DidNotStart, Repository};
use crate::spec::{ServerCommand, ServerSource};

pub const VERSION_PLACEHOLDER: &str = "{version}";
const FOLDER_PLACEHOLDER: &str = "{dir}";

/// Builds versions on demand. It knows each by its index in `versions`.
pub struct VersionBuilder {
    pub versions: Vec<String>,
    /// The repository whose commits the versions are, if they are commits.
    pub repository: Option<Repository>,
    server_command: ServerCommand,
    build_command: Option<String>,
    scratch: TempDir,
    /// The versions whose builds can still be used.
    built: BTreeSet<usize>,
}

/// Whether `command` runs something different for each version.
pub fn depends_on_version(command: &str) -> bool {
    command.contains(VERSION_PLACEHOLDER) || command.contains(FOLDER_PLACEHOLDER)
}

impl VersionBuilder {
    /// Both commands may hold placeholders. Each version gets a folder in `scratch`.
    pub fn new(
        versions: Vec<String>,
        server_command: ServerCommand,
        build_command: Option<String>,
        scratch: TempDir,
    ) -> Self {
        Self { versions, repository: None, server_command, build_command, scratch, built: BTreeSet::new() }
    }

    /// Whether each build replaces the one before it, as `pip install` does. Then only one version can run at a time.
    pub fn replaces_builds(&self) -> bool {
        self.build_command.is_some() && !depends_on_version(&self.server_command.line)
    }

    /// Checks out and builds a version unless that is done, and returns the command that serves it.
    pub fn build(&mut self, index: usize) -> Result<ServerSource> {
        let (version, folder) = (&self.versions[index], self.scratch.path().join(index.to_string()));
        match &self.repository {
            _ if folder.exists() => {}
            Some(repository) => repository.check_out(version, &folder)?,
            None => std::fs::create_dir(&folder)?,
        }
        let fill = |command: &str| {
            command
                .replace(FOLDER_PLACEHOLDER, &folder.to_string_lossy())
                .replace(VERSION_PLACEHOLDER, version)
        };
        let checkout: Option<PathBuf> = self.repository.as_ref().map(|_| folder.clone());
        if let Some(command) = self.build_command.as_ref().filter(|_| !self.built.contains(&index)) {
            if self.replaces_builds() {
                self.built.clear();
            }
            eprintln!("Building {}", printable(version));
            let mut build = Process::shell(&fill(command), checkout.as_deref())?;
            let status = build.wait()?;
            if !status.success() {
                build.show_last_lines();
                bail!(DidNotStart(format!("its build failed ({status})")));
            }
            self.built.insert(index);
        }
        let line = fill(&self.server_command.line);
        Ok(ServerSource::Command(ServerCommand { line, folder: checkout, ..self.server_command }))
    }
}
