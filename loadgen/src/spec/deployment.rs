//! The ways to serve a version: a command that stays in the foreground, an image, or hooks.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::parse;
use super::server::{PORT_PLACEHOLDER, Patience, ServerCommand, ServerSettings};
use super::setting::{Settings, settings, value};

settings! {
    pub struct DeploymentSettings under "Images and hooks" {
        /// The container image that serves a version, such as vllm/vllm-openai:{version}
        image: Option<String> = value("IMAGE", parse::any),
        /// The arguments that follow the image in `docker run`
        server_args: Option<String> = value("ARGS", parse::any),
        /// The options of `docker run`, such as "--gpus all --ipc=host"
        docker_args: Option<String> = value("ARGS", parse::any),
        /// The port that the server listens on in its container
        container_port: u16 = value("PORT", |text| parse::whole(text, 1..=u16::MAX)).or(8000),
        /// The shell command that deploys {version}, at {port} or at --url. It may detach
        up_cmd: Option<String> = value("COMMAND", parse::any),
        /// A shell command that is repeated after --up-cmd until it exits 0
        ready_cmd: Option<String> = value("COMMAND", parse::any),
        /// The shell command that removes what --up-cmd deployed. It runs however loadgen ends
        down_cmd: Option<String> = value("COMMAND", parse::any),
    }
}

/// How a version is served. Its texts may hold placeholders.
#[derive(Clone, PartialEq)]
pub enum Serving {
    Command(ServerCommand),
    Image(Image),
    Hooks(Hooks),
}

/// A server in a container. The arguments are text for a shell.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub name: String,
    pub server_args: String,
    pub docker_args: String,
    pub container_port: u16,
    pub folder: Option<PathBuf>,
    pub patience: Patience,
}

/// The shell commands that deploy a server and remove it.
#[derive(Clone, PartialEq)]
pub struct Hooks {
    pub up: String,
    pub ready: Option<String>,
    pub down: String,
    /// Where every version answers, unless each gets a port.
    pub url: Option<String>,
    pub folder: Option<PathBuf>,
    pub patience: Patience,
}

impl DeploymentSettings {
    pub fn is_given(&self) -> bool {
        !self.values().is_empty()
    }

    /// The image or the hooks that these settings name, if they name any.
    pub fn serving(&self, url: Option<&String>, patience: Patience) -> Result<Option<Serving>> {
        let given = self.values();
        for (keys, needed) in [
            (&["server_args", "docker_args", "container_port"][..], "image"),
            (&["ready_cmd", "down_cmd"][..], "up_cmd"),
        ] {
            if let Some(key) =
                keys.iter().find(|key| given.contains_key(**key) && !given.contains_key(needed))
            {
                bail!("--{} needs --{}", key.replace('_', "-"), needed.replace('_', "-"));
            }
        }
        Ok(match (&self.image, &self.up_cmd, &self.down_cmd) {
            (None, None, _) => None,
            (Some(_), Some(_), _) => bail!("give either --image or --up-cmd"),
            (None, Some(_), None) => {
                bail!(
                    "--up-cmd needs --down-cmd, since each run is of a fresh start and nothing may be left up"
                )
            }
            (Some(name), None, _) => {
                ensure!(url.is_none(), "a container gets a port of its own; leave out --url");
                Some(Serving::Image(Image {
                    name: name.clone(),
                    server_args: self.server_args.clone().unwrap_or_default(),
                    docker_args: self.docker_args.clone().unwrap_or_default(),
                    container_port: self.container_port,
                    folder: None,
                    patience,
                }))
            }
            (None, Some(up), Some(down)) => Some(Serving::Hooks(Hooks {
                up: up.clone(),
                ready: self.ready_cmd.clone(),
                down: down.clone(),
                url: url.cloned(),
                folder: None,
                patience,
            })),
        })
    }
}

impl Serving {
    /// Refuses a server whose address could not be known.
    pub fn check(&self, server: &ServerSettings) -> Result<()> {
        match self {
            Self::Command(command) => server.check_command(&command.line)?,
            Self::Image(_) => {}
            Self::Hooks(hooks) => ensure!(
                hooks.url.is_some() || hooks.up.contains(PORT_PLACEHOLDER) || server.port.is_some(),
                "the deployment has no address; give --url, or put {PORT_PLACEHOLDER} in --up-cmd"
            ),
        }
        Ok(())
    }

    /// The texts that say which server is started.
    pub fn texts(&self) -> Vec<&str> {
        match self {
            Self::Command(command) => vec![&command.line],
            Self::Image(image) => vec![&image.name, &image.server_args, &image.docker_args],
            Self::Hooks(hooks) => vec![&hooks.up],
        }
    }

    /// The same with `fill` applied to each text, to be run in `folder`.
    pub fn filled(&self, fill: impl Fn(&str) -> String, folder: Option<PathBuf>) -> Self {
        match self {
            Self::Command(command) => {
                Self::Command(ServerCommand { line: fill(&command.line), folder, ..command.clone() })
            }
            Self::Image(image) => Self::Image(Image {
                name: fill(&image.name),
                server_args: fill(&image.server_args),
                docker_args: fill(&image.docker_args),
                folder,
                ..image.clone()
            }),
            Self::Hooks(hooks) => Self::Hooks(hooks.filled(fill, folder)),
        }
    }
}

impl Hooks {
    /// The same with `fill` applied to each text, to be run in `folder`.
    pub fn filled(&self, fill: impl Fn(&str) -> String, folder: Option<PathBuf>) -> Self {
        Self {
            up: fill(&self.up),
            ready: self.ready.as_deref().map(&fill),
            down: fill(&self.down),
            url: self.url.as_deref().map(&fill),
            folder,
            patience: self.patience,
        }
    }
}
