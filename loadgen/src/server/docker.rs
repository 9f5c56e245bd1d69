//! Containers, through the `docker` command. So whatever that command reaches works: Podman, or another machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use runs::redact;
use serde_json::Value;

use super::process::{Process, Teardown};
use crate::interrupt::{self, Deferred, Interrupted};
use crate::spec::Image;

/// Every container of ours has this label, by which a user can list them.
const LABEL: &str = "servemark";

/// A container that we made. It is removed when this is dropped, and however we end.
pub struct Container {
    pub name: String,
    pub started: Instant,
    process: Process,
    /// Ctrl-C waits for the container to be gone.
    _deferred: Deferred,
}

/// How a container differs from what the user's own arguments would make.
#[derive(Default)]
pub struct Overrides {
    /// Options of `docker create`. They follow the user's, and so overrule them.
    pub options: Vec<String>,
    /// The program and its arguments, in place of the image's entry point and the user's arguments.
    pub command: Option<Vec<String>>,
    /// The variables to take out of the image's environment.
    pub unset: Vec<String>,
    /// The folders of this machine to copy into the container, by their paths there.
    pub copies: BTreeMap<String, PathBuf>,
}

/// What `docker` prints with these `arguments`.
pub fn docker(arguments: &[&str]) -> Result<Vec<u8>> {
    let output = Command::new("docker").args(arguments).stdin(Stdio::null()).output();
    let output =
        output.context("cannot run `docker`; install Docker, or Podman with its `docker` command")?;
    if !output.status.success() {
        // Ctrl-C reaches `docker` too.
        ensure!(!interrupt::requested(), Interrupted);
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("`docker {}` failed: {}", arguments[0], redact::for_terminal(said.trim()));
    }
    Ok(output.stdout)
}

/// Whether `DOCKER_HOST` reaches the daemon over the network.
pub fn is_remote() -> bool {
    std::env::var("DOCKER_HOST").is_ok_and(|host| host.starts_with("ssh://") || host.starts_with("tcp://"))
}

/// What Docker knows of the `kind` of thing, an image or a container, that has this `name`.
pub fn inspect(kind: &str, name: &str) -> Result<Value> {
    let mut listed: Vec<Value> = serde_json::from_slice(&docker(&[kind, "inspect", "--", name])?)?;
    listed.pop().with_context(|| format!("Docker does not know the {kind} {name}"))
}

impl Container {
    /// Makes a container and starts it. The inner error says that Docker refused, whose message has been shown.
    pub fn start(image: &Image, overrides: &Overrides) -> Result<Result<Self, String>> {
        let deferred = Deferred::begin();
        let name = format!("{LABEL}-{}", runs::random_id());
        let removal = format!("docker rm --force --volumes {name}");
        let subject = format!("The container {name}");
        let teardown = Teardown { line: &removal, timeout: image.patience.stop_timeout, subject: &subject };
        let mut process =
            Process::deploying(&script(&name, image, overrides)?, image.folder.as_deref(), teardown)?;
        let started = process.started;
        let status = loop {
            if let Some(status) = process.wait_at_most(Duration::from_millis(100))? {
                break status;
            }
            ensure!(!interrupt::requested(), Interrupted);
            if started.elapsed() > image.patience.startup_timeout {
                return Ok(Err("Docker did not start its container in time; raise --startup-timeout".into()));
            }
        };
        if !status.success() {
            process.show_last_lines();
            return Ok(Err(
                "Docker did not start its container; see its message above, and --docker-args".into()
            ));
        }
        Ok(Ok(Self { name, started, process, _deferred: deferred }))
    }

    /// Runs a container until it ends, or for at most `timeout`.
    pub fn run(image: &Image, overrides: &Overrides, timeout: Duration) -> Result<Self> {
        let container = Self::start(image, overrides)?.map_err(anyhow::Error::msg)?;
        let began = Instant::now();
        while container.exit_code()?.is_none() && began.elapsed() < timeout {
            ensure!(!interrupt::requested(), Interrupted);
            std::thread::sleep(Duration::from_millis(300));
        }
        Ok(container)
    }

    pub fn inspect(&self) -> Result<Value> {
        inspect("container", &self.name)
    }

    /// The exit code of its program, if that has ended.
    pub fn exit_code(&self) -> Result<Option<i64>> {
        let state = &self.inspect()?["State"];
        Ok(if state["Running"] == true && state["Restarting"] != true {
            None
        } else {
            state["ExitCode"].as_i64()
        })
    }

    /// All that it has printed, to stdout and stderr. A log only adds detail, so one that cannot be read is empty.
    pub fn log(&self) -> Vec<u8> {
        let both = Command::new("/bin/sh").args(["-c", r#"docker logs "$0" 2>&1"#, &self.name]).output();
        both.map(|output| output.stdout).unwrap_or_default()
    }

    /// What a `command` prints when it is run in the container, after these `options` of `docker exec`.
    pub fn exec(&self, options: &[&str], command: &[&str]) -> Result<Vec<u8>> {
        docker(&[&["exec"], options, &[&self.name], command].concat())
    }

    /// Removes it, and returns whether that worked.
    pub fn remove(&mut self) -> bool {
        self.process.stop()
    }
}

/// The shell script that makes and starts the container `name`.
fn script(name: &str, image: &Image, overrides: &Overrides) -> Result<String> {
    // The image is at hand, and a container that ends must keep its log.
    let mut options = vec!["--name", name, "--label", LABEL, "--pull=never", "--rm=false"];
    options.extend(overrides.options.iter().map(String::as_str));
    let mut client = vec!["env"];
    for variable in &overrides.unset {
        // Docker unsets a variable that is named with no value, if its client lacks it too.
        client.extend(["-u", variable]);
        options.extend(["--env", variable]);
    }
    let arguments = match overrides.command.as_deref() {
        Some([program, arguments @ ..]) => {
            options.extend(["--entrypoint", program]);
            shlex::try_join(arguments.iter().map(String::as_str))?
        }
        _ => in_one_line(&image.server_args),
    };
    options.push(&image.name);
    let client = shlex::try_join(client)?;
    let options = shlex::try_join(options)?;
    let create = format!("{client} docker create {} {options} {arguments}", in_one_line(&image.docker_args));
    let mut lines = vec!["set -e".into(), create];
    for (inside, folder) in &overrides.copies {
        lines.push(shlex::try_join([
            "docker",
            "cp",
            &folder.to_string_lossy(),
            &format!("{name}:{inside}"),
        ])?);
    }
    lines.push(format!("docker start {name}"));
    Ok(lines.join("\n"))
}

/// A suite's file may spread its arguments over several lines.
fn in_one_line(arguments: &str) -> String {
    arguments.replace("\\\n", " ").replace('\n', " ")
}
