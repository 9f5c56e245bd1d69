//! A server of any version: a folder of its own, its checkout, its build, and then its command, its image or its hooks.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use formats::tell;

use super::{Abilities, Deployment, fingerprint, hooks, image};
use crate::server::process::Process;
use crate::server::{DidNotStart, Launch, LiveServer, Repository, Scratch};
use crate::spec::{Image, PORT_PLACEHOLDER, ServerCommand, ServerSettings, Serving};

pub const VERSION_PLACEHOLDER: &str = "{version}";
const FOLDER_PLACEHOLDER: &str = "{dir}";
const PLAIN: &str = "letters, digits and . _ + - / : @";

/// How to build and serve a version. Its texts may hold placeholders.
#[derive(Clone, PartialEq)]
pub struct Recipe {
    pub serving: Serving,
    pub build_command: Option<String>,
    /// Whether the version is a commit of the repository that the working directory is in.
    pub is_commit: bool,
    /// Whether the commands run in a checkout of that commit, and not in the working directory.
    pub needs_checkout: bool,
}

/// The temporary folder in which the versions of one command are built.
pub struct Workspace {
    scratch: Scratch,
    /// The names of its versions.
    names: RefCell<Vec<String>>,
    /// The folders of the versions whose builds can still be used.
    built: RefCell<BTreeSet<PathBuf>>,
}

struct Version {
    name: String,
    recipe: Recipe,
    folder: PathBuf,
    workspace: Rc<Workspace>,
    pulled: RefCell<Option<image::Pulled>>,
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
        self.build_command.is_some() && !self.serving.texts().into_iter().any(depends_on_version)
    }

    fn uses(&self, placeholder: &str) -> bool {
        self.lines().any(|line| line.contains(placeholder))
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.build_command.as_deref().into_iter().chain(self.serving.texts())
    }
}

impl Workspace {
    pub fn new() -> Result<Rc<Self>> {
        Ok(Rc::new(Self { scratch: Scratch::new()?, names: RefCell::default(), built: RefCell::default() }))
    }

    /// The deployment of one version, which is built when it is first needed.
    ///
    /// No quoting is safe wherever a command may put a placeholder, and a version's name can come from anyone's
    /// branch. So what fills a placeholder must be plain.
    pub fn version(self: &Rc<Self>, name: &str, recipe: Recipe) -> Result<Rc<dyn Deployment>> {
        ensure!(
            (!recipe.names_version() && !matches!(recipe.serving, Serving::Hooks(_))) || is_plain(name),
            "the version {name:?} is not safe in a shell command; use {PLAIN}"
        );
        let root = self.scratch.path();
        ensure!(
            !recipe.uses(FOLDER_PLACEHOLDER) || is_plain(&root.to_string_lossy()),
            "the folder {root:?} is not safe in a shell command; set TMPDIR to a path of {PLAIN}"
        );
        let number = self.names.borrow().len();
        self.names.borrow_mut().push(name.into());
        let folder = root.join(number.to_string());
        Ok(Rc::new(Version {
            name: name.into(),
            recipe,
            folder,
            workspace: self.clone(),
            pulled: RefCell::default(),
        }))
    }
}

impl Deployment for Version {
    fn prepare(&self) -> Result<()> {
        self.make_folder()?;
        self.build()?;
        if let Serving::Image(image) = self.serving() {
            self.pulled(&image)?;
        }
        Ok(())
    }

    fn start(&self, settings: &ServerSettings) -> Result<LiveServer> {
        match self.serving() {
            Serving::Command(command) => command.start(settings),
            Serving::Image(image) => image::start(&image, &self.pulled(&image)?, None, settings),
            Serving::Hooks(hooks) => {
                let server = hooks::start(&hooks, settings)?;
                self.check_is_this_version(&server)?;
                Ok(server)
            }
        }
    }

    fn start_changed(
        &self,
        launch: &Launch,
        timeout: Duration,
        settings: &ServerSettings,
    ) -> Result<LiveServer> {
        match self.serving() {
            Serving::Command(command) => command.start_changed(launch, timeout, settings),
            Serving::Image(image) => {
                let image = Image { patience: image.patience.starting_within(timeout), ..image };
                image::start(&image, &self.pulled(&image)?, Some(launch), settings)
            }
            Serving::Hooks(_) => bail!("a deployment by hooks cannot be started with a change"),
        }
    }

    fn abilities(&self) -> Abilities {
        let keeps_builds = !self.recipe.replaces_builds();
        let Serving::Hooks(hooks) = &self.recipe.serving else {
            let can_emulate_gpu = matches!(self.recipe.serving, Serving::Command(_));
            return Abilities { can_change: true, can_run_beside_others: keeps_builds, can_emulate_gpu };
        };
        // Two deployments need an address each, and a teardown that tells them apart.
        let differs = |text: &str| depends_on_version(text) || text.contains(PORT_PLACEHOLDER);
        let stand_apart = differs(&hooks.down) && hooks.url.as_deref().is_none_or(differs);
        Abilities {
            can_change: false,
            can_run_beside_others: keeps_builds && stand_apart,
            can_emulate_gpu: false,
        }
    }

    fn command(&self) -> Option<ServerCommand> {
        match self.serving() {
            Serving::Command(command) => Some(command),
            Serving::Image(_) | Serving::Hooks(_) => None,
        }
    }

    fn has_dear_starts(&self) -> bool {
        !matches!(self.recipe.serving, Serving::Command(_))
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
    fn build(&self) -> Result<()> {
        let Some(command) = &self.recipe.build_command else { return Ok(()) };
        let mut built = self.workspace.built.borrow_mut();
        if built.contains(&self.folder) {
            return Ok(());
        }
        if self.recipe.replaces_builds() {
            built.clear();
        }
        self.pulled.take();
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

    fn pulled(&self, image: &Image) -> Result<image::Pulled> {
        let pulled = match self.pulled.take() {
            Some(pulled) => pulled,
            None => image::pull(&image.name)?,
        };
        Ok(self.pulled.borrow_mut().insert(pulled).clone())
    }

    /// Fails if the `server` says that it is one of the other versions, as it would if the hooks ignored the version.
    fn check_is_this_version(&self, server: &LiveServer) -> Result<()> {
        let Some(reported) = &server.info.version else { return Ok(()) };
        let is_reported = |name: &String| name.trim_start_matches('v') == reported.trim_start_matches('v');
        ensure!(
            is_reported(&self.name) || !self.workspace.names.borrow().iter().any(is_reported),
            "{} was deployed, but the server says that it is {reported}; check that --up-cmd deploys {VERSION_PLACEHOLDER}",
            self.name
        );
        Ok(())
    }

    fn make_folder(&self) -> Result<()> {
        if self.folder.exists() {
            Ok(())
        } else if self.recipe.needs_checkout {
            Repository::current()?.check_out(&self.name, &self.folder)
        } else {
            Ok(std::fs::create_dir(&self.folder)?)
        }
    }

    fn serving(&self) -> Serving {
        self.recipe.serving.filled(|text| self.fill(text), self.checkout())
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
