//! A server of any version: a folder of its own, its checkout, its build, and then its command.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use formats::tell;

use super::{Abilities, Deployment, fingerprint};
use crate::server::process::Process;
use crate::server::{DidNotStart, Launch, LiveServer, Repository, Scratch};
use crate::spec::{ServerCommand, ServerSettings};

pub const VERSION_PLACEHOLDER: &str = "{version}";
const FOLDER_PLACEHOLDER: &str = "{dir}";
const PLAIN: &str = "letters, digits and . _ + - / : @";

/// How to build and serve a version. Both commands may hold placeholders.
#[derive(Clone, PartialEq)]
pub struct Recipe {
    pub server_command: ServerCommand,
    pub build_command: Option<String>,
    /// Whether the version is a commit of the repository that the working directory is in.
    pub is_commit: bool,
    /// Whether the commands run in a checkout of that commit, and not in the working directory.
    pub needs_checkout: bool,
}

/// The temporary folder in which the versions of one command are built.
pub struct Workspace {
    scratch: Scratch,
    versions: Cell<usize>,
    /// The folders of the versions whose builds can still be used.
    built: RefCell<BTreeSet<PathBuf>>,
}

struct Version {
    name: String,
    recipe: Recipe,
    folder: PathBuf,
    workspace: Rc<Workspace>,
}

/// Whether `command` runs something different for each version.
pub fn depends_on_version(command: &str) -> bool {
    command.contains(VERSION_PLACEHOLDER) || command.contains(FOLDER_PLACEHOLDER)
}

impl Recipe {
    /// Whether either command holds `{version}`.
    pub fn names_version(&self) -> bool {
        self.uses(VERSION_PLACEHOLDER)
    }

    /// Whether each build replaces the one before it, as `pip install` does.
    fn replaces_builds(&self) -> bool {
        self.build_command.is_some() && !depends_on_version(&self.server_command.line)
    }

    fn uses(&self, placeholder: &str) -> bool {
        self.lines().any(|line| line.contains(placeholder))
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.build_command.iter().chain([&self.server_command.line]).map(String::as_str)
    }
}

impl Workspace {
    pub fn new() -> Result<Rc<Self>> {
        Ok(Rc::new(Self { scratch: Scratch::new()?, versions: Cell::new(0), built: RefCell::default() }))
    }

    /// The deployment of one version, which is built when it is first needed.
    ///
    /// No quoting is safe wherever a command may put a placeholder, and a version's name can come from anyone's
    /// branch. So what fills a placeholder must be plain.
    pub fn version(self: &Rc<Self>, name: &str, recipe: Recipe) -> Result<Rc<dyn Deployment>> {
        ensure!(
            !recipe.names_version() || is_plain(name),
            "the version {name:?} is not safe in a shell command; use {PLAIN}"
        );
        let root = self.scratch.path();
        ensure!(
            !recipe.uses(FOLDER_PLACEHOLDER) || is_plain(&root.to_string_lossy()),
            "the folder {root:?} is not safe in a shell command; set TMPDIR to a path of {PLAIN}"
        );
        let number = self.versions.replace(self.versions.get() + 1);
        let folder = root.join(number.to_string());
        Ok(Rc::new(Version { name: name.into(), recipe, folder, workspace: self.clone() }))
    }
}

impl Deployment for Version {
    fn prepare(&self) -> Result<()> {
        self.make_folder()?;
        let Some(command) = &self.recipe.build_command else { return Ok(()) };
        let mut built = self.workspace.built.borrow_mut();
        if built.contains(&self.folder) {
            return Ok(());
        }
        if self.recipe.replaces_builds() {
            built.clear();
        }
        tell!("Building {}", self.name);
        let mut build = Process::shell(&self.fill(command), self.checkout().as_deref())?;
        let status = build.wait()?;
        if !status.success() {
            build.show_last_lines();
            bail!(DidNotStart(format!("its build failed ({status})")));
        }
        built.insert(self.folder.clone());
        Ok(())
    }

    fn start(&self, settings: &ServerSettings) -> Result<LiveServer> {
        self.server_command().start(settings)
    }

    fn start_changed(
        &self,
        launch: &Launch,
        timeout: Duration,
        settings: &ServerSettings,
    ) -> Result<LiveServer> {
        self.server_command().start_changed(launch, timeout, settings)
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            can_change: true,
            can_run_beside_others: !self.recipe.replaces_builds(),
            can_emulate_gpu: true,
        }
    }

    fn fingerprint(&self, _settings: &ServerSettings) -> String {
        let mut lines: Vec<_> =
            self.recipe.lines().map(|line| line.replace(VERSION_PLACEHOLDER, &self.name)).collect();
        lines.push(format!("# {}", self.name));
        let lines: Vec<_> = lines.iter().map(String::as_str).collect();
        // A commit's id fixes its files. Where builds replace each other, the files are those of the last build.
        if self.recipe.is_commit || self.recipe.replaces_builds() {
            fingerprint::of_text(&lines)
        } else {
            fingerprint::of_commands(&lines)
        }
    }
}

impl Version {
    fn make_folder(&self) -> Result<()> {
        if self.folder.exists() {
            Ok(())
        } else if self.recipe.needs_checkout {
            Repository::current()?.check_out(&self.name, &self.folder)
        } else {
            Ok(std::fs::create_dir(&self.folder)?)
        }
    }

    fn server_command(&self) -> ServerCommand {
        let template = &self.recipe.server_command;
        ServerCommand { line: self.fill(&template.line), folder: self.checkout(), ..template.clone() }
    }

    fn checkout(&self) -> Option<PathBuf> {
        if self.recipe.needs_checkout { Some(self.folder.clone()) } else { None }
    }

    fn fill(&self, command: &str) -> String {
        command
            .replace(FOLDER_PLACEHOLDER, &self.folder.to_string_lossy())
            .replace(VERSION_PLACEHOLDER, &self.name)
    }
}

fn is_plain(text: &str) -> bool {
    !text.starts_with('-')
        && !text.contains("..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-/:@".contains(c))
}
