//! Makes a version of a server ready to start: a folder of its own, its checkout, and its build.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use formats::tell;

use super::process::Process;
use super::scratch::Scratch;
use super::{DidNotStart, Repository};
use crate::spec::{ServerCommand, ServerSource};

pub const VERSION_PLACEHOLDER: &str = "{version}";
const FOLDER_PLACEHOLDER: &str = "{dir}";
const PLAIN: &str = "letters, digits and . _ + - / : @";

/// Builds versions on demand. It knows each by its index in `versions`.
pub struct VersionBuilder {
    pub versions: Vec<String>,
    /// The repository whose commits the versions are, if they are commits.
    pub repository: Option<Repository>,
    server_command: ServerCommand,
    build_command: Option<String>,
    scratch: Scratch,
    /// The versions whose builds can still be used.
    built: BTreeSet<usize>,
}

/// Whether `command` runs something different for each version.
pub fn depends_on_version(command: &str) -> bool {
    command.contains(VERSION_PLACEHOLDER) || command.contains(FOLDER_PLACEHOLDER)
}

fn is_plain(text: &str) -> bool {
    !text.starts_with('-')
        && !text.contains("..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-/:@".contains(c))
}

impl VersionBuilder {
    /// Both commands may hold placeholders. No quoting is safe wherever a command may put one, and a version's name can
    /// come from anyone's branch, so what fills them must be plain.
    pub fn new(
        versions: Vec<String>,
        server_command: ServerCommand,
        build_command: Option<String>,
    ) -> Result<Self> {
        let scratch = Scratch::new()?;
        let uses = |placeholder| {
            build_command.iter().chain([&server_command.line]).any(|line| line.contains(placeholder))
        };
        if let Some(odd) = versions.iter().find(|version| uses(VERSION_PLACEHOLDER) && !is_plain(version)) {
            bail!("the version {odd:?} is not safe in a shell command; use {PLAIN}");
        }
        ensure!(
            !uses(FOLDER_PLACEHOLDER) || is_plain(&scratch.path().to_string_lossy()),
            "the folder {:?} is not safe in a shell command; set TMPDIR to a path of {PLAIN}",
            scratch.path()
        );
        Ok(Self {
            versions,
            repository: None,
            server_command,
            build_command,
            scratch,
            built: BTreeSet::new(),
        })
    }

    /// The commands that serve and build a version.
    pub fn commands(&self) -> (&str, Option<&str>) {
        (&self.server_command.line, self.build_command.as_deref())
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
            tell!("Building {}", version);
            let mut build = Process::shell(&fill(command), checkout.as_deref())?;
            let status = build.wait()?;
            if !status.success() {
                build.show_last_lines();
                bail!(DidNotStart(format!("its build failed ({status})")));
            }
            self.built.insert(index);
        }
        let line = fill(&self.server_command.line);
        Ok(ServerSource::Command(ServerCommand { line, folder: checkout, ..self.server_command.clone() }))
    }
}
