//! Makes a version ready to start: a folder of its own, its checkout, and its build.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use reports::text::printable;
use tempfile::TempDir;

use super::git::Repository;
use crate::ab::{DidNotStart, Process, Source};

pub const VERSION: &str = "{version}";
const FOLDER: &str = "{dir}";

pub struct Workshop {
    pub versions: Vec<String>,
    pub repository: Option<Repository>,
    pub server_command: String,
    pub build_command: Option<String>,
    pub scratch: TempDir,
    /// The places of the versions whose builds are there to use.
    pub built: BTreeSet<usize>,
}

/// Whether `command` runs something different for each version.
pub fn names_the_version(command: &str) -> bool {
    command.contains(VERSION) || command.contains(FOLDER)
}

impl Workshop {
    pub fn source(&self, place: usize) -> Source {
        Source::Command { line: self.filled(&self.server_command, place), folder: self.checkout(place) }
    }

    pub fn prepare(&mut self, place: usize) -> Result<()> {
        let (version, folder) = (&self.versions[place], self.folder(place));
        match &self.repository {
            _ if folder.exists() => {}
            Some(repository) => repository.check_out(version, &folder)?,
            None => std::fs::create_dir(&folder)?,
        }
        let Some(command) = self.build_command.as_ref().filter(|_| !self.built.contains(&place)) else {
            return Ok(());
        };
        // A build such as `pip install` replaces the one before it. Trusting that one to be still
        // there would compare a version with itself.
        if !names_the_version(&self.server_command) {
            self.built.clear();
        }
        eprintln!("Building {}", printable(version));
        let mut build = Process::start(&self.filled(command, place), self.checkout(place).as_deref())?;
        let status = build.wait()?;
        if !status.success() {
            build.show_last_lines();
            bail!(DidNotStart(format!("its build failed ({status})")));
        }
        self.built.insert(place);
        Ok(())
    }

    fn folder(&self, place: usize) -> PathBuf {
        self.scratch.path().join(place.to_string())
    }

    /// Where its commands run, if that is not here.
    fn checkout(&self, place: usize) -> Option<PathBuf> {
        self.repository.as_ref().map(|_| self.folder(place))
    }

    fn filled(&self, command: &str, place: usize) -> String {
        command.replace(FOLDER, &self.folder(place).to_string_lossy()).replace(VERSION, &self.versions[place])
    }
}
